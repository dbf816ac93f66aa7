#!/usr/bin/env bash
# MPICH's test suite on both transports: `make conformance`, or `make conformance ONLY=' rma/'`.
# The suite is built once, under ~/.cache/reprise, or wherever MPICH_SUITE says.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

: "${MPICH_SUITE:=${XDG_CACHE_HOME:-$HOME/.cache}/reprise/mpich-suite-$OMPI_SERIES}"
# Some programs spin in dozens of threads, and take over a minute on two busy cores.
TIME_LIMIT=600

# What a program says of Open MPI's own code, with or without Reprise: 5.0's MPI_Request_get_status
# leaves MPI_ERROR unset, and its osc/sm forgets a hint.
declare -rA HOST_FAULTS=(
    ['5.0 pt2pt/rqstatus']='non-empty MPI_Status returned for MPI_REQUEST_NULL'
    ['5.0 rma/win_info']='alloc_shared_noncontig not defined'
)

# passes TRANSPORT PROGRAM RANKS ARGUMENT...
passes() {
    local fault=${HOST_FAULTS[$OMPI_SERIES $2]:-} status=0
    (launch_counted "$1" "$3" --mca osc_pt2pt_report 1 reprise run "$MPICH_SUITE/$2" "${@:4}") |
        tee output || status=$?
    if [[ -n $fault ]] && grep -q "Found $(cat output counters | grep -c "$fault") errors" output; then
        skip "every error is Open MPI's own: $fault"
    fi
    expect_equal 0 "$status"
    expect_match 'No Errors' output
    expect_match 'osc_pt2pt_windows=' counters
}

if [[ ! -e $MPICH_SUITE/built ]]; then
    echo "Building MPICH's test suite in $MPICH_SUITE"
    "$SOURCE/test/conformance/build-suite" "$MPICC" "$MPICH_SUITE" >"$BUILD/mpich-suite.log" 2>&1 ||
        fail "it did not build: see $BUILD/mpich-suite.log"
fi

while read -r -a run; do
    on_both "${run[0]}/${run[1]} -n ${run[*]:2}" passes "${run[0]}/${run[1]}" "${run[@]:2}"
done < <(grep -v '^#' "$SOURCE/test/conformance/runs.txt")
