# shellcheck shell=bash
# What every suite shares. A suite is a bash script, test/NAME.sh, that sources this file and calls
# test_case. From the build directory it also runs by itself: ONLY=REGEX ../test/NAME.sh
#
# The staged `reprise` is first on PATH. $BIN holds the test programs, $STAGE is the staged prefix
# and $COMPONENTS its plugins, $SOURCE and $BUILD are the two trees, $OMPI_SERIES is such as 4.1.
set -u -o pipefail

# shellcheck source=test/config.sh.in
. "${REPRISE_BUILD:-$PWD}/test/config.sh" || exit 1
# shellcheck source=test/lib_network.sh
. "$SOURCE/test/lib_network.sh"
# A suite that needs the machine's network sets DOWNLOADS first.
[[ -v DOWNLOADS ]] || leave_network "$@"
# shellcheck source=test/lib_hosts.sh
. "$SOURCE/test/lib_hosts.sh"
# shellcheck source=test/lib_docs.sh
. "$SOURCE/test/lib_docs.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

readonly SKIPPED=77
SUITE=$(basename "$0" .sh)
# Seconds that one job may take. Set it for one call with TIME_LIMIT=300 launch ...
: "${TIME_LIMIT:=120}"
# One case in SHARE runs, and SEED decides which.
: "${SHARE:=1}" "${SEED:=1}"

# test_case NAME COMMAND...: runs the command under `set -e`, in an empty directory of its own.
# Its output is shown, and the directory kept, only if it fails. CASE_SEED is a number of its own.
test_case() {
    local name="$SUITE: $1" scratch status started=$SECONDS hash
    shift
    [[ $name =~ ${ONLY:-} ]] || return 0
    hash=$(sha256sum <<<"$SEED $name")
    ((16#${hash:0:8} % SHARE == 0)) || return 0
    # shellcheck disable=SC2034  # for the command
    local CASE_SEED=$((16#${hash:8:8}))
    scratch=$(mktemp -d "${TMPDIR:-/tmp}/reprise-test.XXXXXX")
    mkdir "$scratch"/{work,tmp}
    (
        set -eE
        trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR
        trap 'stop_background_jobs; remove_hosts' EXIT
        # An Open MPI that is ending removes the directory in which another may be starting.
        export TMPDIR=$scratch/tmp
        cd "$scratch/work"
        "$@"
    ) >"$scratch/output" 2>&1 </dev/null
    status=$?

    case $status in
    0) echo "PASS $name ($((SECONDS - started)) s)" ;;
    "$SKIPPED") echo "SKIP $name: $(tail -n 1 "$scratch/output")" ;;
    *)
        echo "FAIL $name (its files are in $scratch)"
        tail -n 60 "$scratch/output" | sed 's/^/    /'
        kill_leftovers "$scratch/work"
        return 0
        ;;
    esac
    # A daemon of Open MPI's may still be tidying up in there.
    rm -rf "$scratch" 2>/dev/null || true
}

stop_background_jobs() {
    local pid
    for pid in $(jobs -pr); do
        kill "$pid" 2>/dev/null || true
    done
}

# kill_leftovers DIRECTORY: the processes that a failed case has left there would slow the next.
kill_leftovers() {
    local process
    for process in /proc/[0-9]*; do
        if [[ $process/cwd -ef $1 ]]; then
            kill -KILL "${process#/proc/}" 2>/dev/null
        fi
    done
}

# on_both NAME COMMAND ARGUMENT...: a case for each transport, which becomes the first argument.
on_both() {
    local name=$1 command=$2 transport
    shift 2
    for transport in shm tcp; do
        test_case "$name over $transport" "$command" "$transport" "$@"
    done
}

fail() {
    echo "$*" >&2
    exit 1
}

# skip REASON: for what this machine cannot do, never for what is broken.
skip() {
    echo "$*"
    exit "$SKIPPED"
}

# For a case whose program crashes on purpose.
skip_if_sanitized() {
    [[ ! -v SANITIZED ]] || skip "a sanitizer would stop the program before it crashes"
}

# launcher TRANSPORT [RANKS]: sets the array LAUNCHER to the mpirun command for shm, tcp or hosts.
launcher() {
    LAUNCHER=(timeout -k 5 "$TIME_LIMIT" "$MPIRUN" --oversubscribe --bind-to none
        --mca mpi_yield_when_idle 1 ${2:+-n "$2"})
    case $1 in
    shm) LAUNCHER+=(--mca btl_tcp_if_include lo) ;;
    tcp) LAUNCHER+=(--mca btl_tcp_if_include lo --mca btl 'self,tcp') ;;
    hosts) spread_over_hosts "$2" ;;
    *) fail "no transport is called $1" ;;
    esac
}

# launch TRANSPORT RANKS [MPIRUN OPTION...] COMMAND...
launch() {
    launcher "$1" "$2"
    "${LAUNCHER[@]}" "${@:3}"
}

# The same in the background. A signal sent to $! reaches mpirun.
launch_in_background() {
    launcher "$1" "$2"
    "${LAUNCHER[@]}" "${@:3}" &
}

# job_processes PID: the pids of all below it.
job_processes() {
    ps -eo pid=,ppid= | awk -v top="$1" '{ parent[$1] = $2 } END {
        for (pid in parent) {
            for (above = parent[pid]; above != top && above in parent;) above = parent[above]
            if (above == top) print pid
        } }'
}

# freeze_job PID: stops it and all below it, also those that are being forked, and lists the latter.
freeze_job() {
    local before=none now
    kill -STOP "$1" 2>/dev/null || true
    while now=$(job_processes "$1" | sort) && [[ $now != "$before" ]]; do
        before=$now
        xargs -r kill -STOP <<<"$now" 2>/dev/null || true
    done
    echo "$now"
}

# kill_job PID: it and every process below it, at once.
kill_job() {
    { freeze_job "$1" && echo "$1"; } | xargs kill -KILL 2>/dev/null || true
}

# Put before a rank's command, this sends its stdout to the file out-RANK. In the job's own stdout,
# mpirun may cut one rank's line with another's.
# shellcheck disable=SC2016,SC2034  # the inner shell expands these; the suites use it
readonly APART=(sh -c 'exec "$@" >"out-$OMPI_COMM_WORLD_RANK"' sh)

# launch_counted TRANSPORT RANKS ...: launch, for a program that cannot itself prove that our PML
# ran. Its stderr, with each rank's counters, is left in the file `counters`.
launch_counted() {
    launch "$1" "$2" --mca pml_custom_report 1 "${@:3}" 2>counters || fail "$(<counters)"
    expect_match 'rank 0: pml_custom_messages_sent=' counters
    if [[ $1 == tcp ]]; then
        expect_no_match 'pml_custom_shm_peers=[1-9]' counters
    fi
}

# run_program TRANSPORT RANKS NAME [ARGUMENT...]: one of MPI_TESTS under `reprise run`.
run_program() {
    launch "$1" "$2" reprise run "$BIN/$3" "${@:4}"
}

# expect_match REGEX FILE: some line matches the extended regular expression.
expect_match() {
    grep -Eq -- "$1" "$2" || fail "$(tail -n 40 "$2")"$'\n'"no line of $2 matches: $1"
}

expect_no_match() {
    [[ -r $2 ]] || fail "there is no file $2"
    if grep -E -- "$1" "$2"; then
        fail "no line of $2 should match: $1"
    fi
}

# expect_equal EXPECTED ACTUAL
expect_equal() {
    [[ $1 == "$2" ]] || fail "expected: $1"$'\n'"but got:  $2"
}

# expect_failure REGEX COMMAND...: it fails before its time limit, and says something that matches.
# What it said stays in the file `failure`.
expect_failure() {
    local pattern=$1 status=0
    shift
    "$@" >failure 2>&1 || status=$?
    case $status in
    0) fail "$(tail -n 40 failure)"$'\n'"this should have failed: $*" ;;
    124) fail "$(tail -n 40 failure)"$'\n'"this ran out of time: $*" ;;
    esac
    expect_match "$pattern" failure
}

# packaged PACKAGE REGEX: the path of one of the package's files.
packaged() {
    dpkg --listfiles "$1" | grep -E "$2" || fail "$1 is missing: run ./quickstart deps programs"
}

# wait_until COMMAND...: polls until the command succeeds.
wait_until() {
    local deadline=$((SECONDS + TIME_LIMIT))
    until "$@"; do
        ((SECONDS < deadline)) || fail "this never came true: $*"
        sleep 0.05
    done
}
