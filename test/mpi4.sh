#!/usr/bin/env bash
# What Open MPI 5.0 adds: parts of MPI 4, ULFM and accelerators.
# These run only on Open MPI 5, so no case is left out.
export SHARE=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# runs TRANSPORT NAME [ARGUMENT]
runs() {
    launch_counted "$1" 4 reprise run "$BIN/mpi4/$2" "${@:3}"
    expect_match 'pml_custom_messages_sent=[1-9]' counters
}

# With no TCP to try instead, the ring must tell that its writer has left.
outlives_a_sender() {
    launch_counted shm 4 --mca btl self,sm reprise run "$BIN/mpi4/early_exit"
    expect_match 'rank 0: .*pml_custom_messages_received=4[5-9][0-9] ' counters
}

refuses_ulfm() {
    expect_failure 'pml/custom does not support ULFM' \
        launch shm 2 --with-ft ulfm "$@" "$BIN/p2p_rules"
}

refuses_ulfm_by_name() {
    eval "$(reprise env)"
    refuses_ulfm --mca pml custom
}

# with_a_gpu COMMAND...
with_a_gpu() {
    launch shm 2 env OMPI_MCA_accelerator=mock OMPI_MCA_mca_base_component_path="$BIN/mock" "$@"
}

# refuses_gpu_buffers 'CALL...' VERB [OPTION...]
refuses_gpu_buffers() {
    local call
    with_a_gpu reprise "${@:2}" "$BIN/mpi4/gpu_buffers" none
    for call in $1; do
        expect_failure 'rank 0: .* is in GPU memory' \
            with_a_gpu reprise "${@:2}" "$BIN/mpi4/gpu_buffers" "$call"
    done
}

on_both "a session" runs sessions
on_both "one session after another" runs sessions twice
test_case "a sender that ends its session early" outlives_a_sender
on_both "partitioned communication" runs partitioned
on_both "persistent collectives" runs persistent_collectives
test_case "ULFM is refused" refuses_ulfm reprise run
test_case "ULFM is refused under --mca pml custom" refuses_ulfm_by_name
test_case "host buffers work beside a GPU" with_a_gpu reprise run "$BIN/p2p_rules"
test_case "GPU buffers are refused" refuses_gpu_buffers \
    'send recv bsend irecv send_init mrecv create put get compare attach' run
test_case "GPU buffers are refused while logging" refuses_gpu_buffers \
    'send bsend send_init recv' record --force
