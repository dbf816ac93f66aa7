#!/usr/bin/env bash
# What Open MPI 5.0 has of MPI 4.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# runs TRANSPORT NAME [ARGUMENT]
runs() {
    launch_counted "$1" 4 reprise run "$BIN/mpi4/$2" "${@:3}"
    expect_match 'pml_custom_messages_sent=[1-9]' counters
}

on_both "a session" runs sessions
on_both "one session after another" runs sessions twice
on_both "partitioned communication" runs partitioned
on_both "persistent collectives" runs persistent_collectives
