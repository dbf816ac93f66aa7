#!/usr/bin/env bash
# pml/custom: point-to-point semantics, bad conditions, and its diagnostics.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# with TRANSPORT RANKS 'PARAMETER=VALUE...' PROGRAM [ARGUMENT...]: sets parameters of the PML.
with() {
    local setting options=()
    for setting in $3; do
        options+=(--mca "pml_custom_${setting%=*}" "${setting#*=}")
    done
    launch "$1" "$2" "${options[@]}" reprise run "$BIN/$4" "${@:5}"
}

falls_back_quietly() {
    with shm 2 single_copy=always p2p_denied "$1" 1 >output 2>&1 || fail "$(<output)"
    expect_equal '' "$(<output)"
}

overlaps_computing() {
    local status=0
    run_program shm 2 p2p_overlap || status=$?
    ((status != SKIPPED)) || skip "the kernel denies process_vm_readv"
    expect_equal 0 "$status"
}

# uses_one_route TRANSPORT REGEX [MPIRUN OPTION...]
uses_one_route() {
    launch_counted "$1" 2 "${@:3}" reprise run "$BIN/p2p_rules"
    expect_match "$2" counters
}

batches_starts() {
    launch_counted "$1" "$2" reprise run "$BIN/p2p_starts" "${@:3}"
    expect_match 'rank 0: .*batched_sends=[0-9]{4}' counters
}

# The private /dev/shm has no room, and osc/rdma is allowed, which keeps the stock BTL in.
runs_with_a_full_dev_shm() {
    unshare --mount --map-root-user true || skip "this user cannot make a mount namespace"
    launcher shm 2
    unshare --mount --map-root-user sh -ec 'mount -t tmpfs -o size=4k none /dev/shm
        head -c 4096 /dev/zero >/dev/shm/filler; exec "$@"' sh \
        "${LAUNCHER[@]}" --mca osc sm,rdma reprise run "$BIN/p2p_rules" >output 2>&1 ||
        fail "$(<output)"
    expect_equal '' "$(<output)"
}

start_stuck() {
    launch_in_background shm "$1" "${@:2}" reprise run "$BIN/p2p_stuck" 2>errors
    wait_until test -s pid.0 -a -s pid.1 -a -s pid.2
}

dumps_what_is_pending() {
    start_stuck 3 --mca pml_custom_dump_after 1
    wait_until grep -q 'rank 1: .*send of' errors
    wait_until grep -q 'rank 2: .*message of' errors
    touch go
    wait $!
    expect_match 'rank 1: +receive of up to 0 bytes from rank 0, tag 12, on MPI_COMM_WORLD' errors
    expect_match 'rank 1: +send of 4 bytes to rank 2, tag 11, .*waiting for its receive' errors
    expect_match 'rank 2: +message of 4 bytes from rank 1, tag 11, .*no receive has matched' errors
}

is_asleep() {
    [[ $(cut -d' ' -f3 "/proc/$(<"$1")/stat") == S ]]
}

sleeps_when_oversubscribed() {
    local processors
    processors=$(getconf _NPROCESSORS_ONLN)
    ((processors <= 32)) || skip "oversubscribing $processors processors takes too many ranks"
    start_stuck $((processors + 2)) --mca pml_custom_report 1
    wait_until is_asleep pid.2
    touch go
    wait $!
    expect_match 'rank 2: .*pml_custom_sleeps=[1-9]' errors
}

# Memory that has no name in any directory cannot be left behind.
shares_only_private_nameless_memory() {
    local pid segment
    start_stuck 3
    pid=$(<pid.1)
    segment=$(find "/proc/$pid/fd" -lname '/memfd:reprise*')
    expect_equal '600 0' "$(stat -L -c '%a %h' "$segment")"
    expect_no_match '/dev/shm/(vader|sm)_segment' "/proc/$pid/maps"
    kill -9 "$(<pid.0)" "$pid" "$(<pid.2)"
    if wait $!; then
        fail "the job should have failed"
    fi
}

refuses_an_unlogged_run() {
    expect_failure 'would not be logged. Use --mca pml custom,v' \
        launch shm 2 --mca pml custom --mca vprotocol pessimist reprise run "$BIN/p2p_rules"
}

explains_bad_settings() {
    expect_failure 'pml_custom_ring_size is 1000. Give a power of two' \
        with shm 2 ring_size=1000 p2p_rules
    expect_failure 'btl_tcp_eager_limit is 200. Raise it' \
        launch tcp 2 --mca pml_custom_tcp_link 0 --mca btl_tcp_eager_limit 200 reprise run "$BIN/p2p_rules"
}

test_case "rules over shm" uses_one_route shm 'shm_peers=1 pml_custom_btl_peers=0 pml_custom_tcp_peers=0'
test_case "rules over tcp" uses_one_route tcp 'shm_peers=0 pml_custom_btl_peers=0 pml_custom_tcp_peers=1'
test_case "rules over btl/tcp" uses_one_route tcp 'puts=[1-9][0-9]* pml_custom_shm_peers=0 pml_custom_btl_peers=1' \
    --mca btl_tcp_port_min_v4 21000 --mca btl_tcp_port_range_v4 1000
on_both "random traffic" run_program 3 p2p_random 1
on_both "random traffic with little room" with 3 'ring_size=16k unexpected_limit=0' p2p_random 2
test_case "random traffic, all by rendezvous" with shm 3 'eager_limit=0 single_copy=never' p2p_random 3
test_case "random traffic, by single copy" with shm 3 'single_copy=always single_copy_min=1 eager_limit=8' p2p_random 6
test_case "random traffic among more ranks than are watched" run_program shm 20 p2p_random 4
test_case "random traffic over several connections of btl/tcp" \
    launch tcp 3 --mca pml_custom_tcp_link 0 --mca btl_tcp_links 2 reprise run "$BIN/p2p_random" 5
test_case "random traffic through small sockets" \
    launch tcp 3 --mca btl_tcp_sndbuf 20000 --mca btl_tcp_rcvbuf 100000 reprise run "$BIN/p2p_random" 7
on_both "lists of persistent sends" batches_starts 3 1
test_case "lists of persistent sends, with little room" with shm 3 'ring_size=16k unexpected_limit=0' p2p_starts 2
test_case "lists of persistent sends, with threads allowed" batches_starts shm 2 3 threads
on_both "scattered layouts" run_program 2 p2p_layouts
on_both "floods" with 3 unexpected_limit=3m p2p_pressure
on_both "senders collect their credit" with 2 'unexpected_limit=0 ring_size=1m' p2p_credit
test_case "senders collect their credit from btl/tcp" with tcp 2 'unexpected_limit=0 tcp_link=0' p2p_credit
test_case "rings that are not polled lose no packet" timeout "$TIME_LIMIT" "$BIN/poll_set"
on_both "threads" run_program 2 p2p_threads
on_both "a message over 4 GiB" with 2 single_copy=never p2p_huge
test_case "a message over 4 GiB by single copy" with shm 2 single_copy=always p2p_huge
test_case "a large message arrives while its sender computes" overlaps_computing
test_case "spawn and connect" run_program shm 2 p2p_spawn
for call in nothing process_vm_readv memfd_create fallocate; do
    test_case "the kernel refuses $call" falls_back_quietly "$call"
done
test_case "a full /dev/shm" runs_with_a_full_dev_shm
test_case "the dump" dumps_what_is_pending
test_case "an oversubscribed rank sleeps" sleeps_when_oversubscribed
test_case "shared memory is private and leaves nothing" shares_only_private_nameless_memory
test_case "a vprotocol without pml/v is refused" refuses_an_unlogged_run
test_case "bad settings are explained" explains_bad_settings
