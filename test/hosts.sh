#!/usr/bin/env bash
# Two hosts with two ranks each, so that shared memory and TCP mix.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

hosts_are_apart() {
    make_hosts
    # shellcheck disable=SC2016  # each rank expands these
    launch hosts 4 sh -c 'hostname >"local/$OMPI_COMM_WORLD_RANK"'
    expect_equal 'a a' "$(cat hosts/a/local/{0,1} | xargs)"
    expect_equal 'b b' "$(cat hosts/b/local/{2,3} | xargs)"
}

test_case "each host has two ranks and a disk of its own" hosts_are_apart
