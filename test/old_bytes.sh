#!/usr/bin/env bash
# Bytes that the job finds in its files: a replay's outputs begin with the right ones, and a rollback
# loses none that are someone else's.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

# record RANKS STEP...: it leaves a copy of the files in ../left.
record() {
    RANKS=$1 STEPS=("${@:2}")
    launch shm "$RANKS" reprise record -d ../log "$BIN/editor" "${STEPS[@]}"
    cp -a . ../left
}

replay() {
    rm -rf ../outputs
    launch shm "$RANKS" reprise replay -d ../log --strict --outputs ../outputs "$@" \
        "$BIN/editor" "${STEPS[@]}" 2>../err || fail "$(<../err)"
}

replays_as_left() {
    replay "$@"
    expect_no_match 'reprise: ' ../err
    diff -r -x .reprise-replay -x go ../left ../outputs
}

# expect_unverified FILE
expect_unverified() {
    expect_match "cannot tell what $PWD/.* held .* the ending .reprise-unverified" ../err
    [[ ! -e ../outputs/$1 && -e ../outputs/$1.reprise-unverified ]]
}

# edit FILE TEXT: overwrites its start, for longer after the job's last change than times may be off.
edit() {
    sleep 0.1
    printf %s "$2" 1<>"$1"
}

# make_files SIZE NAME...
make_files() {
    local name
    mkdir job
    cd job
    for name in "${@:2}"; do
        echo "the old $name" >"$name"
        truncate -s "$1" "$name"
    done
}

readonly CHANGES=(0:append:history:more 0:update:state:new 0:rename:restart:older
    0:create:restart:new 0:cut:long:9 0:hide:secret)

# kept_in_log SIZE
kept_in_log() {
    local name
    make_files "$1" history state restart long secret
    record 1 "${CHANGES[@]}" 0:update:older:x 0:update:secret:x
    for name in *; do
        edit "$name" "someone else's"
    done
    replays_as_left
    rm ./*
    replays_as_left
    expect_equal 600 "$(stat -c %a ../outputs/secret)"
}
test_case "outputs begin with a small file's old bytes, whatever it holds today" kept_in_log 100
test_case "so do those of a larger one" kept_in_log 1M

huge_files() {
    make_files 65M history state restart long secret
    record 1 "${CHANGES[@]}"
    (($(du -sk ../log | cut -f 1) < 1000))
    replays_as_left
    edit history edited
    edit older edited
    replay
    expect_unverified history
    expect_unverified older
    cmp state ../outputs/state
    cmp restart ../outputs/restart
}
test_case "a huge file is not copied, and its output is marked once it has changed" huge_files

put_back() {
    make_files 65M history scratch
    cp -p history ../backup
    record 1 0:append:history:more 0:update:scratch:a 0:create:scratch:b
    edit scratch edited
    mv ../backup history
    replay
    diff -r -x .reprise-replay ../left ../outputs
}
test_case "it is whole if it is put back, or if the program goes on to empty it" put_back

kept_once() {
    local steps=() i
    make_files 200K history
    for ((i = 0; i < 50; i++)); do
        steps+=(0:append:history:more 0:close)
    done
    record 1 "${steps[@]}"
    (($(du -sk ../log | cut -f 1) < 1000))
    edit history edited
    replays_as_left
}
test_case "a file that is opened again and again is kept once" kept_once

# In the replay, rank 1 comes to the file first.
overtaken() {
    make_files 4 history
    record 2 0:pause 0:append:history:a 0:create:done 1:await:done 1:append:history:a
    replays_as_left
}
test_case "an append is not doubled by a rank that has found it in the file" overtaken

# record_with_save KEEP FILE STEP...: as `record` on one rank, with a checkpoint once FILE holds a 1.
record_with_save() {
    RANKS=1 STEPS=("${@:3}")
    launch_in_background shm 1 reprise record -d ../log --keep "$1" "$BIN/editor" "${STEPS[@]}"
    wait_until grep -q 1 "$2"
    reprise save -d ../log
    touch go
    wait $!
    cp -a . ../left
}

from_checkpoint() {
    make_files 4 open closed
    head -c 1M /dev/zero >large
    record_with_save 1 open 0:append:closed:1 0:close 0:append:large:1 0:update:open:1 0:await:go 0:put:2 0:append:closed:2
    edit closed edited
    edit open edited
    replays_as_left --checkpoint 1
    edit large edited
    replay --checkpoint 1
    expect_unverified large
}
test_case "the same holds from a checkpoint" from_checkpoint

appended_across() {
    make_files 4 history
    record_with_save 2 history 0:append:history:1 0:await:go 0:put:2
    replays_as_left --checkpoint 1
}
test_case "a file that is open for appending there keeps its earlier appends" appended_across

from_own_checkpoint() {
    make_files 4 history
    record 1 0:create:early:1 0:restore 0:put:2 0:append:history:1 0:checkpoint 0:append:history:2
    edit history edited
    replay --checkpoint 1
    cmp ../left/history ../outputs/history
    expect_match "$PWD/early lacks" ../err
    [[ ! -e ../outputs/early ]]
}
test_case "and from one of the program's own" from_own_checkpoint

opened_in_skipped_part() {
    mpicc -x c -I"$SOURCE" -D_GNU_SOURCE -o app - "$SOURCE/lib/api/library.c" -ldl <<'END'
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>
#include "include/reprise.h"
int main(void) { int step = 0; MPI_Init(0, 0); reprise_protect(0, &step, sizeof step); reprise_restore();
    int fd = open("history", O_WRONLY | O_APPEND);
    while (step < 3) { write(fd, "x", 1); step++; reprise_checkpoint(); }
    return MPI_Finalize(); }
END
    make_files 4 history
    launch shm 1 reprise record -d ../log ../app
    launch shm 1 reprise replay -d ../log --checkpoint 2 --outputs ../outputs ../app 2>../err
    expect_unverified history
}
test_case "a file that was opened in the part that is skipped is marked" opened_in_skipped_part

# protected SIZE
protected() {
    make_files "$1" history state restart long secret
    RANKS=1 STEPS=("${CHANGES[@]}")
    protect shm 1 -d ../log --rollback rank --every 1h --kill-syscalls 1 --max-restarts 1000 \
        "$BIN/editor" "${STEPS[@]}" 2>../err || fail "$(<../err)"
    (($(cd .. && failures_of 0) > 10))
    cp -a . ../left
    rm ./*
    replays_as_left
}
test_case "and for a rank that was killed at every call" protected 100
test_case "even if the old bytes take several records" protected 100K

swapped_with_empty() {
    make_files 4 full
    touch empty
    record 1 0:swap:empty:full
    replay
    expect_unverified empty
}
test_case "a file that was swapped does not pass for empty" swapped_with_empty

swapped_and_killed() {
    make_files 20 one other
    RANKS=1 STEPS=(0:swap:one:other)
    protect shm 1 -d ../log --rollback rank --every 1h --kill-syscalls 1 --max-restarts 1000 \
        "$BIN/editor" "${STEPS[@]}" 2>../err || fail "$(<../err)"
    replay
    cmp other ../outputs/other
}
test_case "nor for the other one, after a kill" swapped_and_killed

mapped() {
    make_files 1M counter
    record 1 0:count:counter 0:create:done
    launch shm 1 reprise replay -d ../log --outputs ../outputs "$BIN/editor" "${STEPS[@]}"
    cmp counter ../outputs/counter
}
test_case "a larger file is copied before the job maps it for writing" mapped

# early_change MODE COMMAND...: the program locks and changes a larger file before MPI_Init.
early_change() {
    mpicc -x c -D_GNU_SOURCE -o app - <<'END'
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>
int main(void) { int fd = open("state", O_WRONLY); struct flock all = {.l_type = F_WRLCK};
    if (fcntl(fd, F_SETLK, &all) || 3 != write(fd, "new", 3)) return 1;
    if (fcntl(fd, F_OFD_GETLK, &all) || F_UNLCK == all.l_type) return 2;
    MPI_Init(0, 0); return MPI_Finalize(); }
END
    make_files 1M state
    chmod "$1" state
    launch shm 1 "${@:2}" reprise record -d ../log ../app
    chmod 600 state
    launch shm 1 reprise replay -d ../log --strict --outputs ../outputs ../app
    chmod 600 ../outputs/state*
    cmp state ../outputs/state*
}
test_case "the copy of a file leaves the program its lock" early_change 600

unreadable() {
    local plain=()
    ((EUID != 0)) || plain=(setpriv --bounding-set '-dac_override,-dac_read_search')
    "${plain[@]}" true || skip "root cannot drop a capability here"
    early_change 200 "${plain[@]}"
}
test_case "a file that cannot be read is not copied" unreadable

# edited_between STEP...: someone edits the file, the job takes those steps, and all roll back.
edited_between() {
    printf 'old text' >data
    protect_in_background shm 2 --rollback job --every 1h "$BIN/editor" \
        0:update:data:1 '*:await:go' "$@" '*:meet' 0:die 2>err
    wait_until grep -q 1 data
    edit data mine
    sleep 0.1
    touch go
    wait $! || fail "$(<err)"
    expect_match 'may not all be the job' err
    expect_match '^m.ne' log/reprise-undo/kept-*"$PWD"/*
}
test_case "an edit that the job follows with a write is kept for good" edited_between 0:put:2
test_case "so it is if another rank writes" edited_between 1:append:data:2
test_case "or if the job renames the file" edited_between 0:rename:data:moved

nothing_kept() {
    printf 'old text' >data
    protect shm 3 --rollback job --every 1h "$BIN/editor" '*:bursts:data' '*:bursts:new' '*:meet' \
        1:rename:new:moved 1:hide:moved '*:meet' '*:bursts:moved' '*:meet' 0:die 2>err
    expect_match 'set aside in .*/set-aside-' err
    [[ ! -e log/reprise-undo ]]
}
test_case "ranks that write one file by turns leave nothing kept" nothing_kept
