#!/usr/bin/env bash
# What Open MPI 5.0 has of MPI 4.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# runs TRANSPORT NAME [ARGUMENT]
runs() {
    launch_counted "$1" 4 reprise run "$BIN/mpi4/$2" "${@:3}"
    expect_match 'pml_custom_messages_sent=[1-9]' counters
}

# With no TCP to try instead, the ring must tell that its writer has left.
outlives_a_sender() {
    launch_counted shm 4 --mca btl self,sm reprise run "$BIN/mpi4/early_exit"
    expect_match 'rank 0: .*pml_custom_messages_received=4[5-9][0-9] ' counters
}

on_both "a session" runs sessions
on_both "one session after another" runs sessions twice
test_case "a sender that ends its session early" outlives_a_sender
on_both "partitioned communication" runs partitioned
on_both "persistent collectives" runs persistent_collectives
