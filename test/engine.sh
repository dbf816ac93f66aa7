#!/usr/bin/env bash
# The logger's guards: freed objects, failed requests, divergence after a restart, damaged logs and
# failed starts.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"
# shellcheck source=test/lib_replay.sh
. "$SOURCE/test/lib_replay.sh"

# logged VERB SCENE [TWIST]
logged() {
    launch shm 2 --mca pml "${PML:-custom}" reprise "$1" -d log "$BIN/logged" "${@:2}"
}

# holds_when_logged KILLS SCENE [TWIST]: recorded over both PMLs, replayed, and protected.
holds_when_logged() {
    local PML
    for PML in ob1 custom; do
        logged record "${@:2}"
        launch shm 2 --mca pml "$PML" reprise replay --strict -d log "$BIN/logged" "${@:2}"
        alone 1 --strict "$BIN/logged" "${@:2}"
        rm -r log
    done
    protect shm 2 --strict --kill-at "$1" "$BIN/logged" "${@:2}" 2>err || fail "$(<err)"
    expect_match 'rank 1: died' err
}

several_failures() {
    launch shm 2 reprise record -d log "$BIN/p2p_failures"
    launch shm 2 reprise replay --strict -d log "$BIN/p2p_failures"
    protect shm 2 --force --strict --kill-at 1:40 "$BIN/p2p_failures"
    expect_equal 1 "$(failures_of 1)"
}

# The ranks die before the send, in the final barrier, and after it.
a_freed_receive_keeps_its_data() {
    local twist kills
    for twist in matched unmatched; do
        for kills in 1:2 0:2 0:finalize,1:finalize 1:exit; do
            protect "$1" 2 --force --strict --kill-at "$kills" "$BIN/logged" freed-receive "$twist"
            expect_equal 1 "$(failures_of "${kills:0:1}")"
        done
    done
}

# Rank 1 stands still until rank 0 has come to its cancel, so that only rank 2 has resent by then.
a_restart_cancels_no_matched_receive() {
    local sender
    launch_in_background "$1" 4 "${APART[@]}" \
        reprise protect -d log --strict --every 0 "$BIN/cancelled" "$2" 2>err
    wait_until grep -qsx ready out-0
    sender=$(<log/rank-1/pid)
    kill -STOP "$sender"
    kill_worker 0
    touch go
    wait_until grep -qsx cancelling out-0
    kill -CONT "$sender" || true
    wait $! || fail "$(<err)"
    expect_match '^1 restarts' out-0
    expect_match '^0 restarts' out-1
}

# a_restart_must_repeat TWIST REGEX
a_restart_must_repeat() {
    expect_failure "rank 1: .*$2" \
        protect shm 2 --rollback rank --kill-at 1:60 "$BIN/logged" exchange "$1"
    expect_match 'restarted and did not repeat itself' failure
    expect_equal 1 "$(failures_of 1)"
}

ending_of() {
    od -An -t u2 -j 8 -N 2 "log/rank-$1/info" | xargs
}

a_survived_crash_is_no_ending() {
    protect_in_background shm 2 "$BIN/logged" stumble 2>err
    wait_until test -e restarted
    expect_equal 0 "$(ending_of 1)"
    touch stop
    wait $!
    expect_match 'rank 1: died of signal 6' err
}

a_finished_log_must_be_whole() {
    local stream
    launch shm 2 reprise record -d whole "$BIN/racy" 1 5 >/dev/null
    for stream in calls clock matches to-0; do
        rm -rf log && cp -a whole log
        truncate --size 66 "log/rank-1/$stream/0000000000000000"
        expect_failure "damaged: .*rank-1/$stream/" launch shm 2 reprise replay -d log "$BIN/racy" 1 5
        rm -r "log/rank-1/$stream"
        expect_failure "damaged: .*rank-1/$stream/" alone 1 "$BIN/racy" 1 5
    done
    expect_failure 'damaged: .*rank-1/to-0/' alone 0 "$BIN/racy" 1 5
}

# Each start would be refused if the one before had left a recording.
a_failed_start_blocks_nothing() {
    local program=("$BIN/logged" exchange)
    expect_failure 'RANK is below 2' protect shm 2 --kill-at 2:5 "${program[@]}"
    expect_failure 'patcher is not available' launch shm 1 reprise record -d log "${program[@]}" : \
        -n 1 env OMPI_MCA_patcher=^overwrite reprise record -d log "${program[@]}"
    expect_failure 'RANK is below 2' launch shm 1 reprise protect -d log "${program[@]}" : \
        -n 1 reprise protect -d log --kill-at 2:5 "${program[@]}"
    logged record exchange
    expect_failure 'already holds a recording' logged record exchange
}

# A pipe in place of its info holds up rank 0's writer, which opens that to sync it.
a_recording_ends_during_a_save() {
    launch_in_background shm 2 "${APART[@]}" \
        reprise record -d log --save-every 1h "$BIN/rewound" 1 2>err
    local job=$!
    wait_until grep -qsx 'pause 1' out-0
    mv log/rank-0/info info
    mkfifo log/rank-0/info
    reprise save -d log >saved 2>&1 &
    wait_until test -e log/reprise-saved/rank-0 -a -e log/reprise-saved/rank-1/interval.1/starts
    mv info log/rank-0/info
    if [[ $1 == killed ]]; then
        kill_worker 0
        wait "$job" || expect_match 'rank 0: died' err
    else
        touch go-1
        wait "$job" || fail "$(<err)"
    fi
    wait
    expect_equal "$(reprise inspect --json log | jq '2 * (.saved | length)')" \
        "$(find log/reprise-saved -name 'image.*' | wc -l)"
}

a_stuck_short_send_is_logged() {
    expect_failure 'Alarm clock|signal 14' logged record stuck-send
    reprise inspect log >report
    expect_match "tag $(<tag)\\b" report
}

# callgrind names every function that ran.
funneled_threads_take_the_fast_path() {
    launch shm 2 reprise record -d log valgrind -q --tool=callgrind --compress-strings=no \
        --callgrind-out-file=calls.%p "$BIN/logged" exchange funneled
    cat calls.* >calls
    expect_match '^fn=pessimist_irecv' calls
    expect_no_match '^fn=irecv_slowly' calls
}

phases_are_traced() {
    protect shm 2 --kill-at 1:60 "$BIN/logged" exchange 2>quiet
    expect_no_match 'trace: the phase' quiet
    OMPI_MCA_vprotocol_base_verbose=10 protect shm 2 --force --kill-at 1:60 "$BIN/logged" exchange 2>err
    expect_equal 'replaying live' "$(sed -n 's/.*rank 1: trace: the phase is \([a-z]*\).*/\1/p' err | xargs)"
}

test_case "persistent requests outlive their datatype and communicator" \
    holds_when_logged 0:50,1:50 freed-objects
test_case "every completion call reports a failed persistent request" \
    holds_when_logged 1:20 persistent-errors
test_case "several failed requests in one call are reported" several_failures
on_both "a freed receive keeps its data through a kill at the end" a_freed_receive_keeps_its_data
test_case "a restarted rank cancels no receive that its sender saw matched" \
    a_restart_cancels_no_matched_receive shm plain
test_case "nor a persistent one, over tcp" a_restart_cancels_no_matched_receive tcp persistent
test_case "a restarted rank stops at other data" a_restart_must_repeat short 'differs.* at byte 0'
test_case "a restarted rank stops at other long data" a_restart_must_repeat long 'differs.* at byte 1048572'
test_case "a restarted rank stops at another call" a_restart_must_repeat tag diverged
test_case "a restarted rank stops at another reading" a_restart_must_repeat clock 'called time'
test_case "a survived crash is not the rank's ending" a_survived_crash_is_no_ending
test_case "a cut or missing stream of a finished recording is damage" a_finished_log_must_be_whole
test_case "a start that fails does not block the next" a_failed_start_blocks_nothing
test_case "a recording that ends during a save leaves no stray image" \
    a_recording_ends_during_a_save finished
test_case "nor does one that is killed during a save" a_recording_ends_during_a_save killed
test_case "a short send that is stuck is in the log" a_stuck_short_send_is_logged
test_case "MPI_THREAD_FUNNELED records on the fast path" funneled_threads_take_the_fast_path
test_case "phase changes are traced" phases_are_traced
