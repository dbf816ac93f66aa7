#!/usr/bin/env bash
# Checkpoints on disk: reprise.h, `reprise resume`, and replay from a checkpoint.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

TRANSPORT=shm
RANKS=3
LOG='my log'

# saver 'VERB [OPTION...]' [ARGUMENT...]
# The ranks write to files, since mpirun cuts one stream's lines with the other's, and may drop the
# last ones of a job that fails.
saver() {
    local words status=0
    read -ra words <<<"$1"
    : >saver.out 2>saver.err
    launch "$TRANSPORT" "$RANKS" sh -c 'exec "$@" >>saver.out 2>>saver.err' sh \
        reprise "${words[@]}" -d "$LOG" "$BIN/saver" "${@:2}" || status=$?
    cat saver.out
    cat saver.err >&2
    [[ $* == *stray=* || $* == *locked=* ]] || expect_no_match 'is not taken' saver.err
    return "$status"
}

# lose OUTPUT 'VERB [OPTION...]' ARGUMENT...: a job whose ranks are killed.
lose() {
    rm -f died-*
    expect_failure '' saver "${@:2}"
    expect_equal "$RANKS" "$(echo died-* | wc -w)"
    mv failure "$1"
}

# steps FIRST LAST FILE: those steps' lines, of which none is missing.
steps() {
    local lines
    lines=$(sed -n "/^step $1 /,/^step $2 /p" "$3" | grep '^step')
    expect_equal $(($2 - $1 + 1)) "$(wc -l <<<"$lines")"
    echo "$lines"
}

# expect_same_steps FIRST LAST FILE FILE
expect_same_steps() {
    local expected actual
    expected=$(steps "$1" "$2" "$3")
    actual=$(steps "$1" "$2" "$4")
    expect_equal "$expected" "$actual"
}

expect_kept() {
    expect_equal "$1" "$(reprise inspect "$LOG" --json | jq -c '[.ranks[1].checkpoints[].number]')"
}

damage() {
    printf X | dd of="$LOG/$1" bs=1 seek=50 conv=notrunc
}

does_nothing_unlogged() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$LIBRARIES/pkgconfig pkg-config --cflags --libs reprise)
    "$MPICC" -std=c99 -Wall -Werror "$SOURCE/examples/checkpoints.c" -o example "${flags[@]}"
    launch shm 2 ./example >output
    expect_match '^value [0-9]+ after 1000 steps$' output
    expect_equal 'example output' "$(echo *)"

    launch shm 2 reprise record -d log ./example
    launch shm 2 reprise resume -d log ./example >resumed
    expect_equal "going on from step 800"$'\n'"$(<output)" "$(<resumed)"
}

resumes_again_and_again() {
    TRANSPORT=$1
    lose first record die=27
    expect_kept '[3,2]'
    lose ignored resume early
    expect_failure 'cannot .*/matches' saver resume torn
    rm -f "$LOG"/rank-*/matches # the program's own links, which Reprise leaves alone
    lose second resume die=22
    expect_match 'from checkpoint 3, and repeating' second
    saver resume >third 2>&1
    expect_match '^restored 3 at 20' third
    expect_match '^checkpoint 5 at 40' third
    expect_no_match 'unlike|differs' third
    expect_same_steps 20 27 first third
    expect_kept '[5,4,3]'

    saver 'replay --strict' >again
    expect_same_steps 20 44 third again
}

replays_from_a_checkpoint() {
    saver record bottom >recorded
    saver 'replay --strict --checkpoint 3' bottom >whole
    reprise replay -d "$LOG" --strict --checkpoint 4 --rank 0 "$BIN/saver" bottom >alone
    expect_equal $'restored 3 at 30\n'"$(sed -n '/^step 30/,$p' recorded)" "$(<whole)"
    expect_equal $'restored 4 at 40\n'"$(sed -n '/^step 40/,$p' recorded)" "$(<alone)"
    expect_kept '[4,3]'
    expect_failure 'cannot start from checkpoint 1' saver 'replay --checkpoint 1' bottom
}

passes_over_a_damaged_checkpoint() {
    lose first record die=27 bottom
    damage rank-2/checkpoint-2
    expect_failure 'checkpoint-2 fails its checksum' reprise inspect "$LOG"
    cp -a "$LOG" copy
    saver resume bottom >second 2>&1
    expect_match 'rank-2/checkpoint-2 fails its checksum' second
    expect_same_steps 10 27 first second

    LOG=copy
    damage rank-0/checkpoint-1
    cp -a copy untouched
    expect_failure 'no checkpoint .* is whole on all ranks' saver resume bottom
    diff -r copy untouched
}

refuses_another_job() {
    expect_failure 'cannot read my log' saver resume
    lose first record die=12
    cp -a "$LOG" untouched
    RANKS=2 expect_failure 'Use mpirun -n 3' saver resume
    expect_failure 'another program' launch shm 3 reprise resume -d "$LOG" "$BIN/gather"
    diff -r "$LOG" untouched
    expect_failure 'has 16 bytes with id 3, but the program protects 32' saver resume wide
}

runs_freely_when_it_must() {
    lose first record die=27 barrier
    expect_failure 'resume it with --no-replay' saver resume barrier
    lose second 'resume --no-replay' barrier die=27
    expect_match '^restored 3 at 20' second
    [[ $(steps 20 27 first) != "$(steps 20 27 second)" ]]

    LOG=locked
    lose third record window die=27
    saver resume window held >fourth 2>&1
    expect_match 'without repeating the log after it, because an RMA epoch' fourth
    expect_match '^step 44' fourth
}

repeats_one_sided_steps() {
    TRANSPORT=$1
    lose first record "$2" die=27
    lose second resume "$2" die=35
    expect_match 'from checkpoint 3, and repeating' second
    expect_same_steps 20 27 first second
    saver resume "$2" >third
    expect_same_steps 30 35 second third

    saver 'replay --strict --checkpoint 5' "$2" >whole
    reprise replay -d "$LOG" --strict --checkpoint 5 --rank 0 "$BIN/saver" "$2" >alone
    expect_same_steps 40 44 third whole
    expect_same_steps 40 44 third alone
}

makes_do() {
    lose first record die=5 bottom
    lose second resume bottom die=15
    expect_match 'starts from its beginning' second
    expect_match '^step 0 ' second

    rm -r "$LOG/rank-1/calls"
    saver resume bottom >third 2>&1
    expect_match 'from checkpoint 1 without repeating .* not all of that is left' third
    expect_match '^step 44' third
}

fails_on_all_ranks_and_goes_on() {
    saver record stray=40 >output 2>&1
    expect_match 'rank 1: checkpoint 5 is not taken.* from rank 0 with tag 1' output
    expect_match '^checkpoint -1 at 40' output
    expect_match '^step 44' output
    expect_kept '[4,3]'
    saver 'replay --strict' stray=40 >again
    expect_match '^checkpoint -1 at 40' again
}

counts_messages_that_no_probe_finds() {
    local verb
    for verb in 'record --no-payloads' 'protect --force --kill-at 0:300,1:500'; do
        saver "$verb" stray=10 claimed window steps=21 >output 2>&1
        expect_match 'checkpoint 2 is not taken, because it would lose 1 message ' output
        expect_equal '1 -1 3' "$(awk '/^checkpoint/ { print $2 }' output | xargs)"
    done
}

counts_messages_over_ob1() {
    export OMPI_MCA_pml=ob1,v
    saver record stray=10 claimed unmatched window steps=21 >output 2>&1
    expect_match 'checkpoint 2 is not taken, because it would lose 1 message ' output
    expect_equal '1 -1 3' "$(awk '/^checkpoint/ { print $2 }' output | xargs)"
    reprise inspect "$LOG" | grep -w ob1
}

refuses_an_open_epoch() {
    saver record locked=10 window steps=21 >output 2>&1
    expect_match 'checkpoint 2 is not taken, because an RMA epoch is open' output
    expect_equal '1 -1 3' "$(awk '/^checkpoint/ { print $2 }' output | xargs)"
}

# Rank 0 hears from some peers before it restores, and from others only afterwards. Payloads that a
# replay has added begin at the checkpoint, unlike recorded ones.
feeds_a_lone_rank_from_a_checkpoint() {
    RANKS=4
    saver "record $*" twice steps=21 >recorded
    (($# == 0)) || saver 'replay --checkpoint 2 --payloads-for 0' twice steps=21
    reprise replay -d "$LOG" --strict --checkpoint 2 --rank 0 "$BIN/saver" twice steps=21 >alone
    expect_match '^restored 2 at 10' alone
    expect_same_steps 10 20 recorded alone
}

# mpirun has the same pid each time, and the ranks lack what tells launches apart on one host.
tells_launches_in_a_container_apart() {
    local container=(unshare --pid --fork --kill-child --mount-proc) log
    "${container[@]}" true 2>/dev/null || skip "a container needs root"
    launcher shm 2
    for log in "$LOG" other; do
        "${container[@]}" "${LAUNCHER[@]}" \
            env -u OMPI_COMM_WORLD_LOCAL_SIZE -u OMPI_MCA_orte_precondition_transports \
            reprise record -d "$log" "$BIN/saver" steps=11
    done
    cp other/rank-1/checkpoint-* "$LOG/rank-1"
    RANKS=2 expect_failure 'no checkpoint .* is whole on all ranks' saver resume steps=11
}

# Snapshots trim all of the log but the tail, and the resumed ranks die in setup, tail and later.
resumes_a_protected_job() {
    lose first 'protect --log-limit 1M --max-restarts 0' die=27 lone bulky window
    expect_equal true "$(reprise inspect "$LOG" --json | jq '.ranks[0].trimmed')"
    saver 'resume --strict --kill-at 0:2,1:300,2:1000,2:finalize' bulky window >second 2>&1
    expect_match 'from checkpoint 3, and repeating' second
    expect_same_steps 20 27 first second
    expect_equal 25 "$(grep -c '^step' second)"
    expect_equal 4 "$(reprise inspect "$LOG" --json | jq '[.ranks[].failures[]] | length')"
}

# The windows' steps make each history reach reprise_restore after another number of events.
rolls_back_to_before_restore() {
    lose first 'protect --max-restarts 0' die=27 lone window
    saver 'resume --rollback job --every 0 --kill-at 0:400,1:500,2:600,0:700,2:finalize' window >second 2>&1
    expect_match 'all ranks roll back to checkpoint 0' second
    expect_match '^step 44 ' second
}

does_not_fall_back_behind_its_files() {
    lose first 'protect --max-restarts 0' die=27 lone
    lose second 'resume --max-restarts 0' die=27 lone
    damage rank-1/checkpoint-3
    expect_failure 'go back to checkpoint 2, but its files can go back only to checkpoint 3' saver resume
    saver 'resume --force' >third 2>&1
    expect_match '^restored 2 ' third
}

# A step that was printed has happened. No resume may give it another result.
survives_losses_at_random_moments() {
    local verb=$1 loss
    for ((loss = 0; loss < ${LOSSES:-2}; loss++)); do
        launch_in_background shm "$RANKS" reprise "$verb" -d "$LOG" "$BIN/saver" steps=999999 window \
            >output 2>errors
        wait_until grep -Eq '^checkpoint [1-9]|reprise: .*(diverged|cannot)' output errors
        sleep "0.$(printf %03d $((RANDOM % 150)))"
        kill_job $!
        wait $! || true
        expect_no_match 'reprise: .*(diverged|unlike|differs|cannot)' errors
        grep -E '^step [0-9]+ [0-9a-f]{16}$' output >>history || true
        expect_equal '' "$(sort -u history | cut -d ' ' -f 2 | uniq -d)"
        verb=resume
    done
    expect_match '^restored [1-9]' output
    reprise inspect "$LOG"
}

resumes_on_hosts_with_their_own_disks() {
    make_hosts
    TRANSPORT=hosts RANKS=4 LOG=local/log
    lose first record die=27
    saver resume >second 2>&1
    expect_match '^restored 3 at 20' second
    expect_same_steps 20 27 first second
}

test_case "the calls do nothing without a log, and the example resumes" does_nothing_unlogged
on_both "a job resumes again and again" resumes_again_and_again
on_both "windows are resumed and replayed from a checkpoint" repeats_one_sided_steps window
test_case "so are windows that come and go" repeats_one_sided_steps shm passing
test_case "a replay starts from a checkpoint" replays_from_a_checkpoint
test_case "a damaged checkpoint is passed over" passes_over_a_damaged_checkpoint
test_case "another job is refused" refuses_another_job
test_case "a resume runs freely when it must" runs_freely_when_it_must
test_case "a resume does without a checkpoint, or the log" makes_do
test_case "a checkpoint fails on all ranks, and the job goes on" fails_on_all_ranks_and_goes_on
test_case "so it does for a message that no probe finds" counts_messages_that_no_probe_finds
test_case "and over ob1" counts_messages_over_ob1
test_case "and in an open epoch" refuses_an_open_epoch
test_case "a lone rank gets its messages from a checkpoint on" feeds_a_lone_rank_from_a_checkpoint
test_case "so it does those that a replay has added" feeds_a_lone_rank_from_a_checkpoint --no-payloads
test_case "a resume does not mix the launches of a container" tells_launches_in_a_container_apart
test_case "a protected job resumes protected" resumes_a_protected_job
test_case "a resumed job goes back to before reprise_restore" rolls_back_to_before_restore
test_case "it does not fall back behind its files" does_not_fall_back_behind_its_files
test_case "a recorded job is lost at random moments" survives_losses_at_random_moments record
test_case "a protected job is lost at random moments" survives_losses_at_random_moments protect
test_case "hosts with their own disks resume" resumes_on_hosts_with_their_own_disks
