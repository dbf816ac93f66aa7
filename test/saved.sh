#!/usr/bin/env bash
# An unmodified job is saved to disk, and a later launch goes on from there. None of this needs root,
# so root runs it as nobody, if that user can reach the build.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_saved.sh
. "$SOURCE/test/lib_saved.sh"

as_nobody=(setpriv --reuid nobody --regid nogroup --clear-groups env HOME=/nonexistent)
if ((EUID == 0)) && "${as_nobody[@]}" test -x "$BIN/traveller" -a -r "$0" 2>/dev/null; then
    exec "${as_nobody[@]}" "$0"
fi

stops_and_goes_on() {
    seq -f %07.0f 99999 >input
    TRAVELLER+=(stdin)
    expect_status 75 travel shm protect --resume --stop-after 0.6 <input
    expect_match 'checkpoint [0-9]+ is saved in .*, and the job stops' err
    expect_status 75 travel tcp protect --resume --stop-after 0.6 --every 0.05 <input
    expect_match 'reprise: resuming from checkpoint [1-9]' err
    expect_no_match 'only the MPI program' err
    no_process_is_left
    reprise inspect --json log | jq -e '.saved | length == 2 and all(.written_bytes > 0)'

    expect_status 1 travel shm resume </dev/null
    expect_match 'its stdin ends before' err
    cp lines-1 whole
    : >lines-1
    expect_status 1 travel shm resume <input
    expect_match '/lines-1 is shorter than the program left it' err
    cp whole lines-1
    touch enough echo
    expect_status 0 travel shm resume <input
    expect_each_step_once
    expect_nothing_printed_twice
    expect_equal '' "$(find log/reprise-* -size +4k -type f)"

    expect_status 0 travel shm protect --resume
    expect_match 'has finished' err
    expect_each_step_once
}
test_case "a job stops and goes on, over any transport, with nothing repeated" stops_and_goes_on

survives_losses() {
    set_off "$1" protect --resume --every 0.05
    await_steps 20
    lose_job
    set_off "$1" protect --resume --every 0.05
    await_steps 10
    expect_match 'no saved checkpoint, so the job starts from its beginning' err
    save_now
    await_steps 40
    lose_job
    finish "$1" protect --resume --save-every 0.1 --mtbf 0.2 --kill-at 1:0
    expect_match 'resuming from checkpoint' err
    expect_match 'set aside' err
    expect_match 'rank 1: died of signal' err
}
test_case "a lost job goes back with its files, and is protected again" survives_losses shm

spares_another_jobs_files() {
    set_off shm protect --resume
    await_steps 5
    lose_job
    cp shared results
    TRAVELLER=("$BIN/victim" steady 1)
    expect_status 1 travel shm protect --resume
    expect_match 'holds a job whose command was' err
    expect_status 0 travel shm protect --resume --force
    cmp results shared
}
test_case "--force with another command leaves the lost job's files alone" spares_another_jobs_files

# two_commands STEPS STEPS [OPTION...]: each rank has its own. They take checkpoints of their own.
two_commands() {
    local protect=(reprise protect -d log --resume "${@:3}" "$BIN/saver")
    launch shm 1 "${protect[@]}" "steps=$1" : -n 1 "${protect[@]}" "steps=$2" other >out 2>err
}

tells_finished_jobs_apart() {
    launch shm 2 reprise record -d log "$BIN/saver" steps=11
    expect_status 1 two_commands 2 2
    expect_match 'holds a finished job whose command was .*saver steps=11' err
    expect_status 0 launch shm 2 reprise protect -d log --resume env "$BIN/saver" steps=11 2>err
    expect_status 1 two_commands 2 2 --force
    rm -r log
    expect_status 0 two_commands 2 2
    expect_status 0 two_commands 2 2 --force
    expect_match 'has finished' err
    expect_equal '' "$(<out)"
    expect_status 1 two_commands 2 3
    expect_match 'command was .*saver steps=2 other.' err
    expect_failure 'finished job of 2 ranks, but this one has 1' \
        launch shm 1 reprise protect -d log --resume "$BIN/saver" steps=2
}
test_case "only the same command finds its job finished" tells_finished_jobs_apart

warns_of_a_script() {
    # shellcheck disable=SC2016  # the inner shell expands it
    TRAVELLER=(sh -c '"$@" && touch later' sh "${TRAVELLER[@]}")
    stop_after_steps shm protect
    expect_match 'only the MPI program is saved.* put .reprise protect. inside the script' err
    touch enough
    expect_status 0 travel shm resume
    expect_match 'only the MPI program is resumed.* put .reprise protect. inside the script' err
    expect_status 0 travel shm resume
    expect_match 'has finished' err
}
test_case "a script around the program is reported at the save and the resume" warns_of_a_script

stops_on_signal() {
    set_off shm protect --save-on USR1
    await_steps 5
    kill -USR1 "$(pgrep -P "$JOB")"
    expect_status 75 wait "$JOB"

    set_off shm resume --save-on sigterm
    await_steps 5
    kill -TERM "$(ps -o ppid= "$(<log/rank-2/pid)")" "$(<log/rank-2/pid)"
    expect_status 75 wait "$JOB"
    expect_nothing_printed_twice

    touch abort
    expect_status 7 travel shm resume
    expect_match MPI_ABORT err
}
test_case "a signal stops the job, and MPI_Abort ends a resumed one" stops_on_signal

lose_launcher() {
    pgrep -P "$JOB" | xargs kill -KILL
    wait "$JOB" 2>/dev/null || true
    wait_until no_process_is_left
}

ends_with_its_launcher() {
    set_off shm protect
    await_steps 5
    save_now
    reprise kill -d log --rank 1
    wait_until has_recovered 1 1
    lose_launcher
    set_off shm resume
    await_steps 5
    lose_launcher
    finish shm resume
}
test_case "a job ends with its launcher, and so does a resumed one" ends_with_its_launcher

newest_image_file() {
    find "log/reprise-saved/rank-$1" -maxdepth 1 -type f -printf '%T@ %p\n' | sort -n | tail -n 1 | cut -d ' ' -f 2
}

falls_back() {
    set_off shm protect
    await_steps 5
    save_now
    await_steps 20
    save_now --stop
    expect_status 75 wait "$JOB"
    truncate -s -1 "$(newest_image_file 1)"
    finish shm resume
    expect_match 'checkpoint 2 is passed over' err
    expect_match 'resuming from checkpoint 1' err
}
test_case "a damaged checkpoint falls back to the one before" falls_back

# expect_refusal REGEX VERB [OPTION...]
expect_refusal() {
    local before
    before=$(fingerprint)
    expect_status 1 travel shm "${@:2}"
    expect_match "$1" err
    expect_equal "$before" "$(fingerprint)"
}

refuses_by_name() {
    cp "$BIN/traveller" program
    TRAVELLER=(./program 1000)
    set_off shm protect
    await_steps 5
    save_now
    await_steps 5
    (expect_status 1 travel shm resume && expect_match 'a job is still writing' err)
    lose_job

    expect_refusal 'holds a saved job. Go on with .reprise resume' protect
    RANKS=2 expect_refusal 'from a job of 3 ranks, but this one has 2' resume
    (TRAVELLER=(./program 2000) && expect_refusal 'command was ../program 1000.' protect --resume)
    chmod g+w log/reprise-saved/rank-1
    expect_refusal 'user could have written' resume
    chmod g-w log/reprise-saved/rank-1
    echo >>program
    expect_refusal '/program has changed' resume
    cp "$BIN/traveller" program
    mv shared elsewhere
    expect_status 1 travel shm resume
    expect_match 'someone else has removed or shortened .*/shared' err
    mv elsewhere shared
    echo 'not ours' >>shared
    expect_refusal 'someone else has changed .*/shared' resume

    finish shm resume --force
    expect_match 'not ours' log/reprise-undo/kept-*"$PWD/shared"
}
test_case "what cannot be resumed is refused by name, with nothing touched" refuses_by_name

checks_stdin_first() {
    seq -f %07.0f 99999 >input
    TRAVELLER=("$BIN/traveller" 1000 stdin)
    set_off shm protect <input
    await_steps 5
    save_now
    await_steps 5
    lose_job
    expect_refusal 'stdin ends before' resume </dev/null
    touch enough
    expect_status 0 travel shm resume <input
    expect_each_step_once
}
test_case "so is a stdin that ends too soon" checks_stdin_first

outlives_a_failed_save() {
    set_off shm protect
    await_steps 5
    save_now
    chmod a-w log/reprise-saved/rank-2
    [[ ! -w log/reprise-saved/rank-2 ]] || skip "root can write anywhere"
    expect_failure 'checkpoint 2 is not saved.*rank-2.*The job goes on' reprise save -d log --stop
    await_steps 10
    expect_nothing_printed_twice
    lose_job
    chmod u+w log/reprise-saved/rank-2
    finish shm resume
    expect_match 'resuming from checkpoint 1' err
}
test_case "a save fails, the job goes on, and the one before stands" outlives_a_failed_save

waits_for_a_command() {
    local script='import os, time
from mpi4py import MPI
os.system("touch running; sleep 0.5")
while not os.path.exists("enough"):
    time.sleep(0.01)
    MPI.COMM_WORLD.barrier()
print("done")'
    RANKS=1 TRAVELLER=(/usr/bin/python3 -c "$script")
    set_off shm protect
    wait_until test -e running
    save_now --stop
    expect_status 75 wait "$JOB"
    expect_no_match 'cannot hold' err
    touch enough
    expect_status 0 travel shm resume
    expect_equal 'done' "$(<out)"
    expect_status 0 travel shm resume
    expect_match 'has finished' err
}
test_case "a save waits for a command to end" waits_for_a_command

outlives_its_installation() {
    cp -a "$STAGE" earlier
    PATH=$PWD/earlier/bin:$PATH stop_after_steps shm protect
    rm -r earlier
    finish shm resume
}
test_case "a saved job needs nothing of the installation that saved it" outlives_its_installation

# entangled TRANSPORT KIND VERB [OPTION...]: runs test/mpi/entangled.c in the background.
entangled() {
    : >out
    launch_in_background "$1" 4 reprise "$3" -d log "${@:4}" "$BIN/entangled" "$2" 1 30 >>out 2>err
    JOB=$!
}

# stop_entangled KIND [OPTION...]: saves it while no rank calls MPI.
stop_entangled() {
    touch hold
    entangled shm "$1" protect "${@:2}"
    wait_until has_printed_more_than 39
    save_now --stop
    expect_status 75 wait "$JOB"
    rm hold
}

# finish_entangled KIND [OPTION...]
finish_entangled() {
    entangled shm "$1" resume "${@:2}"
    expect_status 0 wait "$JOB"
    expect_equal 4 "$(cat history-* | grep -c agrees)"
    expect_equal $((4 * 30)) "$(wc -l <shared)"
}

keeps_shared_memory() {
    export NO_SYSTEM_V=1
    stop_entangled memory --rollback rank
    finish_entangled memory
}
test_case "windows and mapped files are shared again, with what they held" keeps_shared_memory

leaves_no_shared_memory() {
    local job
    RANKS=2 TRAVELLER=(/usr/bin/python3 -c 'import tempfile, time
from mpi4py import MPI
window = MPI.Win.Allocate_shared(4096, comm=MPI.COMM_WORLD)
nameless = MPI.COMM_WORLD.rank or tempfile.TemporaryFile(dir=".")
MPI.COMM_WORLD.barrier()
open("running", "w").close()
time.sleep(600)')
    set_off shm protect
    wait_until test -e running
    save_now --stop
    expect_status 75 wait "$JOB"
    chmod a-w log
    [[ ! -w log ]] || skip "root can write anywhere"
    expect_status 1 travel shm resume
    chmod u+w log
    expect_match 'rank 0: cannot be resumed.* files without a name' err
    job=$(od -An -tx8 -j 8 -N 8 log/reprise-saved/index | sed 's/^ 0*//')
    expect_equal '' "$(find /dev/shm -name "reprise-$job-*")"
}
test_case "a resume that one rank refuses leaves nothing in /dev/shm" leaves_no_shared_memory

refuses_system_v() {
    stop_entangled memory
    entangled shm memory resume
    expect_status 1 wait "$JOB"
    expect_match 'cannot hold the id of a System V segment' err
}
test_case "a System V segment is refused by name" refuses_system_v

keeps_threads_in_mpi() {
    stop_entangled threads
    finish_entangled threads --kill-at 1:finalize
    expect_match 'all ranks roll back' err
}
test_case "a job whose threads use MPI together goes on" keeps_threads_in_mpi

# kill_at_step STEP RANK: while test/mpi/reread.c waits there.
kill_at_step() {
    wait_until test -e "at-$1"
    reprise kill -d log --rank "$2"
    wait_until has_recovered "$2" 1
}

# rolls_back_an_input STEP...: these end with the wait.
rolls_back_an_input() {
    make_restart_file
    RANKS=2 TRAVELLER=("$BIN/reread" init "$@")
    set_off shm protect --every 1h
    kill_at_step $(($# + 1)) 1
    touch "go-$(($# + 1))"
    expect_status 0 wait "$JOB"
    expect_match 'roll back' err
    expect_match 'restart has (changed|gone)' err
    expect_equal $'read old0\nread old1' "$(sort -u out)"
}
test_case "all ranks roll back if a large input has been overwritten" \
    rolls_back_an_input 1o 1r 0w 0W 0p
test_case "all ranks roll back if a large input has been removed" rolls_back_an_input 1o 1r 1c 1u 1p

reads_on_in_an_input() {
    make_restart_file
    RANKS=1 TRAVELLER=("$BIN/reread" init 0o 0r 0p 0r 0c)
    set_off shm protect --every 1h
    kill_at_step 4 0
    save_now --stop
    expect_status 75 wait "$JOB"
    touch go-4
    expect_status 0 travel shm resume
    expect_equal "$(printf 'read old%d\n' 0 1 2 3)" "$(<out)"
}
test_case "a large input is read on after a recovery, a save and a resume" reads_on_in_an_input

checks_open_files_first() {
    make_restart_file
    RANKS=1 TRAVELLER=("$BIN/reread" init 0o 0p 0p)
    set_off shm protect
    wait_until test -e at-3
    save_now
    touch go-3
    wait_until test -e at-4
    lose_job
    truncate -s 1M restart
    expect_status 1 travel shm resume
    expect_match '/restart is shorter than the program left it' err
    rm restart
    expect_status 1 travel shm resume
    expect_match '/restart is open in the program, and has gone. Put it back. ' err
    expect_status 1 travel shm resume --force
    expect_match '/restart is open in the program, and has gone' err
    [[ -e at-4 ]]
}
test_case "an open file that is short or gone is refused before any goes back" checks_open_files_first

refuses_a_replaced_input() {
    make_restart_file
    RANKS=1 TRAVELLER=("$BIN/reread" 0o init 0r 0p 0r)
    set_off shm protect --every 1h
    wait_until test -e at-4
    cp restart other && mv other restart
    reprise kill -d log --rank 0
    expect_status 1 wait "$JOB"
    expect_match 'cannot read on in .*/restart, which has changed' err
}
test_case "a rollback does not mix two versions of a large input" refuses_a_replaced_input
