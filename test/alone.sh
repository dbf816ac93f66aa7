#!/usr/bin/env bash
# One rank with no launcher: it sees its recorded job, and suits gdb and valgrind.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# record_layout TRANSPORT RANKS [MPIRUN OPTION...]
record_layout() {
    launch "$@" reprise record -d log "$BIN/layout" >recorded
    expect_equal "$2" "$(wc -l <recorded)"
}

# alone RANK COMMAND...
alone() {
    timeout -k 5 "$TIME_LIMIT" reprise replay -d log --rank "$@"
}

# Nothing on stderr means that the rank sent what it had sent before, byte for byte.
expect_same_alone() {
    local rank
    for rank in "$@"; do
        alone "$rank" "$BIN/layout" >replayed 2>&1 || fail "$(<replayed)"
        grep "^rank $rank " recorded | diff - replayed
    done
}

keeps_binding_and_collective_settings() {
    launcher shm 4
    "${LAUNCHER[@]/#none/core:overload-allowed}" --mca coll_tuned_use_dynamic_rules 1 \
        --mca coll_tuned_allreduce_algorithm 1 reprise record -d log "$BIN/layout" >recorded
    expect_same_alone 0 3
}

keeps_the_hosts() {
    make_hosts
    record_layout hosts 4
    expect_match '^rank 3 of 4: node 5,.* local rank 1' recorded
    expect_same_alone 0 3
}

serves_sessions() {
    [[ $OMPI_SERIES != 4.1 ]] || skip "Sessions need Open MPI 5"
    launch shm 2 reprise record -d log "$BIN/mpi4/sessions" >recorded 2>&1
    alone 1 --strict "$BIN/mpi4/sessions"
}

is_empty() {
    [[ -z $(ls -A "$1") ]]
}

passes_on_abort_and_cleans_up() {
    local status=0
    expect_failure 'rank 0 of 2' launch shm 2 reprise record -d log "$BIN/layout" abort
    mkdir temporary
    TMPDIR=$PWD/temporary alone 1 "$BIN/layout" abort >output 2>&1 || status=$?
    expect_equal 7 "$status"
    wait_until grep -q 'MPI_ABORT was invoked on rank 1' output
    wait_until is_empty temporary
    TMPDIR=$PWD/absent expect_failure 'Set TMPDIR' alone 1 "$BIN/layout" abort
}

runs_again_under_gdb() {
    record_layout shm 4
    alone 2 gdb -nx -batch -ex 'set breakpoint pending on' -ex 'break PMPI_Barrier' -ex run \
        -ex run -ex continue -ex delete -ex run --args "$BIN/layout" >output 2>&1
    expect_equal 3 "$(grep -cxF "$(grep '^rank 2 ' recorded)" output)"
    expect_equal 2 "$(grep -c 'exited normally' output)"
}

# A terminal sends SIGINT to the whole process group, which `timeout` leads here.
survives_ctrl_c_under_gdb() {
    launch shm 2 reprise record -d log "$BIN/layout" pause >recorded
    touch pause
    timeout --foreground "$TIME_LIMIT" setsid --wait sh -c 'echo $$ >group; exec "$@"' sh \
        reprise replay -d log --rank 1 gdb -nx -batch -ex run -ex 'shell rm pause' -ex continue \
        -ex run --args "$BIN/layout" pause >output 2>&1 &
    wait_until grep -q '^rank 1 of 2' output
    kill -INT -- "-$(<group)"
    wait $!
    expect_match 'received signal SIGINT' output
    expect_equal 2 "$(grep -c 'exited normally' output)"
}

runs_under_valgrind() {
    record_layout shm 2
    alone 1 valgrind -q --undef-value-errors=no "$BIN/layout" >output 2>errors
    expect_equal "$(grep '^rank 1 ' recorded)" "$(<output)"
    expect_no_match 'reprise|mca_vprotocol|mca_pml' errors
}

test_case "binding and collective settings are kept" keeps_binding_and_collective_settings
test_case "the layout over hosts is kept" keeps_the_hosts
test_case "a session is served" serves_sessions
test_case "MPI_Abort is passed on, and nothing is left" passes_on_abort_and_cleans_up
test_case "gdb runs the rank again and again" runs_again_under_gdb
test_case "Ctrl-C stops the rank in gdb" survives_ctrl_c_under_gdb
test_case "valgrind runs the rank" runs_under_valgrind
