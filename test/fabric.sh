#!/usr/bin/env bash
# pml/custom between two hosts over btl/ofi, with libfabric's software provider.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

over_ofi() {
    [[ $("${MPIRUN%/*}/ompi_info" --parsable) == *mca:btl:ofi:* ]] || skip "there is no btl/ofi"
    make_hosts
    launch_counted hosts 4 --mca btl "self,ofi,$1" --mca btl_ofi_mode 2 \
        --mca btl_ofi_provider_include sockets -x FI_SOCKETS_IFACE=wire \
        reprise run "$BIN/mixed_paths"
    cat counters
}

case $OMPI_SERIES in
4.1) test_case "messages keep their order over btl/ofi" over_ofi vader ;;
*) test_case "messages keep their order over btl/ofi" over_ofi sm ;;
esac
