#!/usr/bin/env bash
# Recordings and checkpoints that earlier releases wrote must work for ever. Each archive in
# test/fixtures holds three jobs of test/mpi/frozen.c: one finished, and two that were lost after
# step 6, with checkpoint 1 before step 4.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_exports.sh
. "$(dirname "$0")/lib_exports.sh"

readonly RANKS=(0 1 2)

# unpack ARCHIVE JOB
unpack() {
    tar --extract --gzip --no-same-owner --strip-components 1 --file "$1" "$2"
}

# frozen TRANSPORT VERB [OPTION...]: each rank prints to the file out-RANK.
frozen() {
    launch "$1" "${#RANKS[@]}" "${APART[@]}" reprise "${@:2}" -d log "$BIN/frozen" 2>errors ||
        fail "$(<errors)"
}

# expect_steps FIRST LAST RANK FILE: the file has those steps as the rank first printed them.
expect_steps() {
    local pattern="^step [$1-$2] "
    expect_equal $(($2 - $1 + 1)) "$(grep -c "$pattern" "printed-$3")"
    expect_equal "$(grep "$pattern" "printed-$3")" "$(grep "$pattern" "$4")"
}

# inspects ARCHIVE JOB CHECKPOINTS
inspects() {
    unpack "$1" "$2"
    reprise inspect log
    reprise inspect log --json >report
    expect_equal "[$3,$3,$3]" "$(jq -c '[.ranks[] | [.checkpoints[].number]]' report)"
    expect_exports_agree log
}

replays_whole() {
    local rank
    unpack "$2" finished
    frozen "$1" replay --strict
    expect_no_match 'reprise: ' errors
    for rank in "${RANKS[@]}"; do
        diff "printed-$rank" "out-$rank"
        diff "printed-$rank" "results-$rank"
    done
}

outputs_are_marked() {
    unpack "$1" finished
    rm results-0
    echo "not the recorded run's" >results-1
    frozen shm replay --strict --outputs outputs
    expect_match 'rank 1: cannot tell what .*/results-1 held .* format 1' errors
    [[ ! -e outputs/results-1 && -e outputs/results-1.reprise-unverified ]]
    diff printed-0 outputs/results-0
}

replays_alone() {
    local rank
    unpack "$1" finished
    for rank in "${RANKS[@]}"; do
        timeout -k 5 "$TIME_LIMIT" reprise replay --strict -d log --rank "$rank" "$BIN/frozen" >again
        diff "printed-$rank" again
    done
}

replays_from_a_checkpoint() {
    unpack "$1" finished
    frozen shm replay --strict --checkpoint 1
    expect_equal "$(tail -n 6 printed-2)" "$(<out-2)"
    timeout -k 5 "$TIME_LIMIT" reprise replay --strict -d log --checkpoint 2 --rank 1 \
        "$BIN/frozen" >again
    expect_equal "$(tail -n 2 printed-1)" "$(<again)"
}

replays_and_runs_on() {
    local rank
    unpack "$1" lost-record
    frozen shm replay --strict
    for rank in "${RANKS[@]}"; do
        expect_steps 0 6 "$rank" "out-$rank"
        expect_match '^step 9 ' "out-$rank"
    done
}

# resumes ARCHIVE JOB [OPTION...]
resumes() {
    local rank
    unpack "$1" "$2"
    frozen shm resume "${@:3}"
    expect_match 'from checkpoint 1, and repeating' errors
    for rank in "${RANKS[@]}"; do
        expect_steps 4 6 "$rank" "out-$rank"
        expect_equal 6 "$(wc -l <"out-$rank")"
        expect_equal "$(head -n 4 "printed-$rank" && cat "out-$rank")" "$(<"results-$rank")"
    done
    reprise inspect log
}

# The new recording begins with the old one's tail.
replays_what_it_resumed() {
    resumes "$1" lost-record
    mv out-1 resumed
    frozen shm replay --strict
    diff resumed out-1
}

recovers_in_the_tail() {
    resumes "$1" lost-protect --kill-at 1:300
    expect_match 'rank 1: died of signal' errors
}

for archive in "$SOURCE"/test/fixtures/*.tar.gz; do
    name=$(basename "$archive" .tar.gz)
    test_case "$name: a finished job is inspected" inspects "$archive" finished '[2,1]'
    test_case "$name: a lost recorded job is inspected" inspects "$archive" lost-record '[1]'
    test_case "$name: a lost protected job is inspected" inspects "$archive" lost-protect '[1]'
    # The log holds the messages of Open MPI's collectives, which differ between its series.
    [[ $name == *-ompi-$OMPI_SERIES ]] || continue
    on_both "$name: the whole job replays" replays_whole "$archive"
    test_case "$name: an output that begins with today's bytes is marked" outputs_are_marked "$archive"
    test_case "$name: each rank replays alone" replays_alone "$archive"
    test_case "$name: a replay starts from a checkpoint" replays_from_a_checkpoint "$archive"
    test_case "$name: a lost job replays and runs on" replays_and_runs_on "$archive"
    test_case "$name: a recorded job resumes, and that replays" replays_what_it_resumed "$archive"
    test_case "$name: a protected job resumes" resumes "$archive" lost-protect
    test_case "$name: a rank is killed while it repeats the tail" recovers_in_the_tail "$archive"
done
