#!/usr/bin/env bash
# MPICH's test suite on both transports: plain, recorded and replayed, and with ranks killed.
# `make conformance` runs all of it, and `make conformance ONLY=' rma/.* runs' SHARE=10` a part.
# The suite is built once, under ~/.cache/reprise, or wherever MPICH_SUITE says.
DOWNLOADS=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_logged.sh
. "$SOURCE/test/lib_logged.sh"

: "${MPICH_SUITE:=${XDG_CACHE_HOME:-$HOME/.cache}/reprise/mpich-suite-$OMPI_SERIES}"
# Some programs spin in dozens of threads, and take over a minute on two busy cores.
TIME_LIMIT=${CONFORMANCE_TIME_LIMIT:-600}

# What a program says of Open MPI's own code, with or without Reprise: 5.0's MPI_Request_get_status
# leaves MPI_ERROR unset, and its osc/sm forgets a hint.
declare -rA HOST_FAULTS=(
    ['5.0 pt2pt/rqstatus']='non-empty MPI_Status returned for MPI_REQUEST_NULL'
    ['5.0 rma/win_info']='alloc_shared_noncontig not defined'
)

# These send addresses, uninitialized variables, or the padding of a long double.
readonly UNREPEATABLE_PROGRAMS='^rma/(win_dynamic|linked_list|get_struct|reqops|.*long_double)|inactivereq'

# build PROGRAM
build() {
    [[ -x $MPICH_SUITE/$1 ]] || make -s -C "$MPICH_SUITE/${1%/*}" "${1##*/}"
}

judge() {
    expect_equal 1 "$(grep -c 'No Errors' "$1")"
}

# passes TRANSPORT PROGRAM RANKS ARGUMENT...
passes() {
    local fault=${HOST_FAULTS[$OMPI_SERIES $2]:-} status=0
    build "$2"
    (launch_counted "$1" "$3" --mca osc_pt2pt_report 1 reprise run "$MPICH_SUITE/$2" "${@:4}") |
        tee output || status=$?
    if [[ -n $fault ]] && grep -q "Found $(cat output counters | grep -c "$fault") errors" output; then
        skip "every error is Open MPI's own: $fault"
    fi
    expect_equal 0 "$status"
    expect_match 'No Errors' output
    expect_match 'osc_pt2pt_windows=' counters
}

# passes_logged TRANSPORT TEST PROGRAM RANKS ARGUMENT...: the test is one of lib_logged.sh.
passes_logged() {
    # Only a recording has the order of the threads.
    [[ $3 != threads/* || $2 == replays ]] || local UNREPEATABLE=1
    # shellcheck disable=SC2034  # lib_logged.sh reads it
    [[ ! $3 =~ $UNREPEATABLE_PROGRAMS ]] || local UNREPEATABLE=1
    [[ ! -v HOST_FAULTS["$OMPI_SERIES $3"] ]] || skip "it fails on Open MPI's own code"
    build "$3"
    "$2" "$1" "$4" "$MPICH_SUITE/$3" "${@:5}"
}

if [[ ! -e $MPICH_SUITE/built ]]; then
    echo "Building MPICH's test suite in $MPICH_SUITE"
    "$SOURCE/test/conformance/build-suite" "$MPICC" "$MPICH_SUITE" >"$BUILD/mpich-suite.log" 2>&1 ||
        fail "it did not build: see $BUILD/mpich-suite.log"
fi
leave_network "$@"

while read -r -a run; do
    program=${run[0]}/${run[1]}
    name="$program -n ${run[*]:2}"
    on_both "$name runs" passes "$program" "${run[@]:2}"
    on_both "$name replays" passes_logged replays "$program" "${run[@]:2}"
    on_both "$name survives kills" passes_logged survives_kills "$program" "${run[@]:2}"
done < <(grep -v '^#' "$SOURCE/test/conformance/runs.txt")
