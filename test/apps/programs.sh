# shellcheck shell=bash
# The programs of apps.sh. For each, prepare_NAME makes its input in the current directory and sets
# the array PROGRAM, and result_NAME prints what must agree with a run on stock Open MPI, given the
# job's stdout as its stdin.
# shellcheck disable=SC2034  # apps.sh uses the variables

readonly APPS=(cp2k espresso gromacs hdf5 lammps nwchem)
readonly INPUTS=$SOURCE/test/apps

# require PACKAGE...
require() {
    dpkg --status "$@" >/dev/null || fail "run ./quickstart deps apps"
}

# CP2K opens its output before MPI_Init, and its main thread polls while the other one works.
prepare_cp2k() {
    require cp2k cp2k-data
    cp "$INPUTS/cp2k.inp" .
    PROGRAM=(cp2k.psmp -i cp2k.inp -o cp2k.out)
    OMP_NUM_THREADS=2
}

result_cp2k() {
    grep 'ENERGY| Total' cp2k.out | awk '{ printf "%.6f\n", $NF }'
    wc -l <w-pos-1.xyz
    grep -c 'PROGRAM ENDED' cp2k.out
}

# Quantum ESPRESSO has heavy all-to-all traffic, and rewrites its scratch files in place.
prepare_espresso() {
    require quantum-espresso quantum-espresso-data
    cp "$INPUTS/espresso.in" .
    PROGRAM=(pw.x -in espresso.in)
}

result_espresso() {
    grep '^!' | tail -n 1
    cksum tmp/si.save/charge-density.dat
}

# GROMACS balances its load by the cycle counter, so no two runs agree. Its files must be whole.
prepare_gromacs() {
    require gromacs
    cp "$INPUTS"/gromacs.{top,mdp} .
    chmod u+w gromacs.top
    gmx solvate -cs spc216 -box 3.72412 3.72412 1.86206 -o conf.gro -p gromacs.top
    gmx grompp -f gromacs.mdp -p gromacs.top -maxwarn 3
    PROGRAM=(gmx_mpi mdrun -s topol.tpr -dlb yes)
}

result_gromacs() {
    gmx check -f traj_comp.xtc 2>&1 | grep -E '^(Step|Coords)'
    grep -c 'Step  *Time' md.log
    wc -l <confout.gro
    ls
}

prepare_hdf5() {
    require python3-h5py-mpi python3-mpi4py
    PROGRAM=(/usr/bin/python3 "$INPUTS/hdf5.py")
}

result_hdf5() {
    /usr/bin/python3 -c 'import h5py, hashlib
for name, dataset in h5py.File("out.h5").items():
    print(name, dataset.attrs["step"], hashlib.sha256(dataset[:].tobytes()).hexdigest())'
}

# LAMMPS melts a Lennard-Jones solid, and appends to a dump file.
prepare_lammps() {
    require lammps lammps-examples
    sed 's/^run.*/dump 1 all atom 500 melt.dump\nrun 4000/' \
        "$(packaged lammps-examples '/examples/melt/in.melt$')" >in.melt
    PROGRAM=(lmp -in in.melt)
}

result_lammps() {
    grep -E '^ +[0-9]+ +[0-9.]+ +-' log.lammps
    cksum melt.dump
}

# NWChem runs Global Arrays over one-sided MPI. It sends addresses to its peers, and chooses its
# algorithms by the free disk space.
prepare_nwchem() {
    require nwchem-openmpi
    cp "$INPUTS/nwchem.nw" .
    PROGRAM=(nwchem.openmpi nwchem.nw)
}

result_nwchem() {
    grep 'Total MP2 energy' | awk 'END { printf "%.6f\n", $NF }'
}
