#!/usr/bin/env bash
# Debian's own binaries of real programs, and some in C++ and Python, with ranks killed:
# `make check-survival`.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

export OMP_NUM_THREADS=1
TIME_LIMIT=300

thermodynamics() {
    sed -n '/^ *Step /,/^Loop time/p' "$1" | grep -v '^Loop time'
}

lammps() {
    local run
    sed -E -e 's/^#dump\s+id/dump id/' -e 's/^run.*/run 1000/' \
        "$(packaged lammps-examples '/examples/melt/in.melt$')" >in.melt
    mkdir clean killed
    (cd clean && launch "$1" 4 reprise run lmp <../in.melt >screen)

    cd killed || return
    protect_in_background "$1" 4 --every 0.5 lmp -in ../in.melt >screen
    wait_until grep -q 'ITEM: TIMESTEP' dump.melt
    kill_worker 2
    wait_until has_frames 10
    kill_worker 0
    wait $!
    expect_equal '1 1' "$(failures_of 0) $(failures_of 2)"

    cd ..
    expect_equal 22 "$(thermodynamics clean/screen | wc -l)"
    for run in screen log.lammps; do
        diff <(thermodynamics "clean/$run") <(thermodynamics "killed/$run")
    done
    cmp {clean,killed}/dump.melt
}

has_frames() {
    (($(grep -c 'ITEM: TIMESTEP' dump.melt) >= $1))
}

hpc_challenge() {
    sed -E 's/^[0-9]+( +Ns)$/500\1/' "$(packaged hpcc '/_hpccinf.txt$')" >hpccinf.txt
    protect "$1" 4 --every 1 --kill-at 0:1000,1:5000,2:20000,3:40000,0:60000 hpcc
    expect_equal '2 1 1 1' "$(failures_of 0) $(failures_of 1) $(failures_of 2) $(failures_of 3)"
    expect_match '^Success=1$' hpccoutf.txt
    expect_equal '' "$(grep -E '^(Begin|End) of' hpccoutf.txt | sort | uniq -d)"
}

coarrays() {
    local program
    for program in coarray_burgers_pde coarray_distributed_transpose atomics; do
        protect "$1" 4 --force --every 0.2 --kill-at 1:40,0:60 \
            "$(packaged libcoarrays-openmpi-dev "/$program\$")" >out
        expect_equal '1 1' "$(failures_of 0) $(failures_of 1)"
        expect_match '[Tt]est passed' out
    done
}

# survives PROGRAM...
survives() {
    ends_as_clean_run 3 '--kill-at 0:200,1:250,2:300,0:100,1:exit' "$@"
    ends_as_clean_run 3 '--every 0.001 --kill-at 0:200,1:250,2:300,0:350,1:400' "$@"
}

streams() {
    "${MPICC/mpicc/mpicxx}" -std=c++17 "$SOURCE/test/survivors/streams.cpp" -o streams
    survives "$PWD/streams"
}

numpy() {
    OPENBLAS_NUM_THREADS=2 survives /usr/bin/python3 "$SOURCE/test/survivors/power.py"
}

test_case "C++ streams come out right" streams
test_case "mpi4py with NumPy comes out right" numpy
on_both "LAMMPS, killed twice, prints and dumps the same" lammps
on_both "hpcc verifies its results" hpc_challenge
on_both "coarray programs pass" coarrays
