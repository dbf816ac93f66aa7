#!/usr/bin/env bash
# Two hosts with two ranks each, so that shared memory and TCP mix.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# Open MPI 5's mpirun can hang if a remote rank ends at once, so even this check runs under MPI.
messages_keep_their_order() {
    make_hosts
    # shellcheck disable=SC2016  # each rank expands these
    launch hosts 4 sh -c 'hostname >"local/$OMPI_COMM_WORLD_RANK" && exec "$@"' sh \
        reprise run "$BIN/mixed_paths"
    expect_equal 'a a' "$(cat hosts/a/local/{0,1} | xargs)"
    expect_equal 'b b' "$(cat hosts/b/local/{2,3} | xargs)"
}

windows_span_hosts() {
    make_hosts
    "$MPICC" "$SOURCE/examples/hash_table.c" -o app
    launch_counted hosts 4 reprise run ./app >output
    expect_match '^500 keys, counted 2000 times$' output
}

# replays DIRECTORY
replays() {
    make_hosts
    "$MPICC" -O2 "$SOURCE/examples/task_farm.c" -o app
    launch_counted hosts 4 reprise record -d "$1" ./app >recorded
    launch_counted hosts 4 reprise replay -d "$1" ./app >replayed
    expect_match '^answer: 148933 primes' recorded
    diff recorded replayed
}

# recovers DIRECTORY: a rank on each host is killed, the manager and a worker.
recovers() {
    make_hosts
    "$MPICC" -O2 "$SOURCE/examples/task_farm.c" -o app
    touch hold
    launch_in_background hosts 4 reprise protect -d "$1" ./app 200 hold >output 2>notes
    local job=$!
    wait_until grep -q third output
    on_host a reprise kill -d "$1" --rank 0
    on_host b reprise kill -d "$1" --rank 3
    wait_until grep -q 'rank 0: .*restarting from' notes
    wait_until grep -q 'rank 3: .*restarting from' notes
    rm hold
    wait "$job" || fail "$(<notes)"
    expect_match '^answer: 148933 primes' output
}

test_case "messages keep their order over both paths" messages_keep_their_order
test_case "a window spans the hosts" windows_span_hosts
test_case "replay from a shared directory" replays log
test_case "replay from a directory on each host" replays local/log
test_case "recovery with a shared directory" recovers log
test_case "recovery with a directory on each host" recovers local/log
