#!/usr/bin/env bash
# Shows a race, replays it, kills a rank of it, and then kills all of it and resumes it. Needs `reprise` on PATH.
set -euo pipefail

readonly TASKS=600
examples=$(realpath "$(dirname "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Four ranks on one machine, however few its cores and whoever its user.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
mpirun() {
    timeout --foreground 300 "${MPIRUN:-mpirun}" --oversubscribe --bind-to none \
        --mca btl_tcp_if_include lo "$@" </dev/null
}

# show FILE COMMAND...: prints the command, runs it, and keeps its output in the file.
show() {
    echo "\$ ${*:2}"
    "${@:2}" | tee "$1" | sed -u 's/^/    /'
}

# same WORD FILE FILE: whether the two runs printed the same line that starts with the word.
same() {
    local first
    first=$(grep "^$1" "$2") && [[ $first == "$(grep "^$1" "$3")" ]]
}

stop() {
    echo "The demo failed: $*" >&2
    exit 1
}

# await COMMAND...: polls until it succeeds, while the job in the background runs.
await() {
    until "$@"; do
        kill -0 "$job" 2>/dev/null || stop "the protected run ended early."
        sleep 0.01
    done
}

parent_of() {
    sed -n 's/^PPid:\s*//p' "/proc/$1/status"
}

"${MPICC:-mpicc}" -O2 "$examples/task_farm.c" -o task_farm

printf '\n1. A task farm gives each task to the worker that asks first, so its runs differ.\n\n'
show first mpirun -n 4 reprise run ./task_farm $TASKS
show second mpirun -n 4 reprise run ./task_farm $TASKS
! same schedule first second || stop "two free runs had the same schedule."

printf '\n2. A recorded run repeats exactly.\n\n'
show recorded mpirun -n 4 reprise record -d log ./task_farm $TASKS
show replayed mpirun -n 4 reprise replay -d log ./task_farm $TASKS
same schedule recorded replayed || stop "the replay had another schedule."

printf '\n3. So does one of its ranks alone, with no mpirun, as you would run it under gdb.\n\n'
show alone reprise replay -d log --rank 0 ./task_farm $TASKS
same schedule recorded alone || stop "the lone rank had another schedule."

printf '\n4. A protected run survives kill -9 of a rank. Only that rank goes back.\n\n'
touch hold
show protected mpirun -n 4 reprise protect -d safe ./task_farm $TASKS hold &
job=$!
await grep -qs third protected
victim=$(<safe/rank-2/pid)
show killed reprise kill -d safe --rank 2
await grep -qsvx "$victim" safe/rank-2/pid
rm hold
wait $job || stop "the protected run did not survive."
same answer first protected || stop "the answer changed."

printf '\n5. So does a job that is killed whole, as by a time limit. The same command goes on from its last save.\n\n'
touch hold
show lost mpirun -n 4 reprise protect -d saved --resume ./task_farm $TASKS hold &
job=$!
await grep -qs third lost
show saved.out reprise save -d saved
mapfile -t keepers < <(for worker in saved/rank-*/pid; do parent_of "$(<"$worker")"; done)
echo "\$ kill -9 $(parent_of "${keepers[0]}") ${keepers[*]}    # mpirun and all its ranks"
kill -9 "$(parent_of "${keepers[0]}")" "${keepers[@]}"
wait $job 2>/dev/null || true
rm hold
show resumed mpirun -n 4 reprise protect -d saved --resume ./task_farm $TASKS hold
same answer first resumed || stop "the resumed job had another answer."

printf '\nThe replays had the recorded schedule, and the runs that were killed had the same answer.\n'
