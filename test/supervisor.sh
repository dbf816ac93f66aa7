#!/usr/bin/env bash
# The keeper as the outside world meets it: signals, connections, output, hopeless restarts and tracing.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

# start_job RANKS [MPIRUN OPTION...]: it runs until finish_job. KEEPER is that of rank 1.
start_job() {
    launch_in_background shm "$@" reprise protect -d log "$BIN/signalled" >out 2>err
    JOB=$!
    wait_until is_running 0
    wait_until is_running 1
    KEEPER=$(ps -o ppid= -p "$(<log/rank-1/pid)" | xargs)
}

finish_job() {
    touch stop
    wait "$JOB" || fail "$(<err)"
    expect_match "rank 1: $1 restarts" out
    expect_equal '' "$(case_processes 'reprise-(keeper|dormant|witness)')"
}

has_caught() {
    [[ -e $1 ]] && (($(wc -c <"$1") >= $2))
}

# The keeper forwards in order, so once a later signal has come through, no earlier one is left.
expect_caught() {
    rm -f rt
    kill -RTMIN "$KEEPER"
    wait_until has_caught rt 1
    expect_equal "$1" "$(wc -c <usr1)"
}

signals_arrive_once() {
    local children
    start_job 2
    mapfile -t children < <(pgrep -P "$KEEPER")
    kill -USR1 "$KEEPER" "${children[@]}"
    expect_caught 1
    kill -USR1 "${children[@]}" "$KEEPER"
    expect_caught 2
    kill -USR1 -- "-$KEEPER"
    expect_caught 3
    kill -USR1 "$KEEPER"
    expect_caught 4
    kill -USR1 "$(<log/rank-1/pid)"
    expect_caught 5

    # The snapshot has had three of them.
    kill_worker 1
    wait_until has_recovered 1 1
    expect_caught 5

    kill -USR1 "$(ps -o ppid= -p "$KEEPER" | xargs)"
    wait_until has_caught usr1 7
    expect_caught 7
    finish_job 1
}
test_case "a signal reaches the program once, however it is sent" signals_arrive_once

port_of_keeper() {
    od -An -tu1 -j32 -N2 "log/rank-$1/keeper" | awk '{ print $1 * 256 + $2 }'
}

strangers() {
    local port count fd
    ulimit -Sn 1024
    start_job 3
    prlimit --pid "$KEEPER" --nofile=128:128
    port=$(port_of_keeper 1)
    for count in {1..300}; do
        exec {fd}<>"/dev/tcp/127.0.0.1/$port"
        case $((count % 4)) in
        1 | 2) printf x >&"$fd" ;;
        3) printf 'this is not the secret' >&"$fd" ;;
        esac
    done
    reprise kill -d log --rank 1
    wait_until has_recovered 1 1
    finish_job 1
}
test_case "idle and unauthenticated connections do not starve a keeper" strangers

# Prints the descriptor of KEEPER's connection to the keeper of rank 0.
route_to_root() {
    ss -Htnp "dport = $(port_of_keeper 0)" | grep -oP "pid=$KEEPER,fd=\K\d+"
}

lost_route() {
    local fd
    start_job 2 --mca vprotocol_base_verbose 40
    wait_until grep -q 'rank 0: trace: keeper: receives SUBTREE_STATE' err
    fd=$(route_to_root)
    /usr/bin/python3 - "$KEEPER" "$fd" <<'PYTHON' || skip "this system does not let a test reach a job's socket"
import ctypes, os, socket, sys
PIDFD_GETFD = 438
fd = ctypes.CDLL(None).syscall(PIDFD_GETFD, os.pidfd_open(int(sys.argv[1])), int(sys.argv[2]), 0)
socket.socket(fileno=fd).shutdown(socket.SHUT_RDWR)
PYTHON
    wait_until grep -q 'rank 1: trace: keeper: lost its connection to the keeper of rank 0' err
    kill_worker 1
    wait_until has_recovered 1 1
    finish_job 1
}
test_case "a lost connection between keepers is reopened" lost_route

large_pipe() {
    protect shm 1 "$BIN/flood" 150000 >out
    seq 0 149999 | cmp - out
}
test_case "no output is lost from a pipe that the program has enlarged" large_pipe

repeating_kill() {
    expect_failure 'rank 1: died of signal 9 .* at the same point time after time' \
        protect shm 2 "$BIN/signalled" die
    expect_equal 8 "$(failures_of 1)"

    protect shm 2 --force --kill-at "$(printf '1:9,%.0s' {1..11})1:9" "$BIN/victim" plain 20 >out
    expect_match 'rank 1: 12 restarts' out
}
test_case "a kill at the same point each time ends the job, unless it is injected" repeating_kill

tracing() {
    launch shm 2 --mca vprotocol_base_verbose 40 reprise protect -d log --kill-at 1:90 \
        "$BIN/victim" stumble 50 >out 2>err
    expect_match 'rank 1: 2 restarts' out
    expect_match 'rank 1: trace: keeper: has the snapshot fork incarnation 1' err
    expect_match 'rank 0: trace: keeper: receives DISCONNECTED .* from rank 1' err
    expect_match 'rank 0: trace: worker 0: reconnected to rank 1, incarnation 2' err
    expect_match 'rank 1: trace: worker 2: caught up' err
    expect_equal "$(seq 0 49)" "$(grep -Eo 'took step [0-9]+' err | cut -d ' ' -f 3)"
}
test_case "tracing shows the handshake, and hides no line of the program's" tracing

# shakes_hands_with_neighbours TRANSPORT WHO PAIRS: the program passes a token round a ring.
shakes_hands_with_neighbours() {
    launch "$1" 8 --mca vprotocol_base_verbose 10 reprise protect -d log --every 0 --rollback "$2" \
        --kill-at 1:20 "$BIN/victim" plain 20 >out 2>err
    expect_match 'rank 1: 1 restarts' out
    expect_equal $((2 * $3)) "$(grep -c 'reconnected to rank' err)"
}
test_case "a restarted rank shakes hands only with those that it talks to" \
    shakes_hands_with_neighbours shm rank 2
test_case "so does every rank after a rollback" shakes_hands_with_neighbours tcp job 8
