#!/usr/bin/env bash
# MPICH's test suite on both transports: `make conformance`, or `make conformance ONLY=' rma/'`.
# The suite is built once, under ~/.cache/reprise, or wherever MPICH_SUITE says.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

: "${MPICH_SUITE:=${XDG_CACHE_HOME:-$HOME/.cache}/reprise/mpich-suite-$OMPI_SERIES}"

# passes TRANSPORT PROGRAM RANKS ARGUMENT...
passes() {
    launch_counted "$1" "$3" --mca osc_pt2pt_report 1 reprise run "$MPICH_SUITE/$2" "${@:4}" |
        tee output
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
