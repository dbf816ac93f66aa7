# shellcheck shell=bash
# What the suites that save and resume test/mpi/traveller.c share. Its stdout gathers in `out`, and
# the latest launch's stderr is in `err`.
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

RANKS=3
TRAVELLER=("$BIN/traveller" 1000)

# travel TRANSPORT VERB [OPTION...]
travel() {
    launch "$1" "$RANKS" reprise "$2" -d log "${@:3}" "${TRAVELLER[@]}" >>out 2>err
}

# The same in the background, as $JOB.
set_off() {
    launch_in_background "$1" "$RANKS" reprise "$2" -d log "${@:3}" "${TRAVELLER[@]}" >>out 2>err
    JOB=$!
}

# expect_status STATUS COMMAND...
expect_status() {
    local status=0
    "${@:2}" || status=$?
    ((status == $1)) || fail "$(<err)"$'\n'"status $status, and not $1, from: ${*:2}"
}

has_printed_more_than() {
    kill -0 "$JOB" 2>/dev/null || fail "$(<err)"$'\n'"the job has ended"
    (($(wc -l <out) > $1))
}

await_steps() {
    wait_until has_printed_more_than $(($(wc -l <out) + $1))
}

save_now() {
    reprise save -d log "$@" >said
}

# stop_after_steps TRANSPORT VERB [OPTION...]
stop_after_steps() {
    set_off "$@"
    await_steps 10
    if [[ $1 == hosts ]]; then
        on_host a reprise save -d "$PWD/log" --stop >said
    else
        save_now --stop
    fi
    expect_status 75 wait "$JOB"
}

lose_job() {
    kill_job "$JOB"
    wait "$JOB" 2>/dev/null || true
}

# After the last launch: the files hold each step once.
expect_each_step_once() {
    local steps rank
    steps=$(sed -n 's/^took \(.*\) steps$/\1/p' out | tail -n 1)
    [[ -n $steps ]] || fail "$(<err)"$'\n'"the job has not finished"
    for ((rank = 0; rank < RANKS; rank++)); do
        seq -f "$(printf %3d "$rank") %11.0f" "$steps" >expected
        cmp expected "lines-$rank"
        diff <(cat expected && printf '%3d %11s\n' "$rank" end) <(grep "^ *$rank " shared)
        diff <(sed -n '0~8p' expected) <(grep -a "^ *$rank " parallel)
        expect_equal "marker-$rank-$steps" "$(echo "marker-$rank-"*)"
    done
    expect_equal $(((steps - steps % 8) * RANKS * 2)) "$(stat -c %s parallel)"
}

expect_nothing_printed_twice() {
    grep ^step out >printed
    seq -f 'step %.0f' "$(wc -l <printed)" | diff - printed
}

# finish TRANSPORT VERB [OPTION...]
finish() {
    set_off "$@"
    await_steps 10
    touch enough
    expect_status 0 wait "$JOB"
    expect_each_step_once
}

# A digest of the program's files and the saved job.
fingerprint() {
    find lines-* state-* marker-* shared parallel log/reprise-saved/{index,rank-*} -type f -print0 |
        sort -z | xargs -0 md5sum | md5sum
}

# The input of test/mpi/reread.c. Its Nth MiB begins with "oldN".
make_restart_file() {
    local i
    rm -f restart
    for i in 0 1 2 3; do
        printf old%d "$i" | dd of=restart bs=1M seek="$i" status=none
    done
    truncate -s 64M restart
    touch -d yesterday restart
}
