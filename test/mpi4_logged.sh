#!/usr/bin/env bash
# What Open MPI 5.0 has of MPI 4, recorded, replayed and recovered.
# These run only on Open MPI 5, so no case is left out.
export SHARE=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_replay.sh
. "$SOURCE/test/lib_replay.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

# repeats TRANSPORT PML NAME [ARGUMENT]
repeats() {
    local job=(launch "$1" 4 --mca pml "$2" reprise) program=("$BIN/mpi4/$3" "${@:4}")
    "${job[@]}" record -d log "${program[@]}" | sort >recorded
    "${job[@]}" replay --strict -d log "${program[@]}" | sort | diff recorded -
    alone 1 --strict "${program[@]}" | diff <(sed -n '/^rank 1/p' recorded) -
}

# survives NAME: under --strict, a restarted rank must send what it sent before.
survives() {
    launch shm 4 reprise record -d clean "$BIN/mpi4/$1" | sort >expected
    protect shm 4 --strict --every 0.01 --kill-at 1:30,2:55,1:finalize "$BIN/mpi4/$1" | sort >out
    expect_equal '2 1' "$(failures_of 1) $(failures_of 2)"
    # Each rank's history depends on races, but its neighbour must have heard the same one.
    diff <(cut -d : -f 1 expected) <(cut -d : -f 1 out)
    expect_equal "$(cut -d ' ' -f 6 out | sort)" "$(cut -d ' ' -f 8 out | sort)"
}

# late_session TRANSPORT OPTION...: rank 1 is killed once.
late_session() {
    protect "$1" 4 --strict "${@:2}" "$BIN/mpi4/late_session" | sort >out
    printf 'rank %d is done\n' 0 1 2 3 | diff - out
    expect_equal '1 0123' "$(failures_of 1) $(<ranks)"
}

# mpirun is told to let ranks leave unfinalized, as srun does.
never_finalized() {
    launch_in_background shm 4 --prtemca prte_allowed_exit_without_sync 1 \
        reprise protect -d log --every 1h "$BIN/mpi4/late_session" go "$@" >out
    wait_until awk '/rank [123]/ { done++ } END { exit done < 3 }' out
    kill_worker 1
    touch go
    wait $!
    printf 'rank %d is done\n' 0 1 2 3 | diff - <(sort out)
    expect_equal '1 0123' "$(failures_of 1) $(<ranks)"
}

limits_are_refused() {
    local job=(launch shm 1 reprise record --force "$BIN/mpi4/partitioned_logged")
    expect_failure 'tags below 1048576' "${job[@]}" tag
    expect_failure '1000 later ones have the same peer and tag' "${job[@]}" lanes
}

frees_with_communicators() {
    [[ ! -v SANITIZED ]] || skip "ASan holds on to what was freed"
    launch shm 2 reprise record "$BIN/mpi4/partitioned_logged" communicators
}

test_case "partitioned communication replays" repeats shm custom partitioned_logged
test_case "partitioned communication replays over ob1" repeats tcp ob1 partitioned_logged
test_case "partitioned communication survives kills" survives partitioned_logged
test_case "partitioned communication beyond the limits is refused" limits_are_refused
test_case "partitioned communication leaves nothing of a freed communicator" frees_with_communicators
test_case "persistent collectives replay" repeats shm custom persistent_collectives
test_case "one session after another replays" repeats shm custom sessions twice
test_case "a session that outlives MPI_Finalize replays" repeats shm custom late_session
on_both "a session outlives MPI_Finalize in a job that has recovered" late_session --kill-at 1:30
test_case "a session outlives MPI_Finalize in a job that has rolled back" \
    late_session shm --rollback job --kill-at 1:30
test_case "a rank recovers between MPI_Finalize and the end of a session" \
    late_session shm --every 0.001 --kill-at 1:200
test_case "a rank recovers as its last session ends" late_session shm --kill-at 1:finalize
test_case "a rank recovers after its peers have left a session open" never_finalized
test_case "and if only some have, with a file to close" never_finalized some
