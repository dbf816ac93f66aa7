#!/usr/bin/env bash
# The ranks take checkpoints together, and all go back to one when a rank cannot recover alone.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

# Ranks that poll get few turns beside other work.
TIME_LIMIT=400

test_case "random kills of a fickle program over shm" chaos_until shm fickle 2 20 1
test_case "random kills of a fickle program over tcp" chaos_until tcp fickle 6 20 1
test_case "random kills of a fickle program whose ranks seldom talk" chaos_until tcp drifting 6 40 1
test_case "random kills of a fickle program on two hosts" chaos_until hosts fickle 1 20 1

one_difference() {
    protect shm 3 --every 0 --kill-at 1:50 "$BIN/victim" "$1" 100 >out 2>err
    expect_equal 1 "$(grep -c 'all ranks roll back' err)"
    expect_match "reprise: .*all ranks roll back to checkpoint 0, because rank 1 did not repeat.*$2" err
    expect_equal 1 "$(grep -c 'died of signal' err)"
    expect_match 'rank 0: 1 restarts' out
    expect_match 'rank 1: 2 restarts' out

    reprise inspect log >report
    expect_match '^ +1 .* 9 +50 .* all, in rollback 1$' report
    expect_match '^ +1 .* 0 .* rank 1 did not repeat itself$' report
    reprise inspect --json log | /usr/bin/python3 -c 'import json, sys
job = json.load(sys.stdin)
[rollback] = job["rollbacks"]
assert (rollback["cause"], rollback["cause_rank"]) == ("difference", 1), rollback
assert rollback["events_repeated"] > 100 and job["intact"], job
assert [[f["rollback"] for f in rank["failures"]] for rank in job["ranks"]] == [[], [1], []]'
}
test_case "other data takes all ranks back" one_difference fickle 'content .* differs'
test_case "another call takes all ranks back" one_difference wayward 'diverged .* called'

awkward_moments() {
    launch "$1" 4 "${APART[@]}" reprise protect -d log --rollback job --every 0.02 \
        --kill-at 0:0,0:300,0:200,1:300,2:300,3:snapshot,2:finalize,3:exit,1:exit \
        "$BIN/chaos" fickle 5 12 2>err || fail "$(<err)"
    expect_last_history 4 12
    expect_match 'all ranks roll back to checkpoint [1-9].*--rollback is job' err
    expect_equal '3 2 2 2' "$(failures_of 0) $(failures_of 1) $(failures_of 2) $(failures_of 3)"
    no_process_is_left
}
on_both "rollbacks at the start, together, in a checkpoint and in MPI_Finalize" awkward_moments

# Starts test/mpi/in_flight.c. Its only checkpoints are those that take_checkpoint asks for.
post_every_kind() {
    launch_in_background "$1" 2 --mca pml_custom_unexpected_limit 262144 "${APART[@]}" \
        reprise protect -d log --every 0 "${@:2}" "$BIN/in_flight" 2>err
    JOB=$!
    wait_until both_say posted
}

both_say() {
    grep -qsx "$1" out-0 && grep -qsx "$1" out-1
}

# take_checkpoint NUMBER: a keeper that loses its snapshot asks for one.
take_checkpoint() {
    kill -9 "$(pgrep -x -P "$(ps -o ppid= -p "$(<log/rank-0/pid)" | xargs)" reprise-dormant)"
    wait_until grep -qs "^$1"$'\t' log/rank-0/costs
    wait_until has_no_payloads
}

has_no_payloads() {
    [[ -z $(find log -path '*/to-*' -type f -size +1) ]]
}

# fail_rank RANK: kills it, and waits until it has recovered.
fail_rank() {
    local count=$(($(failures_of "$1") + 1))
    kill_worker "$1"
    wait_until has_recovered "$1" "$count"
}

no_log_is_needed() {
    post_every_kind "$1" --rollback job
    cp -r log earlier
    take_checkpoint 1
    touch go
    wait_until both_say received

    # Rank 0's streams vanish, and rank 1 gets those of rank 0's past.
    rm -r log/rank-?/{calls,kernel}/*
    rm -rf log/rank-?/{to-*,matches,clock}
    cp -r earlier/rank-0/{calls,kernel} log/rank-1
    fail_rank 1
    touch stop
    wait "$JOB" || fail "$(<err)"
    expect_match 'all ranks roll back to checkpoint 1' err
    reprise inspect log >report
}
on_both "a checkpoint with every kind of send pending needs no log" no_log_is_needed

pending_sends_are_carried() {
    post_every_kind "$1" --strict --rollback rank
    fail_rank 1
    take_checkpoint 1
    fail_rank 0
    take_checkpoint 2
    touch go
    wait_until both_say received
    fail_rank 1
    fail_rank 0
    touch stop
    wait "$JOB" || fail "$(<err)"
    expect_equal $'0\n2' "$(failure_column 1 checkpoint)"
}
on_both "a rank alone gets the messages that were pending at its checkpoint" pending_sends_are_carried

# start_dormant TRANSPORT RANKS SCENE OPTION...: test/mpi/dormant.c, up to its first wait.
start_dormant() {
    local rank
    launch_in_background "$1" "$2" "${APART[@]}" \
        reprise protect -d log --every 0 "${@:4}" "$BIN/dormant" "$3" 2>err
    JOB=$!
    for ((rank = 0; rank < $2; rank++)); do
        wait_until grep -qsx ready "out-$rank"
    done
}

untidy_finalize() {
    start_dormant "$1" 4 untidy "${@:2}"
    take_checkpoint 1
    fail_rank 1
    touch go
    wait "$JOB" || fail "$(<err)"
    expect_match '^[1-9] restarts' out-1
    expect_equal 0123 "$(<digits)"
    [[ ! -e scratch ]]
}
on_both "MPI_Finalize closes a file left open, over dormant pairs" untidy_finalize
test_case "ranks that have closed it restart alone" untidy_finalize shm \
    --strict --rollback rank --kill-at 2:finalize,3:exit
test_case "ranks that have closed it roll back" untidy_finalize tcp \
    --rollback job --kill-at 2:finalize,3:exit

untidy_replay() {
    touch go
    protect shm 2 --strict --every 0 "$BIN/dormant" untidy >out
    echo mine >scratch
    launch shm 2 reprise replay -d log --strict "$BIN/dormant" untidy >out
    expect_equal 2 "$(grep -c restarts out)"
    expect_equal mine "$(<scratch)"
}
test_case "a replay closes a file left open, and deletes nothing" untidy_replay

send_to_dormant_peer() {
    start_dormant "$1" 2 send --strict --rollback rank
    fail_rank 1
    touch go
    wait_until grep -qx sent out-0
    take_checkpoint 1
    touch post
    wait "$JOB" || fail "$(<err)"
    expect_match '^1 restarts' out-1
    expect_equal 0 "$(failure_column 1 bytes_resent)"
}
on_both "a completed send to a dormant peer flows after a checkpoint" send_to_dormant_peer

# stop_helper WORKER: succeeds if it has stopped a helper that has written.
stop_helper() {
    local helper
    # A helper is gone before pgrep could name it.
    read -r helper _ <"/proc/$1/task/$1/children"
    kill -STOP "$helper" 2>/dev/null || return 1
    while [[ $(ps -o state= -p "$helper") == [RD] ]]; do
        sleep 0.01
    done
    [[ $(ps -o state= -p "$helper") == T ]] || return 1
    grep -q '^wchar: [1-9]' "/proc/$helper/io" && return
    kill -CONT "$helper"
    return 1
}

stopped_helper() {
    [[ -e /proc/$$/task/$$/children ]] || skip "this kernel does not list a process's children"
    start_dormant shm 2 append --rollback job
    wait_until stop_helper "$(<log/rank-0/pid)"
    touch go
    kill_worker 0
    wait "$JOB" || fail "$(<err)"
    expect_match '^1 restarts' out-0
    expect_equal last "$(<appended)"
}
test_case "a rollback ends a dead worker's helper" stopped_helper

# start_heavy TRANSPORT RANKS SCENE OPTION...: test/mpi/heavy.c, which runs until finish_heavy.
start_heavy() {
    launch_in_background "$1" "$2" --mca vprotocol_base_verbose 10 \
        reprise protect -d log "${@:4}" "$BIN/heavy" "$3" >out 2>err
    JOB=$!
    wait_until grep -q started out
    wait_until is_running $(($2 - 1))
}

finish_heavy() {
    touch stop
    wait "$JOB" || fail "$(grep -v trace: err)"
}

# has_said COUNT REGEX
has_said() {
    (($(grep -Ec "$2" err) >= $1))
}

no_payloads_are_logged() {
    protect shm 3 --every 0 --rollback job --kill-at 1:50 "$BIN/victim" plain 100 >out 2>err
    expect_match 'rank 0: 1 restarts' out
    expect_equal '' "$(find log -name 'to-*')"
    expect_equal 100 "$(reprise inspect --json log | jq '.ranks[1].traffic[] | select(.to == 2).messages')"
    expect_failure 'lacks messages .* never logged' reprise replay -d log --rank 1 "$BIN/victim" plain 100
}
test_case "--rollback job logs no payloads" no_payloads_are_logged

unlogged_message() {
    local reason="all ranks roll back to checkpoint 0, because rank 0's log lacks .* within --log-limit"
    start_heavy "$1" 3 once --every 1h --log-limit 1M
    fail_rank 2
    expect_no_match 'all ranks roll back' err
    fail_rank 1
    wait_until has_said 1 "$reason"
    wait_until has_said 2 'its log will lack'
    fail_rank 0
    finish_heavy
    expect_equal 2 "$(grep -c "$reason" err)"

    reprise inspect log >report
    expect_equal $'all, in rollback 2\nall, in rollback 1\nthis rank' "$(grep -Eo '(all, in.*|this rank)$' report)"
    expect_match '^ +2 .* 0 .* [1-9][0-9]* +rank 0 had done something that its log lacks$' report
}
on_both "only a death that needs an unlogged message takes all ranks back" unlogged_message

costly_log() {
    start_heavy shm 2 stream --every 1 --log-limit 16M
    wait_until has_said 2 'log will lack .*(too much time|checkpoints too often)'
    fail_rank 1
    finish_heavy
}
test_case "a rank stops logging what costs too much, until the next checkpoint" costly_log

log_kib() {
    find log/rank-0 -type f -printf '%s\n' 2>/dev/null | awk '{ sum += $1 } END { print int(sum / 1024) }' || true
}

# Rank 2 is stopped, and so holds up every checkpoint. Stopped inside one, it would hold up rank 0.
bounded_log() {
    local sample
    touch hold
    start_heavy shm 3 "$1" --every 0 --log-limit 2M
    kill -STOP "$(<log/rank-2/pid)"
    rm hold
    for ((sample = 0; sample < 20; sample++)); do
        kill -STOP "$(<log/rank-0/pid)"
        (($(log_kib) <= 2048)) || fail "$(du -k log/rank-0)"
        kill -CONT "$(<log/rank-0/pid)"
        sleep 0.05
        has_said 1 'its log will lack' || sample=0
    done
    kill_worker 0
    wait_until has_said 1 'all ranks roll back .* within --log-limit'
    finish_heavy
}
test_case "messages stay within --log-limit with no checkpoint" bounded_log stream
test_case "so do readings and system calls" bounded_log reads

# Each checkpoint turns the files of the log into spares, and a kill leaves those to a successor.
reused_log() {
    local sample
    start_heavy shm 2 stream --rollback rank --log-limit 16M
    wait_until test -s log/rank-0/costs
    for ((sample = 1; sample <= 30; sample++)); do
        kill -STOP "$(<log/rank-0/pid)"
        (($(log_kib) <= 16384)) || fail "$(du -k log/rank-0)"
        kill -CONT "$(<log/rank-0/pid)"
        sleep 0.02
        ((sample % 10 != 0)) || fail_rank 0
    done
    [[ $(stat -f -c %T .) == overlayfs ]] || wait_until compgen -G 'log/rank-0/spare-*' >/dev/null
    finish_heavy
    expect_equal '' "$(find log -name 'spare-*')"
}
test_case "a log whose files are reused stays within --log-limit" reused_log

# Rank 0 spends nearly all its time where the keeper's signal can do nothing.
only_reads() {
    local sample
    start_heavy shm 2 "$1" --rollback rank --log-limit 16M
    for ((sample = 1; sample <= 20; sample++)); do
        kill -STOP "$(<log/rank-0/pid)"
        (($(log_kib) <= 16384)) || fail "$(du -k log/rank-0)"
        kill -CONT "$(<log/rank-0/pid)"
        sleep 0.02
    done
    wait_until test -s log/rank-0/costs
    [[ $1 == clock || $(stat -f -c %T .) == overlayfs ]] ||
        wait_until compgen -G 'log/rank-0/spare-*' >/dev/null
    fail_rank 0
    finish_heavy
    expect_equal '' "$(find log -name 'spare-*')"
}
test_case "a rank that only reads a file takes checkpoints, and reuses its log's files" only_reads file
test_case "a rank that only reads the clock takes checkpoints" only_reads clock

replay_after_rollback() {
    protect shm 2 --every 0 --rollback job --kill-at 1:finalize "$BIN/lagging" polls >out 2>err
    expect_match 'all ranks roll back' err
    launch shm 2 reprise replay -d log --strict "$BIN/lagging" polls >replayed
    expect_equal 30 "$(wc -l <replayed)"
    # The first reading of MPI_Wtime is 0 in both histories.
    diff <(tail -n 29 out) <(tail -n 29 replayed)
}
test_case "the log holds only the history that stands" replay_after_rollback

saved_checkpoints() {
    protect shm 3 --every 0 --rollback job --kill-at 1:finalize "$BIN/saver" >out 2>err
    expect_match 'all ranks roll back to checkpoint 0' err
    launch shm 3 reprise replay -d log --strict --checkpoint 4 "$BIN/saver" >replayed
    expect_match '^restored 4' replayed
    expect_equal "$(grep ^step out | tail -n 1)" "$(grep ^step replayed | tail -n 1)"
}
test_case "checkpoints on disk go back too" saved_checkpoints

random_files() {
    local run program=("$BIN/file_calls" "$2" 150 reversible)
    mkdir clean killed
    (cd clean && launch shm 3 reprise run "${program[@]}" >out)
    (cd killed && protect shm 3 --rollback job --every "$1" --kill-at 0:40,1:150,2:100,0:200 \
        "${program[@]}" >out 2>../err) || fail "$(<err)"
    expect_match 'all ranks roll back' err
    for run in clean killed; do
        sort -o $run/unordered $run/unordered
    done
    diff -rq --no-dereference -x log clean killed
}
for ((seed = 1; seed <= ${SEEDS:-1}; seed++)); do
    test_case "random file program $seed goes back to MPI_Init" random_files 0 "$seed"
    test_case "random file program $seed goes back to a checkpoint" random_files 0.01 "$seed"
done

# start_writer SCENE OPTION...: test/mpi/lagging.c, until rank 0 has written its files.
start_writer() {
    rm -rf counted log
    protect_in_background shm 2 --every 0 --rollback job "${@:2}" "$BIN/lagging" "$1" 2>err
    wait_until is_running 1
    wait_until test -s counted
}

# Rank 1 is killed after rank 0 has written the file `counted`, which someone else then changes.
meddle() {
    start_writer write "$@"
    sleep 2.1
    echo mine >>counted
    kill_worker 1
}

foreign_change() {
    meddle
    wait $! && fail "the job went on"
    expect_match "someone else has changed $PWD/counted" err
    expect_no_match 'all ranks roll back' err
    expect_equal $'ours\nmine' "$(<counted)"

    meddle --force
    wait_until grep -q 'all ranks roll back' err
    grep -rqx mine log
    touch stop
    wait $!
    expect_equal ours "$(<counted)"
}
test_case "someone else's change stops a rollback, unless it is forced" foreign_change

roll_back_and_finish() {
    kill_worker 1
    wait_until grep -Eq 'all ranks roll back|The job stops' err
    touch stop
    wait $!
}

overwrite_mapped() {
    echo mine 1<>mapped
}

# foreign_to_mapping SCENE COMMAND...
foreign_to_mapping() {
    start_writer "$1"
    sleep 0.1
    "${@:2}"
    cp mapped theirs
    roll_back_and_finish && fail "the job went on"
    expect_match "someone else has changed $PWD/mapped" err
    cmp theirs mapped
}
test_case "so does a change to a mapped file's size" foreign_to_mapping map truncate -s 0 mapped
test_case "or a change to a file that is no longer mapped" foreign_to_mapping unmap overwrite_mapped

doubtful_change() {
    start_writer map
    overwrite_mapped
    roll_back_and_finish || fail "$(<err)"
    expect_equal ours "$(<mapped)"
    expect_match "$PWD/mapped .* set aside in .*/kept-" err
    expect_equal mine "$(find log/reprise-undo -type f -exec cat {} +)"
}
test_case "a change within a mapped file is kept for good, and nothing else is" doubtful_change

removed_link() {
    mkdir old backup
    printf a >old/data
    ln old/data backup/other
    start_writer remove
    roll_back_and_finish || fail "$(<err)"
    expect_equal 'a1 1' "$(<backup/other) $(stat -c %h backup/other)"
}
test_case "a file that was written and removed goes back under its other links too" removed_link

repeated_crash() {
    expect_failure 'signal 11 .* as it did before' protect shm 2 --rollback job "$BIN/victim" crash 50
    expect_equal 2 "$(failures_of 1)"
    wait_until no_process_is_left
}
test_case "a crash that repeats after a rollback ends the job" repeated_crash

slow_rank() {
    protect shm 2 --every 0.01 "$BIN/lagging" "$1"
    reprise inspect log >report
    expect_match '^Checkpoints in memory: [1-9]' report
}
test_case "a rank that waits in MPI_Comm_dup takes part in checkpoints" slow_rank dup
test_case "a rank that computes does not hold the others up for good" slow_rank compute

failed_polls() {
    launch shm 2 reprise record -d recording "$BIN/lagging" polls >recorded
    launch shm 2 reprise replay -d recording --strict "$BIN/lagging" polls >replayed
    diff recorded replayed
    protect shm 2 --strict --kill-at 0:finalize,1:finalize "$BIN/lagging" polls >out 2>err
    expect_equal 2 "$(grep -c 'died of signal' err)"
    expect_equal 30 "$(wc -l <out)"
}
test_case "another number of failed polls is no difference" failed_polls

# Open MPI would still be in that exchange at the first snapshot.
background_modex() {
    OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=1 \
        protect shm 4 --every 0 --rollback job --kill-at 1:10 "$BIN/victim" plain 20 >out 2>err
    expect_equal 4 "$(grep -c ': 1 restarts' out)"
}
test_case "all ranks go back to MPI_Init though the modex is asynchronous" background_modex

late_first_rank() {
    # shellcheck disable=SC2016  # for the rank's shell
    OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=0 launch shm 2 \
        sh -c '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || sleep 3; exec "$@"' sh \
        reprise record -d log "$BIN/victim" plain 20
    launch shm 2 reprise replay -d log --strict "$BIN/victim" plain 20
}
test_case "the ranks record one job though such a modex does not wait for rank 0" late_first_rank
