#!/usr/bin/env bash
# What programs rely on in pml/custom and osc/pt2pt, whether or not they are logged.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# replayed TRANSPORT RANKS NAME: it passes when recorded, and in a replay of all ranks and of one.
replayed() {
    launch "$1" "$2" reprise record -d log "$BIN/$3"
    launch "$1" "$2" reprise replay --strict -d log "$BIN/$3"
    timeout "$TIME_LIMIT" reprise replay --strict -d log --rank 0 "$BIN/$3"
}

protected() {
    launch "$1" "$2" reprise protect -d log "$BIN/$3"
}

test_case "own atomics complete at once" run_program shm 3 rma_self
test_case "own atomics with ob1" launch tcp 2 --mca pml ob1 reprise run "$BIN/rma_self"
test_case "own atomics in a replay" replayed shm 2 rma_self
test_case "failed persistent requests stay" run_program shm 2 p2p_failures
test_case "short sends leave at once" run_program tcp 2 p2p_departure
test_case "short sends leave at once under protect" protected tcp 2 p2p_departure
