#!/usr/bin/env bash
# Snapshots hold the program's threads and the memory that ranks share, wherever a rank is, and the
# kernel's OOM killer finds the right process.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

export OMP_WAIT_POLICY=passive
KILLS_AT=0:5,1:20,0:snapshot,1:90,0:130,0:131,1:snapshot,1:200,0:270,1:271,0:350,1:420,0:finalize,1:exit

# survives PROGRAM SCENE: each rank is killed many times, also in a snapshot and after MPI_Finalize.
# The output is that of a run without failures, and restarts come from ever later snapshots.
survives() {
    local rank
    launch shm 2 reprise run "$@" 80 >expected
    protect shm 2 --strict --log-limit 1M --kill-at "$KILLS_AT" "$@" 80 \
        >out 2>err || fail "$(<err)"
    expect_equal 80 "$(wc -l <out)"
    diff expected out
    expect_equal '' "$(grep 'reprise: ' err | grep -v 'restarting from')"
    for rank in 0 1; do
        (($(failure_column "$rank" snapshot_event | sort -u | wc -l) >= 4))
    done
}

# openmp LIBRARY SCENE: LLVM's library has the entry points that GCC's code calls.
openmp() {
    local library
    library=$(PATH=$PATH:/sbin ldconfig -p | awk -v name="$1" '$1 == name { print $NF }')
    [[ -n $library ]] || skip "$1 is not installed"
    "$MPICC" -O2 -D_GNU_SOURCE -fopenmp -I"$SOURCE" -c "$SOURCE/test/mpi/threaded.c"
    "$MPICC" threaded.o "$library" -pthread -ldl -o threaded
    survives ./threaded "$2"
}
for library in libgomp.so.1 libomp.so.5; do
    test_case "${library%%.*} between parallel regions" openmp "$library" regions
    test_case "${library%%.*} inside a parallel region" openmp "$library" inside
done

blas() {
    LD_PRELOAD=libopenblas.so.0 "$(type -P true)" 2>loading
    [[ ! -s loading ]] || skip "OpenBLAS is not installed (Debian package libopenblas0-pthread)"
    survives "$BIN/threaded" blas
}
test_case "a threaded BLAS" blas

test_case "threads that hold and await each kind of lock" survives "$BIN/threaded" locks
MALLOC_ARENA_MAX=1 test_case "threads that sleep, poll, read, allocate and start threads" \
    survives "$BIN/threaded" chores
test_case "MPI on another thread than the main one" survives "$BIN/threaded" elsewhere

patient_thread() {
    launch shm 1 reprise run "$BIN/threaded" late 10 >expected
    protect shm 1 --strict --kill-at 0:10 "$BIN/threaded" late 10 >out
    diff expected out
    expect_equal 1 "$(failures_of 0)"
}
test_case "a blocked thread waits as long as the repeat computes" patient_thread

deaf_thread() {
    launch shm 2 reprise run "$BIN/threaded" deaf 80 >expected
    protect shm 2 --log-limit 1M --kill-at 1:200 "$BIN/threaded" deaf 80 >out 2>err
    diff expected out
    expect_equal 1 "$(grep -c 'takes no checkpoints .* one of its threads does not answer' err)"
    expect_equal 0 "$(failure_column 1 snapshot_event | uniq)"
}
test_case "a thread that does not stop is reported, and the job goes on" deaf_thread

# rolls_back TRANSPORT KIND WHY: test/mpi/entangled.c, with kills after several checkpoints. All
# ranks go back because of what WHY names, and never because of a difference. The run outlasts
# the wait of 0.4 s that follows a checkpoint which a rank has declined.
rolls_back() {
    local options=()
    [[ $2 != progress ]] || options=(--mca osc_pt2pt_progress_thread 1)
    launch "$1" 3 "${options[@]}" "${APART[@]}" reprise protect -d log --strict --every 0.01 \
        --kill-at 1:60,0:snapshot,2:250,1:400,0:finalize,2:exit "$BIN/entangled" "$2" 1 300 2>err ||
        fail "$(<err)"
    expect_last_history 3 300
    expect_match "all ranks roll back to checkpoint [1-9].*$3" err
}
test_case "several threads inside MPI" rolls_back shm threads '(several threads)'
test_case "the one-sided progress thread" rolls_back tcp progress '(progress thread|several threads)'
test_case "windows, segments and files that ranks map" rolls_back shm memory '(shared|System V|shmdt)'

shared_pointer() {
    local policy
    for policy in --strict --rollback=job; do
        rm -rf log shared records
        launch shm 3 "${APART[@]}" reprise protect -d log "$policy" --every 0.02 --max-restarts 999 \
            --kill-at 1:30,0:90,2:140 --kill-syscalls 53 "$BIN/entangled" pointer 1 20 2>err ||
            fail "$(<err)"
        expect_last_history 3 20
        expect_equal $((3 * 20 * 8)) "$(stat -c %s records)"
        expect_equal '' "$(find . -name '*pointer-*')"
        [[ $policy != --strict ]] || expect_no_match 'all ranks roll back' err
    done
    expect_match 'all ranks roll back' err
}
test_case "a shared file pointer, with one rank going back and with all" shared_pointer

has_checkpoints() {
    [[ -e log/rank-0/costs ]] && (($(wc -l <log/rank-0/costs) > $1))
}

# start_absent TRANSPORT SCENE OPTION...: returns once rank 1 of test/mpi/absent.c has left MPI.
start_absent() {
    exec 3>lock
    flock 3
    : >out
    protect_in_background "$1" 2 --strict "${@:3}" "$BIN/absent" "$2" >out 2>err 3>&-
    wait_until grep -q 'rank 0 has' out
    wait_until grep -q 'rank 1 has' out
}

finish_absent() {
    touch go
    flock -u 3
    wait $! || fail "$(<err)"
    expect_equal 4 "$(wc -l <out)"
    expect_equal '' "$(grep 'reprise: ' err | grep -v 'restarting from')"
}

# The rank takes part in checkpoints, and restarts from one, with no MPI call in all that time.
absent() {
    start_absent shm "$1" --every 0.02
    wait_until has_checkpoints 4
    kill_worker 1
    wait_until has_recovered 1 1
    (($(failure_column 1 checkpoint) >= 4))
    wait_until has_checkpoints $(($(failure_column 1 checkpoint) + 2))
    finish_absent
}
test_case "a checkpoint of a rank that computes" absent compute
test_case "a checkpoint of a rank that copies" absent copy
test_case "a checkpoint of a rank that allocates" absent allocate
test_case "a checkpoint of a rank that sleeps, and sees no EINTR" absent sleep
test_case "a checkpoint of a rank that waits for a file's lock" absent lock
test_case "a checkpoint of a rank that waits for a thread" absent join
test_case "a checkpoint of a rank that waits in stdio, while a thread flushes" absent stdio

serves_while_absent() {
    start_absent "$1" compute --every 0
    kill_worker 0
    wait_until has_recovered 0 1
    (($(failure_column 0 bytes_resent) >= 8 << 20))
    finish_absent
}
on_both "a rank that computes resends what a recovering peer needs" serves_while_absent

# test/saved.sh has the rest of this, which needs no hosts.
keeps_sharers_together() {
    local job=(-d log "$BIN/entangled" memory 1 30)
    make_hosts
    export NO_SYSTEM_V=1
    touch hold
    : >out
    launch_in_background hosts 4 -x NO_SYSTEM_V reprise protect "${job[@]}" >out 2>err
    wait_until grep -q 'rank 0 round 9' out
    on_host a reprise save -d log --stop
    wait $! || expect_equal 75 $?
    rm hold
    expect_failure 'ranks 0 and 1 had shared windows or mappings on one host' \
        launch hosts 4 --map-by node reprise resume "${job[@]}"
    launch shm 4 reprise resume "${job[@]}" >out
    expect_equal 4 "$(cat history-* | grep -c agrees)"
}
test_case "ranks that share memory resume only on one host" keeps_sharers_together

has_scores() {
    local pid usual
    usual=$(</proc/self/oom_score_adj)
    is_running 0 || return 1
    [[ $(cat "/proc/$(<log/rank-0/pid)/oom_score_adj") == 1000 ]] || return 1
    (($(case_processes 'reprise-keeper|reprise-dormant' | wc -l) >= 2)) || return 1
    for pid in $(case_processes 'reprise-keeper|reprise-dormant'); do
        [[ $(cat "/proc/$pid/oom_score_adj") == "$usual" ]] || return 1
    done
}

keeper_has_one_thread() {
    local pid
    for pid in $(case_processes 'reprise-keeper|reprise-dormant'); do
        [[ $(ps -o nlwp= -p "$pid") -le 1 ]] || return 1
    done
}

# The later snapshot is forked from a worker whose score has been raised.
scores() {
    protect_in_background shm 1 --every 0.2 "$BIN/threaded" locks 100000000 >/dev/null 2>err
    wait_until has_scores
    wait_until keeper_has_one_thread
    until kill_worker 0 && wait_until has_recovered 0 $((++kills)) &&
        (($(failure_column 0 snapshot_event | tail -n 1) > 0)); do
        sleep 0.2
    done
    wait_until has_scores
}
kills=0 test_case "the OOM killer is offered the worker alone" scores

# on_node_with MEMINFO...: runs two ranks of 64 MiB where /proc/meminfo has those lines.
on_node_with() {
    printf '%s kB\n' "$@" >meminfo
    local mounted=(unshare --map-root-user --mount sh -ec
        'mount --bind meminfo /proc/meminfo; exec "$@"' sh)
    "${mounted[@]}" true || skip "this user cannot mount"
    launcher shm 2
    "${mounted[@]}" "${LAUNCHER[@]}" reprise protect -d log --force --log-limit 1M \
        "$BIN/threaded" large 40 >out 2>err
}

shortage() {
    on_node_with 'MemTotal: 200000' 'MemAvailable: 190000'
    expect_equal 1 "$(grep -c 'may run out of memory.* is [0-9]* MiB short' err)"
    on_node_with 'MemTotal: 4000000' 'MemAvailable: 40000'
    expect_equal 1 "$(grep -c 'may run out of memory' err)"
    on_node_with 'MemTotal: 400000' 'MemAvailable: 190000'
    expect_no_match 'reprise: ' err
}
test_case "the user hears once of a node that cannot hold the snapshots" shortage

readings() {
    cat >clock.c <<'END'
#include <mpi.h>
int main(void)
{
    MPI_Init(0, 0);
    for (int i = 0; i < 3000000 && MPI_Wtime() < 1e12; i++)
        if (0 == i % 1000)
            MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
END
    "$MPICC" clock.c -o clock
    protect shm 1 --strict --log-limit 1M --kill-at 0:2500 ./clock 2>err
    (($(failure_column 0 snapshot_event) > 0 && $(du -sk log | cut -f 1) <= 1024))
}
test_case "clock readings alone bring on snapshots" readings
