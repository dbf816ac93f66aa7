#!/usr/bin/env bash
# Killed ranks come back, and the outside world sees one run. chaos.sh is the long version.
# mpirun may put one rank's line before the newline of another's, so no pattern here has a ^.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

# Ranks that poll get few turns beside other work.
TIME_LIMIT=400

test_case "random kills over shm" chaos_until shm all 1 30 1
test_case "random kills over tcp" chaos_until tcp all 2 30 1
test_case "random kills among ranks that seldom talk" chaos_until shm sparse 6 40 1
test_case "random kills on two hosts" chaos_until hosts all 3 30 1

awkward_moments() {
    launch "$1" 4 "${APART[@]}" reprise protect -d log --strict --every 0 \
        --kill-at 0:0,0:300,0:200,0:250,1:300,2:300,3:300,2:finalize,3:exit,1:exit \
        "$BIN/chaos" all 5 20 2>err
    expect_one_history 4 20
    expect_equal - "$(failure_column 0 recover_us | sed -n 2p)"
    expect_equal '4 2 2 2' "$(failures_of 0) $(failures_of 1) $(failures_of 2) $(failures_of 3)"
    expect_match '^[0-9]+$' <(failure_column 1 detect_us)
    (($(failure_column 1 bytes_resent | head -n 1) > 0))
    no_process_is_left
}
on_both "kills at the start, while recovering, together and in MPI_Finalize" awkward_moments

flood() {
    protect "$1" 2 --kill-at 1:20000 "$BIN/victim" flood 1000 >out
    expect_match 'rank 1: 1 restarts' out
}
on_both "new messages do not overtake resent ones" flood

persistent_lists() {
    protect shm 3 --strict --kill-at 0:2000,1:5000,2:7000 "$BIN/p2p_starts" 4 2>err || fail "$(<err)"
    expect_match 'rank 1: died' err
}
test_case "lists of persistent sends are resent in order" persistent_lists

seeded_injection() {
    local run
    for run in first second; do
        protect shm 2 --force --kill-every 150 --seed 4 "$BIN/victim" plain 200 >out
        failure_column 1 event >"$run"
    done
    [[ -s first ]]
    cmp first second
    protect_in_background shm 2 --force --mtbf 0.05 --max-restarts 1 "$BIN/victim" plain 0 2>err
    wait $! && fail "the job outlived --max-restarts"
    expect_match 'has had all the restarts that --max-restarts allows' err
}
test_case "injection by events is repeatable, and --max-restarts ends a job" seeded_injection

one_run_is_seen() {
    local run stream
    mkdir clean killed
    seq 0 59 | (cd clean && protect shm 2 "$BIN/outside" 60 >../clean.out 2>../clean.err)
    seq 0 59 | (cd killed && protect shm 2 "$@" "$BIN/outside" 60 >../killed.out 2>../killed.err)
    diff -r -x log clean killed
    expect_match 'rank 1: died' killed.err
    for stream in {0,1}\ {out,err}; do
        for run in clean killed; do
            grep -Eo "rank $stream ([0-9]+|last)" "$run.${stream#? }" >"$run.lines"
        done
        diff clean.lines killed.lines
    done
}
test_case "files and streams come out right from MPI_Init" one_run_is_seen \
    --kill-at 0:100,1:150,0:50,1:finalize,0:exit
test_case "files and streams come out right from snapshots" one_run_is_seen \
    --every 0.01 --kill-every 60 --kill-at 1:snapshot,0:snapshot,1:exit

log_beside_the_files() {
    mkdir clean killed
    seq 0 59 | (cd clean && protect shm 2 "$BIN/outside" 60 >/dev/null 2>&1)
    seq 0 59 | (cd killed && launch shm 2 reprise protect -d . --kill-at 0:100,1:150 \
        "$BIN/outside" 60 >/dev/null 2>../err)
    expect_match 'rank 1: died' err
    diff -r -x log -x 'rank-[01]' clean killed
}
test_case "files in the log directory come out right too" log_beside_the_files

parallel_io() {
    ends_as_clean_run 3 '--strict --kill-at 0:900,1:1100,2:1500,0:2500,1:2600' "$BIN/parallel_io" 24
    ends_as_clean_run 3 '--strict --every 0.01 --kill-at 0:700,1:800 --kill-every 900' "$BIN/parallel_io" 24
}
test_case "MPI-IO's files come out right" parallel_io

fortran() {
    "${MPICC/mpicc/mpifort}" "$SOURCE/test/survivors/rod.f90" -o rod "$@"
    OMP_NUM_THREADS=2 ends_as_clean_run 3 '--strict --kill-at 0:300,1:400,2:500,0:200' "$PWD/rod"
    OMP_NUM_THREADS=2 ends_as_clean_run 3 '--strict --log-limit 1M --kill-at 0:300,1:400,0:500' "$PWD/rod"
}
test_case "a Fortran program's files come out right" fortran

openmp() {
    OMP_WAIT_POLICY=passive fortran -fopenmp
    expect_no_match 'no snapshots' err
}
test_case "so do those of one with OpenMP" openmp

# Starts a job that runs until finish_job.
start_job() {
    protect_in_background shm 3 "$BIN/victim" plain 0 >out 2>err
    JOB=$!
    wait_until is_running 0
    wait_until is_running 1
    wait_until is_running 2
}

finish_job() {
    touch stop
    wait "$JOB" || fail "$(cat err)"
    no_process_is_left
}

parent_of() {
    ps -o ppid= -p "$1" | xargs
}

keeper_of() {
    parent_of "$(<"log/rank-$1/pid")"
}

snapshot_of() {
    pgrep -x -P "$(keeper_of "$1")" reprise-dormant
}

has_other_snapshot() {
    [[ $(snapshot_of "$1") =~ ^[0-9]+$ && ${BASH_REMATCH[0]} != "$2" ]]
}

kill_verb() {
    start_job
    expect_equal 3 "$(case_processes victim | wc -l)"
    expect_equal reprise-keeper "$(ps -o args= -p "$(keeper_of 2)" | xargs)"
    reprise kill -d log --rank 2
    wait_until has_recovered 2 1
    expect_failure 'cannot read log/rank-3/keeper' reprise kill -d log --rank 3
    expect_failure 'name the rank' reprise kill -d log

    mkdir -p forged/rank-1
    { head -c 16 /dev/zero && tail -c +17 log/rank-1/keeper; } >forged/rank-1/keeper
    expect_failure 'does not answer' reprise kill -d forged --rank 1

    local snapshot
    snapshot=$(snapshot_of 2)
    kill -9 "$snapshot"
    wait_until has_other_snapshot 2 "$snapshot"
    kill -USR1 "$(keeper_of 1)"
    wait_until test -e signalled
    finish_job
    expect_match 'rank 1: 0 restarts, .* 1 signals' out
    expect_match 'rank 2: 1 restarts, 2 snapshots, 0 signals' out
    expect_failure 'cannot read' reprise kill -d log --rank 2
}
test_case "reprise kill needs the secret, signals pass, and a lost snapshot is replaced" kill_verb

a_running_job_is_left_alone() {
    start_job
    expect_failure 'a job is still writing to' launch shm 3 reprise resume -d log "$BIN/victim" plain 1
    expect_failure 'a job is still writing to' protect shm 4 --force "$BIN/victim" plain 1
    [[ ! -e log/rank-3 ]]
    reprise kill -d log --rank 0
    wait_until has_recovered 0 1
    finish_job
}
test_case "resume and --force leave a running job's log alone" a_running_job_is_left_alone

ended_from_outside() {
    start_job
    if [[ $1 == mpirun ]]; then
        kill "-$2" "$(parent_of "$(keeper_of 0)")"
    else
        kill "-$2" "$(keeper_of 1)"
    fi
    local status=0
    wait "$JOB" || status=$?
    ((status != 0 && status != 124))
    wait_until no_process_is_left
    expect_no_match restarting err
}
test_case "Ctrl-C ends the job" ended_from_outside mpirun INT
test_case "SIGTERM to a keeper ends the job" ended_from_outside keeper TERM
test_case "a killed keeper takes its family with it" ended_from_outside keeper KILL

exit_status() {
    local status=0
    protect shm 2 "$BIN/victim" "$1" 50 2>err || status=$?
    expect_equal "$2" "$status"
    expect_no_match restarting err
    wait_until no_process_is_left
}
test_case "MPI_Abort ends the job" exit_status abort 7
test_case "exit ends the job" exit_status exit 9
test_case "so does an exit with 0 from a handler in MPI_Finalize" exit_status late 1
test_case "the status after MPI_Finalize is passed on" exit_status status 5

repeated_crash() {
    [[ ! -v SANITIZED ]] || skip "AddressSanitizer turns the crash into an abort"
    expect_failure 'signal 11 .* as it did before' protect shm 2 "$BIN/victim" crash 50
    expect_equal 2 "$(failures_of 1)"
    local command
    command=$(grep -o 'reprise replay -d .* --rank 1 gdb --args .*victim crash 50' failure)
    eval "${command/gdb/gdb -batch -ex run -ex backtrace}" >session 2>&1
    expect_match 'make_trouble|victim.c' session
}
test_case "a crash that repeats ends the job with the way to gdb" repeated_crash

passing_crash() {
    protect shm 2 "$BIN/victim" stumble 50 2>err
    expect_match 'rank 1: died of signal 6' err
    expect_equal "$(seq 0 49)" "$(grep -Eo 'took step [0-9]+' err | cut -d ' ' -f 3)"
}
test_case "the report of a crash that does not repeat hides no later line" passing_crash

does_not_repeat_itself() {
    expect_failure 'rank 1: .*diverge' protect shm 2 --strict --kill-at 1:50 "$BIN/victim" wayward 100
    expect_failure 'rank 1: .*differ' protect shm 2 --force --rollback rank --kill-at 1:50 \
        "$BIN/victim" fickle 100
}
test_case "--strict and --rollback rank stop a program that does not repeat itself" does_not_repeat_itself

logs_are_trimmed() {
    protect shm 2 --log-limit 4M --rollback rank --kill-at 1:5000 "$BIN/victim" plain 3000 >out
    expect_match 'rank 1: 1 restarts' out
    # Each rank has sent 94 MiB.
    (($(du -sm log | cut -f 1) <= 8))
}
test_case "snapshots trim the logs" logs_are_trimmed

bad_settings() {
    expect_failure 'RANK is below 2' protect shm 2 --kill-at 2:5 "$BIN/victim" plain 1
    expect_failure 'every takes a number' reprise protect --every soon true
    expect_failure 'rollback takes auto, rank or job' reprise protect --rollback all true
    expect_failure 'log-limit takes a size' reprise protect --log-limit big true
    expect_failure 'needs pml/custom' launch shm 2 --mca pml ob1,v \
        reprise protect -d other "$BIN/victim" plain 1
}
test_case "bad settings are refused" bad_settings

test_case "signals that are pending at MPI_Init stay so" protect shm 1 "$BIN/blocked"

pending_signals_outlive_a_worker() {
    protect shm 1 --every 0 --rollback "$1" --kill-at 0:finalize "$BIN/blocked" caught
    expect_equal 1 "$(failures_of 0)"
}
test_case "and after a restart" pending_signals_outlive_a_worker rank
test_case "and after a rollback" pending_signals_outlive_a_worker job

queued_signals() {
    launch shm 1 reprise record -d recording "$BIN/queued"
    launch shm 1 reprise replay -d recording --strict "$BIN/queued"
    protect shm 1 --every "$1" --kill-at 0:finalize "$BIN/queued"
    expect_equal 1 "$(failures_of 0)"
}
test_case "a signal that a rank queues for itself comes once, though it repeats that" queued_signals 0
test_case "and though a snapshot finds it pending" queued_signals 0.02

# The kernel would wake a stopped worker, were it in mpirun's session.
hung_job_ends_with_its_launcher() {
    launch_in_background shm 1 setsid --wait reprise protect -d log "$BIN/traveller" 1000 >out
    local job=$!
    wait_until test -s out -a -s log/rank-0/pid
    kill -STOP "$(<log/rank-0/pid)"
    kill -KILL "$(pgrep -P "$job")"
    wait "$job" 2>/dev/null || true
    TIME_LIMIT=20 wait_until no_process_is_left
}
test_case "the keeper of a hung worker ends with its launcher" hung_job_ends_with_its_launcher
