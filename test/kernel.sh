#!/usr/bin/env bash
# The program's system calls: a recovery does each once, and a replay touches no file.
# Each libc is rewritten differently, so no case is left out.
export SHARE=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

# A rollback of all ranks would hide a recovery that has gone wrong.
export OMPI_MCA_vprotocol_pessimist_rollback=rank
readonly EVERY_CALL=(--kill-syscalls 1 --max-restarts 1000000)

# state [DIRECTORY]: all that a run leaves, apart from the log and the times.
state() {
    (
        cd "${1:-.}"
        find . -path ./log -prune -o ! -type d -printf '%p %y %m %n %l\n' -o -printf '%p %m\n' | sort
        find . -path ./log -prune -o -type f -exec md5sum {} + | sort
    )
}

# unchanged COMMAND...: it touches nothing here. Its output is left in ../out and ../err.
unchanged() {
    local before
    before=$(state && find . -printf '%p %T@\n')
    "$@" >../out 2>../err || fail "$(<../err)"
    expect_equal "$before" "$(state && find . -printf '%p %T@\n')"
}

replay() {
    launch shm "$1" reprise replay -d log "${@:2}"
}

alone() {
    timeout -k 5 "$TIME_LIMIT" reprise replay -d log --rank "$@"
}

every_site_is_found() {
    local library count
    "$BIN/rewritten" >found
    read -r library count <found
    expect_equal "$(objdump -d "$library" | grep -cE '\s(syscall|svc\s+#0x0)\s*$')" "$count"
}
test_case "every system call in libc is found" every_site_is_found

every_row_is_tested() {
    local name
    sed -n '/The contents of files/,/The machine/s/^ *\(NEW_\)\?ROW(\([a-z0-9_]*\).*/\2/p' \
        "$SOURCE/lib/kernel/syscalls.c" >names
    (($(wc -l <names) > 80))
    while read -r name; do
        expect_match "(SYS_|OLD\()$name\b|\b${name^^}\b" "$SOURCE/test/mpi/file_calls.c"
    done <names
}
test_case "the random file program has every call of the table" every_row_is_tested

# random_files SEED RANKS OPTION...
random_files() {
    local program=("$BIN/file_calls" "$1" "${STEPS:-12}") rank run
    mkdir clean killed
    (cd clean && launch shm "$2" reprise run "${program[@]}" >out)
    (cd killed && protect shm "$2" "${EVERY_CALL[@]}" "${@:3}" "${program[@]}" >out 2>../err) ||
        fail "$(grep -v 'restarting from' err)"
    for run in clean killed; do
        sort -o $run/unordered $run/unordered
    done
    diff <(state clean) <(state killed)
    for ((rank = 0; rank < $2; rank++)); do
        (($(cd killed && failures_of $rank) > 450)) || fail "rank $rank was killed too seldom"
    done
}
for ((seed = 1; seed <= ${SEEDS:-1}; seed++)); do
    test_case "random file program $seed, killed before, in and after every call" \
        random_files "$seed" $((2 + seed / 2 % 2)) --every "0.$((seed % 3))"
done

random_files_replay() {
    launch shm 3 reprise record -d log "$BIN/file_calls" 7 300 >../recorded
    unchanged replay 3 --strict "$BIN/file_calls" 7 300
    diff ../recorded ../out
    rm -r own-* baton-* unordered
    unchanged alone 0 --strict "$BIN/file_calls" 7 300
    diff ../recorded ../out
}
test_case "every call replays, with or without the files" random_files_replay

# repeats SCENE: a replay prints the same, and so does a restarted rank, or it would be stopped.
repeats() {
    launch shm 2 reprise record -d log "$BIN/world" "$1" >../recorded
    unchanged replay 2 --strict "$BIN/world" "$1"
    diff ../recorded ../out
    unchanged alone 0 --strict "$BIN/world" "$1"
    diff ../recorded ../out
    protect shm 2 --force --every 0.01 --kill-every 150 --kill-at 0:60,1:90 "$BIN/world" "$1" >../out
    expect_equal "$(wc -l <../recorded)" "$(wc -l <../out)"
    (($(failures_of 0) > 0 && $(failures_of 1) > 0))
}
test_case "seeds, CPU times and the cycle counter repeat" repeats seeds
test_case "addresses repeat" repeats addresses

mappings() {
    seq 3000 >input
    repeats memory
    diff ../recorded ../out
}
test_case "mapped files and shared anonymous memory repeat" mappings

random_device() {
    mpicxx -x c++ -o app - <<'END'
#include <cstdio>
#include <mpi.h>
#include <random>
int main() { unsigned early = std::random_device()(); MPI_Init(0, 0);
    printf("%u %u\n", early, std::random_device()()); return MPI_Finalize(); }
END
    launch_counted shm 1 reprise record -d log ./app >../recorded
    unchanged replay 1 ./app
    diff ../recorded ../out
}
test_case "std::random_device repeats" random_device

late_cycles() {
    mpicc -O2 -x c -shared -fPIC -o plugin.so - <<'END'
#ifdef __x86_64__
unsigned long cycles(void) { return __builtin_ia32_rdtsc(); }
#else
unsigned long cycles(void) { unsigned long n; __asm__ volatile("mrs %0, cntvct_el0" : "=r"(n)); return n; }
#endif
unsigned long seed;
__attribute__((constructor)) static void sow(void) { seed = cycles(); }
END
    cp plugin.so early.so
    mpicc -x c -o app - -ldl <<'END'
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
static void use(const char *path) { void *plugin = dlopen(path, RTLD_NOW);
    printf("%lu %lu\n", *(unsigned long *) dlsym(plugin, "seed"), ((unsigned long (*)(void)) dlsym(plugin, "cycles"))());
    dlclose(plugin); }
int main(void) { use("./early.so"); MPI_Init(0, 0); use("./plugin.so"); use("./plugin.so"); return MPI_Finalize(); }
END
    launch_counted shm 1 reprise record -d log ./app >../recorded
    unchanged replay 1 --strict ./app
    diff ../recorded ../out
}
test_case "the cycle counter repeats in a library that dlopen loads" late_cycles

# once SCENE OPTION...: one rank leaves and prints what it does without kills, and replays.
once() {
    mkdir clean killed
    (cd clean && launch shm 1 reprise record -d log "$BIN/world" "$1" >../expected)
    (cd killed && protect shm 1 "${@:2}" "$BIN/world" "$1" >../printed 2>../err) ||
        fail "$(grep -v 'restarting from' err)"
    expect_match 'died of signal' err
    diff expected printed
    diff <(state clean) <(state killed)
    cd clean
    unchanged replay 1 --strict "$BIN/world" "$1"
    diff ../expected ../out
}
test_case "commands and children run once" once commands "${EVERY_CALL[@]}" --every 0.05
test_case "so do fortified, formatted and asynchronous writes" once roundabout --kill-syscalls 2 --max-restarts 1000
test_case "signals and timers come once" once signals "${EVERY_CALL[@]}"
test_case "and once after a rollback" once signals --rollback job --kill-at 0:30,0:90
test_case "a rollback puts the locks on files back" once relocks --rollback job --every 1h --kill-at 0:30
test_case "threads' file calls take effect once" once threads --kill-syscalls 3 --max-restarts 1000

events_wait() {
    protect shm 3 "${EVERY_CALL[@]}" "$BIN/world" events >out
    expect_equal 'sum 180' "$(tail -n 1 out)"
    (($(failures_of 0) >= 48))
}
test_case "no new event comes before the system calls that are left to repeat" events_wait

locks_are_kept() {
    protect_in_background shm 1 --kill-syscalls 5 --max-restarts 1000 "$BIN/world" locks 2>err
    until [[ -e progress ]]; do sleep 0.01; done
    python3 - <<'END'
import fcntl, os
locked = open("locked", "w")
while os.path.getsize("progress") < len("step\n") * 20:
    try:
        fcntl.lockf(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
        raise SystemExit("another process got the lock")
    except BlockingIOError:
        os.sched_yield()
END
    touch release
    wait $!
    (($(failures_of 0) > 20))
}
test_case "a lock from before MPI_Init is held through kills" locks_are_kept

standard_input() {
    seq 3000000 >../numbers
    launch shm 1 sh -c "cat ../numbers | reprise record -d log $BIN/world input" >../recorded
    unchanged alone 0 "$BIN/world" input
    diff ../recorded ../out
    launch shm 1 sh -c "cat ../numbers | reprise protect -d log --force --log-limit 4M \
        --kill-syscalls 101 $BIN/world input" >../out
    diff ../recorded ../out
    (($(failures_of 0) > 3 && $(du -sm log | cut -f 1) <= 8))
}
test_case "stdin is logged, and trimmed with the rest" standard_input

large_input() {
    truncate -s 400M large
    printf x | dd of=large bs=1 seek=$((300 << 20 | 5)) conv=notrunc status=none
    touch -d yesterday large
    launch shm 1 reprise record -d log "$BIN/world" large >../recorded
    (($(du -sk log | cut -f 1) < 200))
    alone 0 "$BIN/world" large | diff ../recorded -
    protect shm 1 -d safe --every 0.05 --kill-at 0:20,0:50 "$BIN/world" large | diff ../recorded -
    touch -r large time
    printf y | dd of=large bs=1 seek=100 conv=notrunc status=none
    touch -r time large
    expect_failure 'work/large has changed' alone 0 "$BIN/world" large
    rm large
    expect_failure 'work/large has gone' alone 0 "$BIN/world" large
}
test_case "a large input is not copied, and is named if it changes" large_input

has_failed() {
    (($(failures_of 0) == $1))
}

# Without CAP_FOWNER root is like any user who may write to the file, but not set its time.
input_of_another_user() {
    local failures job
    ((EUID == 0)) || skip "only root can give a file away"
    setpriv --bounding-set -fowner true || skip "root cannot drop a capability here"
    printf old0 >restart
    truncate -s 64M restart
    touch -d yesterday restart
    chown nobody restart
    launch_in_background shm 1 setpriv --bounding-set -fowner reprise protect -d log --rollback job \
        --every 1h "$BIN/reread" 0o init 0r 0c 0w 0W 0p >out
    job=$!
    for failures in 1 2; do
        wait_until test -e at-7
        rm at-7
        reprise kill -d log --rank 0
        wait_until has_failed "$failures"
    done
    touch go-7
    wait "$job"
    expect_equal old0 "$(grep -Eo 'old0|over' out | sort -u)"
    expect_equal '' "$(find log -name 'set-aside-*')"
}
test_case "a large input that another user owns goes back, twice" input_of_another_user

# unlogged KIND PHRASE
unlogged() {
    launch shm 1 reprise record -d log "$BIN/world" unlogged "$1"
    unchanged replay 1 "$BIN/world" unlogged "$1"
    expect_match "could not log $2" ../err
    protect shm 1 --force --kill-at 0:10 "$BIN/world" unlogged "$1"
    expect_equal 1 "$(failures_of 0)"
    expect_failure "the log lacks $2" \
        protect shm 1 --force --rollback rank --kill-at 0:55 "$BIN/world" unlogged "$1"
}
test_case "a socket stops only a recovery across it" unlogged socket 'bind on a socket'
test_case "so does a writable shared mapping" unlogged mapping 'a shared mapping'
test_case "so does a call that is not in the table" unlogged openat2 openat2

record_results() {
    echo 12345678 >input
    echo earlier >history
    touch old
    launch shm 2 "$@" "$BIN/world" results >../recorded
}

more_printing() {
    record_results reprise record -d log
    unchanged replay 2 "$BIN/world" results debug
    diff ../recorded ../out
    rm input
    unchanged alone 0 gdb -q -batch -ex run --args "$BIN/world" results debug
    expect_match '^debug 19' ../err
    expect_match 'exited normally' ../out
    unchanged alone 0 valgrind -q --num-callers=2 "$BIN/world" results debug
    expect_no_match 'at 0x.*(libreprise_preload|\?\?\?$)' ../err
    diff ../recorded ../out
}
test_case "a build that prints more replays, under gdb and valgrind too" more_printing

outputs() {
    record_results reprise record -d log
    unchanged replay 2 --outputs ../outputs "$BIN/world" results
    expect_equal 'history older results' "$(cd ../outputs && echo *)"
    diff history ../outputs/history
    diff -r results ../outputs/results
    expect_failure 'outputs is not empty' alone 0 --outputs ../outputs "$BIN/world" results
}
test_case "--outputs gets the files" outputs

by_mca_alone() {
    local options=(--mca pml 'custom,v' --mca vprotocol pessimist --mca vprotocol_pessimist_dir log)
    eval "$(reprise env)"
    record_results "${options[@]}"
    rm input
    unchanged launch shm 2 "${options[@]}" --mca vprotocol_pessimist_mode replay "$BIN/world" results debug
    diff ../recorded ../out
    unchanged alone 0 "$BIN/world" results
    diff ../recorded ../out
    mkdir killed
    cd killed
    record_results "${options[@]}" --mca vprotocol_pessimist_mode protect \
        --mca vprotocol_pessimist_kill_syscalls 23
    diff history ../history
    (($(failures_of 0) > 10))
}
test_case "logging by --mca alone covers files too" by_mca_alone

# pitfall SCENE [OPTION...]: it records and replays.
pitfall() {
    launch shm 1 reprise record -d log "$BIN/pitfalls" "$1"
    unchanged replay 1 "${@:2}" "$BIN/pitfalls" "$1" late
}
test_case "threads that read in another order get their own files" pitfall order --strict
test_case "two threads open a FIFO" pitfall fifo
test_case "a handler does not run inside a flush" pitfall handler --strict

links_and_copies() {
    touch real
    pitfall links --outputs ../outputs
    expect_equal 'text text' "$(<../outputs/real) $(<../outputs/copy)"
}
test_case "--outputs follows no link to a real file, and gets copies whole" links_and_copies

changed_links() {
    mkdir store
    ln -s store old
    launch shm 1 reprise record -d log "$BIN/pitfalls" relinked
    cp -a . ../expected
    ln -sf /dev/null plain
    unchanged replay 1 --outputs ../outputs "$BIN/pitfalls" relinked
    diff -r --no-dereference -x log -x old -x .reprise-replay ../expected ../outputs
}
test_case "--outputs follows the links that the recorded run had, and not today's" changed_links

repointed_links() {
    mkdir -p res/step{1,2}
    ln -s step1 res/current
    ln -s step1 res/work
    ln -s res/step1 current
    launch shm 1 reprise record -d log "$BIN/pitfalls" repointed
    unchanged replay 1 --outputs ../outputs "$BIN/pitfalls" repointed
    diff -r --no-dereference -x log -x .reprise-replay . ../outputs
}
test_case "--outputs keeps what was written through a link that is then replaced" repointed_links

# vanishing_links COMMAND...: it logs the scene, which is then replayed in another directory.
vanishing_links() {
    mkdir -p job/{res,store}
    cd job
    printf old | tee store/{appended,cut,read} >/dev/null
    ln -s store/new removed
    ln -s ../store/other res/replaced
    ln -s "$PWD/store/appended" chain
    ln -s chain second
    ln -s store/{cut,read} .
    for name in opened entered self; do
        ln -s store $name
    done
    "$@" "$BIN/pitfalls" vanishing
    expect_equal 123old4o567 "$(cat store/{new,other} res/replaced store/{appended,cut,by-fd} self store/by-cwd)"
    cp -a . ../expected
    mv ../job ../elsewhere
    cd ../elsewhere
    chmod 600 store/read
    ln -s /dev/null removed
    ln -s res entered
    unchanged replay 1 --strict --outputs ../outputs "$BIN/pitfalls" vanishing
    diff -r --no-dereference -x log -x .reprise-replay ../expected ../outputs
    expect_equal 604 "$(stat -c %a ../outputs/store/read)"
}
test_case "--outputs keeps what was written through links that have gone" \
    vanishing_links launch shm 1 reprise record -d log

killed_at_every_call() {
    protect shm 1 "${EVERY_CALL[@]}" --every 1h "$@" 2>../err || fail "$(grep -v 'restarting from' ../err)"
    (($(failures_of 0) > 60))
}
test_case "--outputs does so after a kill at every call" vanishing_links killed_at_every_call

freed_names() {
    mkdir real
    echo kept >real/kept
    pitfall freed --outputs ../outputs
    cd ../outputs
    expect_equal '123 first' "$(cat res/last.earlier-1/f directory/kept file) $(readlink res/last)"
}
test_case "--outputs makes way where a command had removed a link or moved a directory" freed_names

renamed_after_checkpoint() {
    launch_in_background shm 1 reprise record -d log --keep 1 "$BIN/pitfalls" lost
    wait_until test -s result
    reprise save -d log
    touch go
    wait $!
    unchanged replay 1 --checkpoint 1 --outputs ../outputs "$BIN/pitfalls" lost
    expect_equal '12 result.1' "$(<../outputs/result.1) $(readlink ../outputs/result)"
}
test_case "--outputs follows a file that was open at the checkpoint to its next name" renamed_after_checkpoint

indirect_names() {
    local outside
    mkdir ../outside
    outside=$(realpath ../outside)
    touch real read
    ln -s "$PWD/real" alias
    launch shm 1 reprise record -d log "$BIN/pitfalls" indirect
    rm hard ../outside/*
    chmod 600 read
    unchanged replay 1 --outputs ../outputs "$BIN/pitfalls" indirect
    expect_equal '' "$(ls ../outside)"
    cd ../outputs
    expect_equal '112345 604' "$(cat real hard by-cwd by-fd ./*.absolute/"${outside#/*/}"/{before,after}) $(stat -c %a read)"
}
test_case "--outputs reaches no real file through a descriptor, /proc or a link named like /tmp" indirect_names

listing() {
    mkdir many
    seq -f 'many/a-name-that-takes-room-%.0f' 3000 | xargs touch
    launch shm 1 reprise record -d log "$BIN/pitfalls" listing >/dev/null
    ls -f many >../names
    unchanged replay 1 "$BIN/pitfalls" listing late
    diff ../names ../out
    # What is left then has other offsets, as in a copy on another disk.
    rm -r many
    mkdir many
    grep name ../names | sed '1,10d; s|^|many/|' | tac | xargs touch
    unchanged replay 1 "$BIN/pitfalls" listing late
    diff <(sort ../names) <(sort ../out)
}
test_case "a replay that leaves its log in a directory lists each name once" listing

shared_offsets() {
    pitfall offsets --outputs ../outputs
    expect_equal 'abcdefg abcdefg' "$(<shared) $(<../outputs/shared)"
}
test_case "--outputs follows the offset and flags that copies of a descriptor share" shared_offsets

# rolls_back SCENE FILE TEXT
rolls_back() {
    echo old >ledger
    protect shm 1 --rollback job --every 1h --kill-at 0:10 "$BIN/pitfalls" "$1"
    expect_equal "1 $3" "$(failures_of 0) $(<"$2")"
}
test_case "a rollback puts back a file whose O_APPEND was cleared through a copy" rolls_back ledger ledger new
test_case "a rollback accepts a file that was written after its renaming" rolls_back renamed final abcd

# linked MOMENT FINAL EVERY
linked() {
    mkdir other
    printf 1234 >draft
    MOMENT=$1 FINAL=$2 protect shm 1 --rollback job --every "$3" "$BIN/pitfalls" linked
    expect_equal '1 2345ab' "$(failures_of 0) $(<"$2")"
    [[ ! -e draft ]]
}
test_case "a rollback accepts a file that was written after link and unlink" linked never final 1h
test_case "a rollback to between link and unlink gives both names one file" linked linked final 0.5
test_case "a rollback to after link and unlink finds the file's other name" linked unlinked other/final 0.5

linked_and_saved() {
    local status=0
    printf 1234 >draft
    export MOMENT=unlinked FINAL=final
    protect shm 1 --rollback job --every 1h --stop-after 0.5 "$BIN/pitfalls" linked || status=$?
    expect_equal 75 "$status"
    protect shm 1 --rollback job --every 0.5 --resume "$BIN/pitfalls" linked
    expect_equal 2345ab "$(<final)"
}
test_case "so does a job that is saved then" linked_and_saved

link_backup() {
    mkdir ../backup
    printf 0 >run.log
    printf older >run.log.1
    cp -al run.log* ../backup
}

rotated() {
    link_backup
    protect shm 1 --rollback job --every 1h "$BIN/pitfalls" rotated
    expect_equal '1 new 0abc older' "$(failures_of 0) $(<run.log) $(<run.log.1) $(<run.log.2)"
    [[ run.log.1 -ef ../backup/run.log && run.log.2 -ef ../backup/run.log.1 ]]
    expect_equal '2 2' "$(stat -c %h ../backup/* | xargs)"
}
test_case "a rollback takes back the renaming of an open file that has a link elsewhere" rotated

rotated_and_removed() {
    link_backup
    expect_failure 'the unlinking of an open file' \
        protect shm 1 --rollback job --every 1h "$BIN/pitfalls" rotated late
}
test_case "and stops if the file is then left with only that link" rotated_and_removed

# survives SCENE OPTION...
survives() {
    protect shm 1 --force "${@:2}" "$BIN/pitfalls" "$1"
    expect_equal 1 "$(failures_of 0)"
}
test_case "a read of no bytes does not wait for a pipe" survives nothing --kill-at 0:10
test_case "shared anonymous memory goes back whatever its protection" survives guarded --every 0.05 --rollback job
test_case "no checkpoint falls inside raise" survives raised --every 0.2 --rollback job

test_case "timers outlast MPI_Init and a rollback" survives timers --every 0.05 --rollback auto
test_case "timers that share a pending signal each send it once after a rollback" \
    survives pending --every 0.05 --rollback auto
test_case "and so do those timers with no failure" protect shm 1 --every 0.05 "$BIN/pitfalls" pending late
test_case "a running timer stops a lone recovery" \
    expect_failure 'the log lacks a POSIX timer' protect shm 1 --every 0.05 "$BIN/pitfalls" timers

# resumes SCENE: its image lacks nothing.
resumes() {
    local status=0
    protect shm 1 --rollback auto --every 0.05 --stop-after 0.3 "$BIN/pitfalls" "$1" late 2>err || status=$?
    expect_equal 75 "$status"
    expect_no_match 'cannot hold' err
    touch go
    protect shm 1 --rollback auto --resume "$BIN/pitfalls" "$1" late
}
test_case "timers outlast a resume" resumes timers
test_case "a child that has ended spoils no image, and keeps its status" resumes ended
test_case "getpid's value reaches the rank, and no keeper's memory" protect shm 2 "$BIN/pitfalls" pids
test_case "a short writev to a pipe is one write" protect shm 1 "$BIN/pitfalls" pieces
test_case "snapshots cut no blocked transfer short" protect shm 1 --every 0.05 "$BIN/pitfalls" blocked

similar_names() {
    local name libraries=()
    for name in ucl psmile eventlog open-trace; do
        echo "int mkdir(const char *, int); int make_${name//-/_}(void) { return mkdir(\"$name\", 0700) != 0; }" |
            mpicc -x c -shared -fPIC -o "lib$name.so" -
        libraries+=("$PWD/lib$name.so")
    done
    mpicc -o app -x c - -x none "${libraries[@]}" <<'END'
#include <mpi.h>
int make_ucl(void), make_psmile(void), make_eventlog(void), make_open_trace(void);
int main(void) { MPI_Init(0, 0);
    return make_ucl() + make_psmile() + make_eventlog() + make_open_trace() + MPI_Finalize(); }
END
    launch_counted shm 1 reprise record -d log ./app
    unchanged replay 1 --strict ./app
}
test_case "a library whose name begins like one of the runtime's is the program's" similar_names

full_pipe() {
    pitfall full --strict
    survives full --kill-at 0:10
}
test_case "sendfile and splice lose nothing at a full pipe" full_pipe

orphan() {
    pitfall child
    survives child --kill-at 0:20
}
test_case "SIGCHLD interrupts no later sleep, and comes after a kill" orphan

cut_appends() {
    protect shm 1 "${EVERY_CALL[@]}" "$BIN/pitfalls" appends 2>err || fail "$(grep -v 'restarting from' err)"
    (($(failures_of 0) > 90))
}
test_case "an append that a kill has cut in two is finished" cut_appends

changed_mapping() {
    pitfall mapped
    expect_match 'could not log the changes to a file while it was mapped' ../err
}
test_case "a mapped file keeps its bytes, and a change to it is reported" changed_mapping

restart_file() {
    echo old >restart
    truncate -s 64M restart
    pitfall restart --strict
    expect_no_match . ../err
}
test_case "a large input that the program overwrites still replays" restart_file

python_files() {
    cat >app.py <<'END'
import importlib, os, subprocess, sys
from mpi4py import MPI
for value in 1, 22:
    with open("made.py", "w") as file:
        file.write(f"value = {value}")
    importlib.invalidate_caches()
    print(importlib.reload(importlib.import_module("made")).value)
subprocess.run([sys.executable, "-c", "import os; assert 768 > max(map(int, os.listdir('/proc/self/fd')))"], check=True)
END
    launch_counted shm 1 reprise record -d log /usr/bin/python3 app.py >../recorded
    echo 'print("more")' >>app.py
    unchanged replay 1 /usr/bin/python3 app.py
    expect_equal '1 22 more' "$(xargs <../out)"
}
test_case "Python reads its script afresh, and a module that it wrote from the log" python_files

few_descriptors() {
    (ulimit -n 128 && protect tcp 3 --every 0.01 --kill-at 1:100 "$BIN/world" seeds >out)
    expect_equal 1 "$(failures_of 1)"
}
test_case "a rank recovers under a low limit on open files" few_descriptors

damage() {
    record_results reprise record -d log
    (($(reprise inspect --json log | jq '.ranks[1].system_calls') > 100))
    printf x | dd of=log/rank-1/kernel/0000000000000000 bs=1 seek=500 conv=notrunc status=none
    expect_failure 'rank-1/kernel/0* fails its checksum' reprise inspect log
    expect_failure 'rank-1/kernel/0* fails its checksum' alone 1 "$BIN/world" results
}
test_case "a damaged stream is found by inspect and by a replay" damage

no_mpi() {
    launch shm 1 reprise protect -d log true 2>err
    expect_match 'true has ended without calling MPI_Init' err
    launch shm 1 reprise record -d log bash -c "$BIN/world threads; true" 2>err
    expect_no_match . err
}
test_case "a program that never calls MPI_Init is reported, and a script that runs one is not" no_mpi
