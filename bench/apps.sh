# shellcheck shell=bash
# The suite `apps` of bench/run: the programs of `make check-apps`, lengthened, under `reprise protect`
# with its defaults and on stock Open MPI.
#
# The referee gives the two jobs turns, which cancels the machine's drift. But a job's clock runs on
# while it is stopped, so for each second of its own the protected one takes twice the checkpoints,
# and may spend twice as much on logging. That counts against it. In its favour, the disk goes on with
# its writes during the other's turn. With TURNS=no the jobs run one after the other, which has neither
# bias and all of the drift.

# These two are what programs.sh needs of the tests' library.
fail() {
    die "$@" 2>&3 # the rest of what a preparation prints goes to a file
}

packaged() {
    dpkg --listfiles "$1" | grep -E "$2"
}

# shellcheck source=test/apps/programs.sh
. "$SOURCE/test/apps/programs.sh"

# The steps that take about a minute on two cores. LENGTH multiplies them.
declare -rA APP_STEPS=([cp2k]=150 [espresso]=330 [gromacs]=62000 [hdf5]=10000 [lammps]=68000 [nwchem]=20)

# lengthen APP: changes the input that has been prepared.
lengthen() {
    local steps
    steps=$(awk -v steps="${APP_STEPS[$1]}" -v factor="${LENGTH:-1}" \
        'BEGIN { steps = int(steps * factor + 0.5); print (steps > 1 ? steps : 1) }')
    case $1 in
    cp2k) sed -i "s/STEPS .*/STEPS $steps/" cp2k.inp ;;
    espresso) sed -i "s/nstep=[0-9]*/nstep=$steps/" espresso.in ;;
    gromacs) PROGRAM+=(-nsteps "$steps") ;;
    hdf5)
        sed "s/^for step in .*/for step in range($steps):/" "$INPUTS/hdf5.py" >steps.py
        PROGRAM[-1]=steps.py
        ;;
    lammps) sed -i "s/^run.*/run $steps/" in.melt ;;
    # A step is the whole calculation, from the first geometry.
    nwchem)
        chmod u+w nwchem.nw
        for ((; steps > 1; steps--)); do
            sed '/^start/d' "$INPUTS/nwchem.nw" >>nwchem.nw
        done
        ;;
    esac
}

# in_sequence ENTRANTS RANKS NAME PROGRAM...: like `refereed`, but each has the machine to itself.
in_sequence() {
    local entrant began
    rm -rf job-*
    for entrant in $1; do
        cp -r input "job-$entrant"
        sync
        began=${EPOCHREALTIME/[.,]/}
        launch_in_copy "$entrant" "$2" "${@:4}" || die "$entrant failed: see $PWD/job-$entrant"
        printf '%s\t%s\t%s\t%s\n' "$entrant" "$3" "$2" $(((${EPOCHREALTIME/[.,]/} - began) / 1000))
    done
}

# protection_rows APP: what the protected job's own records say. They leave out the checkpoints in
# MPI_Init and MPI_Finalize.
protection_rows() {
    touch app-log/rank-0/costs # a short job has none
    awk -v app="$1" '
        FNR == 1 { for (i = 1; i <= NF; i++) at[$i] = i; next }
        FILENAME ~ /costs$/ { checkpoints++; paused += $at["pause_us"] }
        FILENAME ~ /usage$/ && $at["logging_us"] > logging { logging = $at["logging_us"] }
        END {
            printf "checkpoints\t%s\t2\t%d\n", app, checkpoints
            printf "pauses\t%s\t2\t%f\nlogging\t%s\t2\t%f\n", app, paused / 1000, app, logging / 1000
        }' app-log/rank-0/costs app-log/rank-*/usage
}

# time_app ENTRANTS APP
time_app() (
    local entrant method=refereed
    [[ ${TURNS:-} != no ]] || method=in_sequence
    export OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
    rm -rf input app-log
    mkdir input
    cd input || exit
    "prepare_$2" 3>&2 >../prepared 2>&1
    lengthen "$2"
    cd ..
    THREADS=$OMP_NUM_THREADS "$method" "$1" 2 "$2" "${PROGRAM[@]}"
    for entrant in $1; do
        (cd "job-$entrant" && "result_$2" <output >"../$entrant.result") ||
            die "$2 gave no result: see $PWD/job-$entrant"
        # CP2K's threads sum in any order, and its dynamics magnify the rounding step by step.
        [[ $2 != cp2k ]] || sed -i '11,$s/^-[0-9.]*$/an energy/' "$entrant.result"
    done
    diff ob1.result protect.result >&2 || die "$2 gave another result under protect: see $PWD/job-*"
    grep '^reprise:' job-protect/errors >&2 || true
    protection_rows "$2"
    rm -rf input app-log
)

# apps REPEAT: the entrants take turns at going first.
apps() {
    local app order=('protect ob1' 'ob1 protect')
    for app in ${PATTERN:-${APPS[*]}}; do
        [[ -v APP_STEPS[$app] ]] || die "there is no program \"$app\". Choose from: ${APPS[*]}"
    done
    for app in ${PATTERN:-${APPS[*]}}; do
        time_app "${order[$1 % 2]}" "$app"
    done
}
