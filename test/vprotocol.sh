#!/usr/bin/env bash
# Recording and replaying: exact repeats, divergence, refusals and bad logs.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_replay.sh
. "$(dirname "$0")/lib_replay.sh"

export OMPI_MCA_vprotocol_pessimist_patience=1s

UNSHARE=(unshare)
((EUID == 0)) || UNSHARE+=(--map-root-user)

ON_HOST=()

# record RANKS SCENE [TWIST], and the same for replay.
record() {
    launch shm "$1" reprise record -d log "$BIN/unruly" "${@:2}"
}

replay() {
    launch shm "$1" reprise replay -d log "$BIN/unruly" "${@:2}"
}

free_runs_differ() {
    run_program shm 4 racy 1 30 unlogged | sort >first
    run_program shm 4 racy 1 30 unlogged | sort >second
    expect_equal 4 "$(grep -c '^rank' second)"
    if cmp first second; then
        fail "two free runs had the same histories, so replaying them proves nothing"
    fi
}

without_payloads() {
    record_racy shm custom 3 4 40 --no-payloads
    expect_equal "" "$(find log -name 'to-*')"
    replays_whole tcp custom 3 4 40
    expect_failure 'recorded with --no-payloads' alone 1 "$BIN/racy" 4 40
}

plain_mca_selection() {
    eval "$(reprise env)"
    local logged=(launch shm 3 --mca pml "$1,v" --mca vprotocol pessimist)
    "${logged[@]}" "$BIN/racy" 6 25 unlogged | sort >recorded
    "${logged[@]}" --mca vprotocol_pessimist_mode replay "$BIN/racy" 6 25 unlogged | sort >replayed
    diff recorded replayed
    expect_equal 3 "$(find reprise-log -name info | wc -l)"
    expect_failure "would not be logged.*--mca pml.* $1,v" \
        launch shm 2 --mca pml "$1" --mca vprotocol pessimist "$BIN/unruly" plain
}

# by_mca MODE RANKS SCENE [TWIST]: with no preloaded library.
by_mca() (
    eval "$(reprise env)"
    launcher shm "$2"
    "${ON_HOST[@]}" "${LAUNCHER[@]}" --mca pml custom,v --mca vprotocol pessimist \
        --mca vprotocol_pessimist_mode "$1" --mca vprotocol_pessimist_dir log \
        --mca vprotocol_pessimist_strict 1 "$BIN/unruly" "${@:3}"
)

either_way_replays_the_other() {
    by_mca record 3 constructions | sort >recorded
    launch shm 3 reprise replay --strict -d log "$BIN/unruly" constructions | sort | diff recorded -
    alone 1 --strict "$BIN/unruly" constructions | diff <(grep 'rank 1' recorded) -
    expect_failure 'no clock readings' by_mca replay 3 plain

    rm -r log
    record 3 constructions | sort | diff recorded -
    by_mca replay 3 constructions | sort | diff recorded -

    rm -r log
    record 2 plain
    expect_failure 'only .reprise replay. can give back' by_mca replay 2 plain

    rm -r log
    expect_failure 'heard from' by_mca record 2 crash abort
    reprise inspect log >report
    expect_match 'MPI_Abort.* 42' report
}

names_of_another_length_replay() {
    "${UNSHARE[@]}" --uts true || skip "cannot rename the host"
    by_mca record 3 constructions | sort >recorded
    ON_HOST=("${UNSHARE[@]}" --uts sh -c 'hostname localhost && exec "$@"' sh)
    by_mca replay 3 constructions | sort | diff recorded -
}

divergence_is_reported() {
    record 2 plain
    expect_failure 'rank 0: the program diverged from its recording at event [0-9]+' replay 2 plain tag
    expect_match 'recorded: a receive of 8 bytes from rank 1 with tag 7$' failure
    expect_match 'called: +a receive of 8 bytes from rank 1 with tag 8$' failure
    expect_failure 'called: +a send of 8 bytes to rank 0' replay 2 plain length
    expect_failure 'called: +MPI_Finalize' replay 2 plain early
    expect_failure 'called: +a send of 8 bytes to rank 0' alone 1 "$BIN/unruly" plain length
}

a_stuck_replay_is_ended() {
    record 2 plain
    OMPI_MCA_vprotocol_pessimist_patience=soon expect_failure 'patience takes a number' replay 2 plain
    expect_failure 'every rank waits for another' replay 2 plain collective
    expect_match 'rank 0: stuck at or after event [0-9]+, MPI_Wait' failure
}

less_buffering_is_no_deadlock() {
    record 2 buffered
    launch shm 2 --mca pml ob1 reprise replay --strict -d log "$BIN/unruly" buffered
}

refusals_for_room_repeat() {
    record 2 full-buffer >first
    replay 2 full-buffer prompt | diff first -
    reprise replay -d log --rank 0 "$BIN/unruly" full-buffer | diff first -
}

small_differences_warn_once() {
    record 2 plain
    replay 2 plain content 2>errors
    expect_equal 1 "$(grep -c 'rank 1: .* differs from the recording, first at byte 0' errors)"
    expect_failure 'Without --strict' \
        launch shm 2 reprise replay --strict -d log "$BIN/unruly" plain content
    replay 2 plain clock 2>errors
    expect_match 'rank 0: .* the program called time\(\), unlike its recording' errors
}

# a_crash_replays TWIST ENDING
a_crash_replays() {
    [[ $1 != segv ]] || skip_if_sanitized
    expect_failure 'heard from' record 3 crash "$1"
    grep -a heard failure >recorded
    reprise inspect log >report
    expect_match "$2" report

    replay 3 crash >output 2>errors
    grep heard output | diff recorded -
    expect_match 'rank 1: the recording ends here' errors
    expect_equal 3 "$(grep -c 'lived on' output)"
    expect_failure 'holds no more messages' alone 0 "$BIN/unruly" crash
    grep -a heard failure | diff recorded -
}

a_cut_log_replays_up_to_the_cut() {
    expect_failure 'heard from' record 3 crash segv
    truncate --size 66 log/rank-1/calls/*
    replay 3 crash 2>errors
    expect_match 'rank 1: the recording ends here' errors
}

bad_logs_are_refused() {
    expect_failure 'holds no recording of rank' replay 1 plain
    record 2 plain
    expect_failure 'recorded with 2 ranks, but this job has 3' replay 3 plain
    expect_failure 'there is no rank 2' alone 2 "$BIN/unruly" plain
    expect_failure 'another program' alone 0 "$BIN/racy" 1 1
    cp "$BIN/unruly" debug-build
    alone 0 --force ./debug-build plain

    printf X | dd of=log/rank-1/to-0/0000000000000000 bs=1 seek=70 conv=notrunc status=none
    expect_failure 'damaged: .*/rank-1/to-0/0+ fails its checksum' alone 0 "$BIN/unruly" plain
    printf '\11' | dd of=log/rank-0/info bs=1 seek=4 conv=notrunc status=none
    expect_failure 'log format 9.*newer Reprise' alone 0 "$BIN/unruly" plain
}

recordings_are_kept_and_private() {
    local log='my données/run 1'
    local record=(reprise record -d "$log")
    launch shm 3 "${record[@]}" "$BIN/unruly" plain
    expect_equal "" "$(find 'my données' -perm /077)"
    cp -a "$log" copy
    expect_failure 'already holds a recording' launch shm 4 "${record[@]}" "$BIN/unruly" plain
    diff -r copy "$log"

    touch "$log/notes"
    launch shm 2 "${record[@]}" --force "$BIN/unruly" child | sort >recorded
    expect_equal 'notes rank-0 rank-1' "$(cd "$log" && echo *)"
    launch shm 2 reprise replay --strict -d "$log" "$BIN/unruly" child | sort | diff recorded -
}

# Rank 1 has gone, and rank 0 is still at work after MPI_Finalize.
a_half_ended_job_keeps_its_log() {
    launch_in_background shm 2 reprise record -d log "$BIN/unruly" plain linger
    wait_until test -e lingering
    wait_until has_ended 1
    cp -a log copy
    expect_failure 'a job is still writing to' launch shm 2 reprise record --force -d log "$BIN/unruly" plain
    # Its waiting is logged.
    diff -r -x kernel copy log
    rm lingering
    wait $!
    launch shm 2 reprise record --force -d log "$BIN/unruly" plain
}

has_ended() {
    (($(od -An -t u2 -j 8 -N 2 "log/rank-$1/info") == 2))
}

a_full_disk_stops_the_job() {
    mkdir log
    "${UNSHARE[@]}" --mount mount -t tmpfs none log || skip "cannot mount a small disk"
    launcher shm 2
    # shellcheck disable=SC2016 # the inner shell expands these
    expect_failure 'No space left on device.*readable' "${UNSHARE[@]}" --mount bash -c \
        'mount -t tmpfs -o size=4m none log; "$@"; status=$?; cp -a log kept; exit $status' bash \
        "${LAUNCHER[@]}" reprise record -d log "$BIN/unruly" flood
    expect_no_match 'Bus error' failure
    reprise inspect kept >report
    expect_match 'intact' report
}

# The size of the times depends on how long the run took.
log_size() {
    find log -type f ! -name info ! -path '*/times/*' -printf '%s\n' | awk '{ total += $1 } END { print total }'
}

determinants_are_small() {
    local record=(reprise record --force --no-payloads -d log "$BIN/unruly") none
    launch shm 4 "${record[@]}" wildcards
    (($(log_size) <= 4 * 90000)) || fail "90,000 matches took $(log_size) bytes"

    local unyielding=(timeout -k 5 "$TIME_LIMIT" "$MPIRUN" -n 1 --mca btl self)
    "${unyielding[@]}" "${record[@]}" polls 0
    none=$(log_size)
    "${unyielding[@]}" "${record[@]}" polls 1000000
    (($(log_size) - none < 100)) || fail "a million polls took $(($(log_size) - none)) bytes"
}

# repeats RANKS SCENE [TWIST]
repeats() {
    record "$@" | sort >recorded
    launch shm "$1" reprise replay --strict -d log "$BIN/unruly" "${@:2}" | sort | diff recorded -
    alone 1 --strict "$BIN/unruly" "${@:2}"
}

a_failed_wait_repeats() {
    repeats 2 failed-wait
    launch shm 2 reprise protect --force -d log --kill-at 1:finalize "$BIN/unruly" failed-wait
}

# As if the kill had come between the records of the two requests that were left.
a_failed_wait_outlasts_its_log() {
    local calls=log/rank-0/calls/0000000000000000
    expect_failure 'Killed|signal 9' record 1 failed-wait kill
    truncate --size $(($(od -An -t u4 -j 48 -N 4 "$calls") - 1)) "$calls"
    reprise inspect log >report
    expect_equal 1 "$(grep -c 'left pending' report)"
    TIME_LIMIT=30 replay 1 failed-wait
}

the_processor_name_repeats() {
    "${UNSHARE[@]}" --uts true || skip "cannot rename the host"
    record 2 name >recorded
    "${UNSHARE[@]}" --uts sh -c 'hostname a-host-with-another-name && exec "$@"' sh \
        timeout "$TIME_LIMIT" reprise replay -d log --rank 0 "$BIN/unruly" name >replayed
    expect_equal "$(head -n 1 recorded)" "$(cat replayed)"
}

escapes_are_refused() {
    local force=(reprise record --force "$BIN/unruly")
    expect_failure 'needs osc/sm' launch shm 2 --mca osc pt2pt "${force[@]}" shared-window
    expect_failure 'MPI_Comm_spawn' launch shm 1 "${force[@]}" spawn held-stdin
    expect_failure 'only osc/pt2pt' launch shm 2 --mca osc sm "${force[@]}" window
    expect_failure 'progress.thread' \
        launch shm 2 --mca osc_pt2pt_progress_thread 1 "${force[@]}" window
    expect_failure 'patcher is not available' launch shm 1 --mca patcher ^overwrite "${force[@]}" plain
    expect_failure 'pml ucx cannot be logged' launch shm 1 --mca pml ucx "${force[@]}" plain
}

another_mpi_is_refused() {
    echo 'int PMPI_Finalize(void) { return 0; } int main(void) { return PMPI_Finalize(); }' >other.c
    cc -rdynamic -o other other.c
    expect_failure 'other was built with another MPI' reprise record ./other
}

# Alone, a rank hears only what went through the log.
escapes_are_steered() {
    export OMPI_MCA_coll_sm_priority=100 OMPI_MCA_coll_adapt_priority=99 OMPI_MCA_osc=sm,pt2pt
    record 2 flood
    alone 1 "$BIN/unruly" flood
    (($(log_size) > 400 * 102400)) || fail "the broadcasts went round the log"
    rm -r log
    record 2 window
}

test_case "free runs of a racy program differ" free_runs_differ
on_both "a racy program replays, whole and alone" racy_replays custom 4 1 60
on_both "a racy program replays over ob1" racy_replays ob1 3 2 40
test_case "a racy program replays without payloads" without_payloads
test_case "--mca alone records and replays over custom" plain_mca_selection custom
test_case "--mca alone records and replays over ob1" plain_mca_selection ob1
test_case "--mca alone and reprise replay each other's logs" either_way_replays_the_other
test_case "--mca alone replays under host and job names of another length" names_of_another_length_replay
test_case "divergence is reported" divergence_is_reported
test_case "a stuck replay is ended" a_stuck_replay_is_ended
test_case "a replay on a PML that buffers less goes through" less_buffering_is_no_deadlock
test_case "a buffered send is refused as often as it was recorded" refusals_for_room_repeat
test_case "other content or clock calls warn once" small_differences_warn_once
test_case "a segmentation fault replays" a_crash_replays segv 'SIGSEGV|Segmentation'
test_case "an abort replays" a_crash_replays abort 'MPI_Abort.* 42'
test_case "the cut log of a crashed run replays up to the cut" a_cut_log_replays_up_to_the_cut
test_case "bad logs are refused" bad_logs_are_refused
test_case "recordings are kept, and private" recordings_are_kept_and_private
test_case "a job that has half ended keeps its log" a_half_ended_job_keeps_its_log
test_case "a full disk stops the job" a_full_disk_stops_the_job
test_case "determinants are small" determinants_are_small
test_case "context ids come free after MPI_Comm_dup" repeats 2 communicators
test_case "context ids come free after MPI_Comm_idup" repeats 2 communicators idup
test_case "odd strides are logged as they were sent" repeats 2 strides
test_case "an empty status holds no error" repeats 2 empty-status
test_case "a failed request ends MPI_Waitall in the same way" a_failed_wait_repeats
test_case "a failed MPI_Waitall ends though its log was cut short" a_failed_wait_outlasts_its_log
test_case "a handled signal still interrupts" repeats 2 interruption
test_case "threads that take turns replay" repeats 3 threads
test_case "collective file access replays" repeats 2 file
test_case "the processor name repeats" the_processor_name_repeats
test_case "what would escape the log is refused" escapes_are_refused
test_case "a program of another MPI is refused" another_mpi_is_refused
test_case "what would escape the log is steered" escapes_are_steered
