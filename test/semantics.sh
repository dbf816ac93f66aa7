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

traces_epochs() {
    launch shm 2 --mca osc_base_verbose 40 reprise run "$BIN/rma_self" every_epoch 2>trace
    expect_match 'osc/pt2pt: window [0-9]+, rank 1: lock rank 1, exclusive' trace
    expect_match 'osc/pt2pt: window [0-9]+, rank 0: post, 1 origins' trace
    run_program shm 2 rma_self every_epoch 2>trace
    expect_no_match 'osc/pt2pt:' trace
}
test_case "osc_base_verbose traces epochs" traces_epochs

traces_a_reconnect() {
    launch tcp 2 --mca pml_base_verbose 60 reprise protect -d log --kill-at 1:150 \
        "$BIN/victim" plain 200 2>trace
    expect_match 'pml/custom: .*connected by TCP' trace
    expect_match 'pml/custom: .*disconnect, with [0-9]+ messages' trace
    expect_match 'pml/custom: .*reconnect as generation [1-9]' trace
}
test_case "pml_base_verbose traces a reconnect" traces_a_reconnect
