#!/usr/bin/env bash
# Debian's own binaries of real programs, on both transports: `make check-programs`.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# These select the PML by name, as someone would who does not use `reprise run`.
eval "$(reprise env)"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

# run_on_our_pml TRANSPORT RANKS COMMAND...: leaves its output in the file `output`.
run_on_our_pml() {
    launch_counted "$1" "$2" --mca pml custom "${@:3}" >output
    expect_match 'pml_custom_messages_sent=[1-9]' counters
}

lammps() {
    local input
    input=$(packaged lammps-examples '/examples/melt/in.melt$')
    run_on_our_pml "$1" 4 lmp -in "$input" -log none
    expect_match '^ +250 +1.6645597 +-4.7774327 +0 +-2.2812174 +5.7526089' output
}

hpc_challenge() {
    local input
    input=$(packaged hpcc '/_hpccinf.txt$')
    sed -E 's/^[0-9]+( +Ns)$/500\1/' "$input" >hpccinf.txt
    run_on_our_pml "$1" 4 hpcc
    expect_match '^HPL_N=500$' hpccoutf.txt
    expect_match '^Success=1$' hpccoutf.txt
}

netpipe() {
    run_on_our_pml "$1" 2 NPopenmpi -i -n 20 -u 1048576
    expect_equal 36 "$(cat output counters | grep -c 'Integrity check passed')"
}

scalapack() {
    local program
    program=$(packaged scalapack-mpi-test 'openmpi-tests/xdlu$')
    cp "${program%/*}/LU.dat" .
    run_on_our_pml "$1" 4 "$program"
    expect_match '^ +240 tests completed and passed residual checks' output
    expect_match '^ +0 tests completed and failed residual checks' output
}

python_window() {
    run_on_our_pml "$1" 4 --mca osc pt2pt /usr/bin/python3 "$SOURCE/examples/tickets.py"
    expect_match '^200 different tickets$' output
}

on_both "LAMMPS melts its example to the known state" lammps
on_both "hpcc verifies its results" hpc_challenge
on_both "NetPIPE passes its integrity checks" netpipe
on_both "ScaLAPACK factors 240 matrices" scalapack
on_both "mpi4py makes a window at its default thread level" python_window
