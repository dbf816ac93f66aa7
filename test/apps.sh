#!/usr/bin/env bash
# Debian's builds of large scientific programs must end as they do on stock Open MPI:
# `make check-apps`, or `make check-apps ONLY='lammps replays'`. SEED seeds the kills.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/apps/programs.sh
. "$SOURCE/test/apps/programs.sh"

export OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
TIME_LIMIT=600
readonly RANKS=2
# Each program's result and time on stock Open MPI, from the first case that needs them.
STOCK=$(mktemp -d)
trap 'rm -r "$STOCK"' EXIT

# enter APP DIRECTORY: the program gets a directory to itself, so our files go one level up.
enter() {
    mkdir "$2"
    cd "$2" || return
    "prepare_$1" >../prepared 2>&1
}

# job [COMMAND...]: launches the program through that command.
job() {
    launch shm "$RANKS" "$@" "${PROGRAM[@]}" >../out 2>../err ||
        fail "$(tail -n 20 ../out ../err)"$'\n'"this job failed: $* ${PROGRAM[*]}"
}

# begin APP
begin() {
    local started
    if [[ ! -e $STOCK/$1.result ]]; then
        enter "$1" stock
        started=$(date +%s%3N)
        job
        echo $(($(date +%s%3N) - started)) >"$STOCK/$1.milliseconds"
        "result_$1" <../out >../result
        [[ -s ../result ]]
        mv ../result "$STOCK/$1.result"
        cd ..
    fi
    enter "$1" ours
}

expect_stock_result() {
    "result_$1" <../out >../result
    diff "$STOCK/$1.result" ../result
}

runs() {
    begin "$1"
    job --mca pml_custom_report 1 reprise run
    expect_match 'pml_custom_messages_sent=[1-9]' ../err
    expect_stock_result "$1"
}

list_files() {
    find . -type f -printf '%p %s %T@\n' | sort
}

# In the directory of the recorded run, which the replays must leave as it is.
replays() {
    local rank
    begin "$1"
    job reprise record -d ../log
    expect_stock_result "$1"
    list_files >../files
    job reprise replay -d ../log
    for ((rank = 0; rank < RANKS; rank++)); do
        timeout -k 5 "$TIME_LIMIT" reprise replay -d ../log --rank "$rank" "${PROGRAM[@]}" >../alone
    done
    list_files | diff ../files -
}

# About four kills in the time that the program takes.
survives_kills() {
    begin "$1"
    job reprise protect -d ../log --every 1 --seed "$SEED" \
        --mtbf "$(($(<"$STOCK/$1.milliseconds") / 4))e-3"
    expect_match 'died of signal' ../err
    expect_stock_result "$1"
}

# The whole job is killed some time after its first save.
resumes() {
    local command=(reprise protect -d ../log --resume --save-every 0.5)
    begin "$1"
    launch_in_background shm "$RANKS" "${command[@]}" "${PROGRAM[@]}" >../lost 2>../err
    wait_until test -e ../log/reprise-saved/index
    sleep "$(($(<"$STOCK/$1.milliseconds") / 4))e-3"
    kill_job $!
    wait $! || true
    job "${command[@]}"
    expect_match 'resuming from checkpoint' ../err
    cat ../lost ../out >../both
    mv ../both ../out
    expect_stock_result "$1"
}

for app in "${APPS[@]}"; do
    test_case "$app runs" runs "$app"
    test_case "$app replays" replays "$app"
    test_case "$app survives kills" survives_kills "$app"
    test_case "$app resumes" resumes "$app"
done
