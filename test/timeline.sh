#!/usr/bin/env bash
# The notes in the log, and what inspect makes of them: exports, a run's time, and hangs.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_exports.sh
. "$(dirname "$0")/lib_exports.sh"

# expect_jq EXPECTED FILTER FILE
expect_jq() {
    expect_equal "$1" "$(jq -c "$2" "$3")"
}

# count_slices NAME
count_slices() {
    jq --arg name "$1" '[.traceEvents[] | select(.ph != "E" and (.name == $name or .cat == $name))] | length' trace.json
}

skip_without_otf2() {
    [[ -e printed ]] || skip "it was built without libotf2"
}

exports_a_run() {
    local program=$'odd "\\\xff<name'
    cp "$BIN/timed" "$program"
    launch_counted shm 3 reprise record -d log "./$program" mixed
    expect_exports_agree log
    expect_jq "$(grep -Po 'messages_sent=\K[0-9]+' counters | jq -s add)" '[.ranks[].messages_out] | add' report.json
    expect_jq '[[2,0],[1]]' '[.communicators[] | select(.id > 2 and (.window | not)).members]' report.json
    expect_jq '[[0,1,2]]' '[.communicators[] | select(.window).members]' report.json
    expect_jq '"odd \"\\�<name"' '.traceEvents[0].args.name' trace.json
    expect_equal '15 15 15 15 3' \
        "$(for call in Bcast Ibarrier Put Waitall Comm_split; do count_slices MPI_$call; done | xargs)"
    # Rank 1 naps for 20 ms before each broadcast, and nobody can leave that sooner.
    expect_jq true '[.traceEvents[] | select(.name == "MPI_Allreduce").ts] | max - min >= 80000' trace.json

    skip_without_otf2
    expect_equal "$(grep -c ^MPI_SEND printed)" "$(grep -c ^MPI_RECV printed)"
    expect_equal 15 "$(grep -c '^MPI_COLLECTIVE_END .*BCAST.*Root: 1 ' printed)"
    expect_failure 'otf2/traces.otf2 exists already' reprise inspect log --otf2 otf2
    expect_failure 'cannot write report.json' reprise inspect log --otf2 report.json
    expect_failure 'cannot write /dev/full' reprise inspect log --perfetto /dev/full
}

exports_more_ranks_than_descriptors() {
    launch_counted shm 10 reprise record -d log --no-payloads "$BIN/timed" chatter
    if ! (ulimit -Sn 12 && reprise inspect log --otf2 otf2 2>complaints); then
        expect_match 'built without OTF2' complaints
        skip "it was built without libotf2"
    fi
    expect_equal 100000 "$(otf2-print -Werror otf2/traces.otf2 | grep -c ^MPI_RECV)"
}

# exports_recoveries ROLLBACK EVERY MARK...: each of the marks is there once.
exports_recoveries() {
    local mark
    launch shm 2 reprise protect -d log --rollback "$1" --every "$2" --log-limit 2M --kill-at 1:300 \
        "$BIN/timed" pipeline
    expect_exports_agree log
    expect_jq true '.ranks[0].trimmed' report.json
    expect_equal "$(jq '.checkpoints_in_memory | length' report.json)" "$(count_slices checkpoint)"
    for mark in "${@:3}"; do
        expect_equal 1 "$(count_slices "$mark")"
    done
    expect_jq true '.time | .work_us > 0 and .checkpoints_us > 0 and .restarts_us > 0 and .repeated_us > 0
        and .elapsed_us * 2 == add' report.json
    expect_jq "$([[ $1 == rank ]] && echo true || echo false)" '.time.logging_us > 0' report.json
    reprise inspect log --svg picture.svg
    expect_equal 1 "$(xmllint --xpath "count(//*[@id='episodes']/*[@class='death'])" picture.svg)"
}

# The one checkpoint comes early. Each rank's last receive must still get the last message.
pairs_a_trimmed_log() {
    exports_recoveries rank 0 death restart 'catching up' checkpoint
    skip_without_otf2
    expect_equal '150 150' "$(awk '/^MPI_RECV.*Tag: 7,/ { last[$2] = $NF } END { print last[0], last[1] }' printed)"
}

# hang_is FILTER: the filter holds for the report's `hang`, which stays in hang.json.
hang_is() {
    reprise inspect log --json 2>/dev/null | jq .hang >hang.json && jq -e "$1" hang.json >/dev/null
}

# start SCENARIO [VERB [OPTION...]]: returns once all ranks that will wait have done so for 1.5 s.
start() {
    launch_in_background shm 3 reprise "${2:-record}" -d log "${@:3}" "$BIN/timed" "$1"
    wait_until hang_is "[.waits[] | select(.waited_us > 1500000)] | length >= ${WAITING:-3}"
    reprise inspect log >report
}

names_a_cycle_of_messages() {
    local times
    start ring "$@"
    expect_jq '["deadlock",[[0,1,2]],["MPI_Waitall","MPI_Ssend","MPI_Recv"]]' \
        '[.state, .cycles, [.waits[].call]]' hang.json
    expect_match 'Cycle: 0 -> 1 -> 2 -> 0$' report
    expect_match 'for rank 1 to receive a message with tag 9 on MPI_COMM_WORLD$' report
    kill_job $!
    hang_is '.cycles == [[0, 1, 2]]'
    # The kill may also come after a checkpoint has trimmed the log, and before the waits are noted again.
    for times in log/rank-*/times; do
        rm "$(find "$times" -type f | sort | tail -1)"
    done
    hang_is '.cycles == [[0, 1, 2]]'
}

names_a_cycle_of_wildcards() {
    WAITING=2 start wildcard
    expect_jq '["deadlock",[[0,2]]]' '[.state, .cycles]' hang.json
}

names_a_cycle_of_collectives() {
    start collective
    expect_jq '["deadlock",["MPI_Allreduce","MPI_Wait","MPI_Finalize"]]' '[.state, [.waits[].call]]' hang.json
    expect_match 'Cycle: ' report
}

names_a_cycle_of_locks() {
    start locks
    expect_jq '["deadlock",[[0,1]]]' '[.state, .cycles]' hang.json
    expect_match 'for rank 1 to release the lock on rank 1 of window' report
}

doubts_a_cycle_over_ob1() {
    OMPI_MCA_pml=ob1,v start ring
    expect_jq '["suspected",[[0,1,2]]]' '[.state, .cycles]' hang.json
}

spares_a_slow_job() {
    WAITING=2 start slow
    expect_jq '["waiting",[],[[1,2],[0]]]' '[.state, .cycles, [.waits[].needs[0].ranks]]' hang.json
    expect_match 'rank 2 is not stuck in MPI' report
}

spares_ranks_that_waited_in_turn() {
    launch_in_background shm 2 reprise record -d log "$BIN/timed" turns
    wait_until hang_is '.state == "deadlock" or ([.waits[].rank] == [1] and .waits[0].waited_us > 1000000)'
    expect_jq '"waiting"' .state hang.json
}

divergence_names_the_calls() {
    launch shm 2 reprise record -d log "$BIN/timed" mixed
    expect_failure diverged reprise replay -d log --rank 0 "$BIN/timed" mixed reduce
    expect_match 'recorded: MPI_Bcast, at ' failure
    expect_match 'called: +MPI_Reduce, at ' failure
}

test_case "a divergence names the program's calls" divergence_names_the_calls
test_case "both exports have the report's messages" exports_a_run
test_case "OTF2 takes more ranks than the soft limit on descriptors" exports_more_ranks_than_descriptors
test_case "a rank's recovery is exported and drawn, and its trimmed log paired" pairs_a_trimmed_log
test_case "a rollback is exported and drawn" exports_recoveries job 200ms death rollback 'lost work'
test_case "a cycle of messages is named, also after a kill" names_a_cycle_of_messages protect --every 300ms
test_case "a cycle of wildcards is named while another rank runs" names_a_cycle_of_wildcards
test_case "a cycle of collectives is named" names_a_cycle_of_collectives
test_case "a cycle of locks is named" names_a_cycle_of_locks
test_case "a cycle over ob1 is only suspected" doubts_a_cycle_over_ob1
test_case "a slow job is not called deadlocked" spares_a_slow_job
test_case "nor are ranks that waited for each other in turn" spares_ranks_that_waited_in_turn
