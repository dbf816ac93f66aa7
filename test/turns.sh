#!/usr/bin/env bash
# Recording and replaying several threads inside MPI. `make check-threads` runs 100 seeded programs.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

: "${PROGRAMS:=3}"
export OMP_WAIT_POLICY=passive

# contended SEED TRANSPORT PML: two recordings differ, and the second replays, whole and alone.
contended() {
    local ranks=$((2 + $1 / 2 % 2)) rank run
    local program=("${PROGRAM:-$BIN/contended}" "$1" 25)
    rank=$(($1 / 4 % ranks))
    for run in first recorded; do
        launch "$2" "$ranks" --mca pml "$3" reprise record --force -d log "${program[@]}" |
            sort >"$run"
    done
    expect_equal "$ranks" "$(grep -c '^rank.* after [1-9][0-9]* events' recorded)"
    reprise inspect log >report
    if cmp first recorded; then
        fail "two recordings had the same histories, so replaying one proves nothing"
    fi
    launch "$2" "$ranks" --mca pml "$3" reprise replay --strict -d log "${program[@]}" | sort >whole
    diff recorded whole
    timeout -k 5 "$TIME_LIMIT" reprise replay --strict -d log --rank "$rank" "${program[@]}" >alone
    grep "^rank $rank:" recorded | diff - alone
}

for ((seed = SEED; seed < SEED + PROGRAMS; seed++)); do
    transport=shm pml=custom
    ((seed % 3 != 2)) || transport=tcp
    ((seed % 5 != 3)) || pml=ob1
    test_case "program $seed replays over $pml and $transport" contended "$seed" $transport $pml
done

with_libomp() {
    command -v clang >/dev/null || skip "clang is not installed"
    OMPI_CC=clang "$MPICC" -O2 -D_GNU_SOURCE -fopenmp -I"$SOURCE" -o contended \
        "$SOURCE/test/mpi/contended.c" || skip "clang has no OpenMP"
    PROGRAM=./contended contended 1 shm custom
}
((PROGRAMS < 100)) || test_case "a program replays with LLVM's OpenMP" with_libomp

# The threads go on from wherever the clock has put each checkpoint.
from_checkpoints() {
    local number program=("$BIN/contended" "$1" 600)
    launch shm 2 reprise record -d log --save-every 0.2 --keep 2 "${program[@]}" | sort >recorded
    reprise inspect --json log | jq '.saved[].number' >kept
    [[ -s kept ]] || skip "the run was over before its first save"
    for number in $(<kept); do
        launch shm 2 reprise replay --strict -d log --checkpoint "$number" "${program[0]}" | sort |
            diff recorded -
    done
    timeout -k 5 "$TIME_LIMIT" reprise replay --strict -d log --checkpoint "$number" --rank 1 \
        "${program[0]}" | diff <(grep '^rank 1:' recorded) -
}
for ((seed = SEED; seed < SEED + PROGRAMS / 25; seed++)); do
    test_case "program $seed replays from its checkpoints" from_checkpoints "$seed"
done

record() {
    launch shm 1 reprise record -d log "$BIN/wayward" "$@" >recorded
    expect_match '^[1-9][0-9]* events' recorded
}

# replay SCENE TWIST [OPTION...]
replay() {
    timeout -k 5 "$TIME_LIMIT" reprise replay -d log --rank 0 "${@:3}" "$BIN/wayward" "$1" "$2"
}

# ends_as_recorded SCENE TWIST [OPTION...]
ends_as_recorded() {
    replay "$@" >replayed 2>err || fail "$(<err)"
    diff recorded replayed
}

polls_may_differ() {
    record polls
    ends_as_recorded polls fewer --strict
    ends_as_recorded polls more --strict
}

a_thread_is_late() {
    export OMPI_MCA_vprotocol_pessimist_patience=0.5s
    record late
    ends_as_recorded late slow --strict
    expect_failure 'goes on with a send .* by thread 1, which has not come' replay late never
}

another_thread_calls() {
    record pool
    ends_as_recorded pool other
    expect_match 'thread 0 makes the call of event [0-9]+, which thread 1 made' err
}

a_lock_is_left_out() {
    record locks
    ends_as_recorded locks fewer
    expect_match 'thread 1 has not taken the lock that it took next' err
}

a_thread_is_left_out() {
    record idle
    ends_as_recorded idle single --strict
    rm -r log
    record idle-wait
    ends_as_recorded idle-wait single --strict
}

a_callback_starts_a_thread() {
    record pool inside
    ends_as_recorded pool inside --strict
}

a_protected_run_lacks_the_order() {
    launch shm 1 reprise protect -d log "$BIN/wayward" late
    expect_failure 'this recording lacks their order' replay late slow
}

test_case "a thread may poll more or less often" polls_may_differ
test_case "a slow thread is waited for, and one that never comes is named" a_thread_is_late
test_case "a call in another thread is reported, and goes on" another_thread_calls
test_case "a lock that is left out is reported, and the replay goes on" a_lock_is_left_out
test_case "a thread that made no call may be left out" a_thread_is_left_out
test_case "the first thread may start inside an MPI call" a_callback_starts_a_thread
test_case "a protected run's threads are not replayed by chance" a_protected_run_lacks_the_order
