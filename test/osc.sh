#!/usr/bin/env bash
# One-sided communication. The longer cases are in osc_long.sh.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# Each of these takes TRANSPORT RANKS NAME [ARGUMENT...], as run_program does.
over_ob1() {
    launch "$1" "$2" --mca pml ob1 reprise run "$BIN/$3" "${@:4}"
}

with_thread() {
    OMPI_MCA_osc_pt2pt_progress_thread=1 run_program "$@"
}

# Long batches wait for their receives, and the short ones behind them must not pass.
without_eager_batches() {
    OMPI_MCA_pml_custom_eager_limit=512 run_program "$@"
}

# takes TRANSPORT FLAVOURS: the kinds of window that are ours.
takes() {
    expect_equal "$2" "$(run_program "$1" 2 rma_limits selection | xargs)"
}

# replays_exactly TRANSPORT RANKS NAME [ARGUMENT...]: every byte that is sent must repeat.
replays_exactly() {
    launch "$1" "$2" reprise record -d log "$BIN/$3" "${@:4}"
    launch "$1" "$2" reprise replay --strict -d log "$BIN/$3" "${@:4}"
    timeout "$TIME_LIMIT" reprise replay --strict -d log --rank "${ALONE:-1}" "$BIN/$3" "${@:4}"
}

refuses_to_log_the_thread() {
    expect_failure 'progress thread' launch shm 2 --mca osc_pt2pt_progress_thread 1 \
        reprise record -d log "$BIN/rma_limits" no_calls
}

explains() {
    expect_failure "$2" run_program shm 2 rma_limits "$1"
}

blocking_get() {
    OMPI_MCA_osc_pt2pt_blocking_get=1 run_program shm 2 rma_limits early_read
}

# OpenCoarrays reads what this test gets before it unlocks. Debian's build is static and stripped.
coarray_copies() {
    local program
    program=$(dpkg --listfiles libcoarrays-openmpi-dev 2>/dev/null | grep '/sendget_convert_char_array$') ||
        skip "libcoarrays-openmpi-dev is missing"
    launch tcp 3 --mca osc_pt2pt_report 1 reprise run "$program" >output 2>&1 ||
        fail "$(tail -n 40 output)"
    expect_match '[Tt]est [Pp]assed' output
    expect_match 'osc_pt2pt_windows=[1-9]' output
}

# with_small_rings COMMAND...: no batch of full length fits.
with_small_rings() {
    OMPI_MCA_pml_custom_ring_size=16k "$@"
}

copies_at_once() {
    local status=0
    run_program shm 2 rma_long "$1" || status=$?
    ((status != SKIPPED)) || skip "the kernel denies process_vm_readv"
    expect_equal 0 "$status"
}

on_both "random programs agree with a model" run_program 4 rma_model 1 60
test_case "random programs on 1 rank" run_program shm 1 rma_model 2 20
test_case "random programs on 7 ranks" run_program shm 7 rma_model 3 10
on_both "random programs with ob1" over_ob1 3 rma_model 4 30
test_case "random programs with the progress thread" with_thread shm 3 rma_model 5 30
test_case "random programs with a low eager limit" without_eager_batches shm 3 rma_model 6 30
on_both "data and hints" run_program 2 rma_data
test_case "data with the progress thread" with_thread tcp 2 rma_data
for scene in polls away refused_origin refused_target; do
    test_case "long transfers on a node: $scene" copies_at_once "$scene"
done
on_both "bad calls" run_program 2 rma_errors
on_both "synchronization" run_program 4 rma_sync
on_both "threads" run_program 2 rma_threads
test_case "threads with ob1" over_ob1 shm 2 rma_threads
on_both "ten million operations take bounded memory" run_program 2 rma_limits flood
on_both "calls that complete at once serve origins" run_program 2 rma_limits quick_calls
on_both "the progress thread serves origins" with_thread 2 rma_limits no_calls
test_case "allocated windows go to osc/sm on one node" takes shm "create dynamic"
test_case "allocated windows are ours without shared memory" takes tcp "create dynamic allocate"
test_case "a fatal range error is explained" explains put_outside_window "rank 1's window, which has 24"
test_case "a fatal epoch error is explained" explains put_outside_epoch 'has no access epoch open'
test_case "gets can be made to block" blocking_get
test_case "gets block for OpenCoarrays" coarray_copies
test_case "origins that compute hold up no others" with_small_rings run_program shm 5 rma_away
test_case "origins that compute, with a low eager limit" without_eager_batches tcp 4 rma_away
test_case "origins that compute, with ob1" launch tcp 4 --mca pml ob1 --mca btl_tcp_eager_limit 1024 \
    reprise run "$BIN/rma_away"
ALONE=0 test_case "origins that compute replay exactly" with_small_rings replays_exactly shm 4 rma_away
test_case "locks and epochs replay exactly" replays_exactly shm 4 rma_sync
test_case "the progress thread is not logged" refuses_to_log_the_thread
