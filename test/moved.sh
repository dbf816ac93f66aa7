#!/usr/bin/env bash
# A saved job meets other hosts, other clocks and disks that fail. The namespaces and mounts for that
# need root. `make chaos-saved` runs the last cases until jobs have been lost LOSSES times.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_saved.sh
. "$SOURCE/test/lib_saved.sh"

: "${LOSSES:=6}"

# The suite has mounts of its own, so none can outlive it.
if [[ ! -v HAS_OWN_MOUNTS ]] && unshare --mount true 2>/dev/null; then
    HAS_OWN_MOUNTS=1 exec unshare --mount --propagation private "$0"
fi

need_mounts() {
    [[ -v HAS_OWN_MOUNTS ]] || skip "this needs root, and the right to make namespaces"
}

changes_hosts() {
    make_hosts
    RANKS=4
    stop_after_steps shm protect
    stop_after_steps hosts resume --kill-at 3:0
    expect_match 'rank 3: died of signal' err
    finish shm resume
    expect_nothing_printed_twice
}
test_case "a job moves from one host to two, and back" changes_hosts

# with_clocks SECONDS COMMAND...: as on a host that was booted that much sooner.
with_clocks() {
    MPIRUN=$PWD/mpirun-$1
    printf '#!/bin/sh\nexec unshare --time --monotonic %s --boottime %s %s "$@"\n' "$1" "$1" \
        "$REAL_MPIRUN" >"$MPIRUN"
    chmod +x "$MPIRUN"
    "${@:2}"
}

changes_clocks() {
    unshare --time true 2>/dev/null || skip "this needs root, and time namespaces"
    REAL_MPIRUN=$MPIRUN
    with_clocks 5000000 stop_after_steps shm protect
    with_clocks 0 stop_after_steps shm resume
    with_clocks 9000000 finish shm resume
}
test_case "clocks and deadlines go on where they were, on any host" changes_clocks

fills_the_disk() {
    need_mounts
    mkdir -p log/reprise-saved
    mount -t tmpfs -o size=2m,mode=700 tmpfs log/reprise-saved
    set_off shm protect
    await_steps 5
    expect_failure 'not saved.*No space left on device.*The job goes on' reprise save -d log
    await_steps 5
    mount -o remount,size=1g log/reprise-saved
    save_now
    lose_job
    finish shm resume
    umount log/reprise-saved
}
test_case "a full disk fails the save, and the job goes on" fills_the_disk

# Enters a file system of the case's own. Nothing is written back in the background for a minute.
mount_disk() {
    mount -o loop,commit=60 "$DISK/image" "$DISK/mounted"
    cd "$DISK/mounted" || exit
    cat /proc/sys/kernel/random/uuid >"$DISK/boot"
}

make_disk() {
    need_mounts
    DISK=$PWD
    mkdir mounted
    truncate -s 2G image
    mkfs.ext4 -q -E lazy_itable_init=1,lazy_journal_init=1 image
    touch boot
    mount --bind boot /proc/sys/kernel/random/boot_id
    mount_disk 2>/dev/null || skip "this needs a loop device"
}

# As when the host loses power: what has not been synced is gone, and the next boot has another id.
lose_power() {
    local processes
    processes=$(freeze_job "$JOB")
    /usr/bin/python3 -c 'import fcntl, os, struct
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
fcntl.ioctl(os.open(".", os.O_RDONLY), EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))'
    xargs -r kill -KILL <<<"$processes" 2>/dev/null || true
    lose_job
    cd "$DISK" || exit
    wait_until umount mounted 2>/dev/null
    mount_disk
}

syncs_every_file_system() {
    local i
    make_disk
    cd "$DISK" || exit
    for i in {1..16}; do
        mkdir "small-$i" && mount -t tmpfs tmpfs "small-$i"
    done
    RANKS=1 TRAVELLER=(/usr/bin/python3 -c 'import time
from mpi4py import MPI
for place in ["small-%d" % i for i in range(1, 17)] + ["mounted"]:
    with open(place + "/result", "w") as file:
        file.write("whole")
time.sleep(600)')
    set_off shm protect
    wait_until test -s mounted/result
    save_now
    cd mounted || exit
    lose_power
    expect_equal whole "$(<result)"
    cd "$DISK" && wait_until umount mounted small-* /proc/sys/kernel/random/boot_id
}
test_case "a save syncs files on more than 16 file systems" syncs_every_file_system

# survives_random_losses HOW: each launch lives for a random time, which may end in its restore.
survives_random_losses() {
    local loss transports=(shm tcp) resumes=0 started took
    RANDOM=$CASE_SEED RANKS=2
    [[ $1 == lose_job ]] || make_disk
    started=${EPOCHREALTIME/./}
    set_off shm protect --resume --every 0.02 --save-every 0.05
    wait_until test -e log/reprise-saved/index
    took=$(((${EPOCHREALTIME/./} - started) / 1000))
    for ((loss = 0; loss < LOSSES / 2; loss++)); do
        kill -0 "$JOB" || fail "$(<err)"$'\n'"the job ended by itself, after $loss losses"
        expect_no_match 'check failed|passed over|not saved|cannot' err
        resumes=$((resumes + $(grep -c 'resuming from checkpoint' err || true)))
        "$1"
        set_off "${transports[RANDOM % 2]}" protect --resume --every 0.02 --save-every 0.05
        nap $((took < 900 ? took : 900))
    done
    "$1"
    finish shm protect --resume
    expect_match 'resuming from checkpoint' err
    echo "$((loss + 1)) $resumes" >>"$TALLY"
    [[ $1 == lose_job ]] || { cd "$DISK" && wait_until umount mounted /proc/sys/kernel/random/boot_id; }
}
TALLY=$(mktemp)
test_case "whole jobs are killed at random moments" survives_random_losses lose_job
test_case "hosts lose power at random moments" survives_random_losses lose_power
awk '{ lost += $1; resumed += $2 }
    END { if (NR) print "moved: " lost " jobs lost, " resumed " of them after a restore" }' "$TALLY"
rm "$TALLY"
