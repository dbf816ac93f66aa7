# shellcheck shell=bash
# Keeps the jobs of a test or a benchmark off the machine's network.

# Open MPI 5's PMIx server would listen on the first real interface.
export PMIX_MCA_ptl_base_if_include=lo

# leave_network "$@": starts the script again with a network of its own, which has only loopback,
# if this user may make one. No parameter would do: mpirun's oob listens on all addresses.
leave_network() {
    if [[ ! -v REPRISE_TEST_NETWORK ]] && unshare --net ip link set lo up 2>/dev/null; then
        REPRISE_TEST_NETWORK=1 exec unshare --net sh -ec 'ip link set lo up; exec "$@"' sh "$BASH" "$0" "$@"
    fi
}
