#!/usr/bin/env bash
# One-sided cases that need time, 5 GiB of memory or OpenCoarrays: `make check-rma`.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# One of the coarray tests makes 786,000 round trips, and on a busy machine each takes a time slice.
TIME_LIMIT=900
COARRAYS=$(dpkg --listfiles libcoarrays-openmpi-dev 2>/dev/null | grep -- '-tests$')

many_seeds() {
    local seed
    for seed in {10..29}; do
        run_program "$1" $((2 + seed % 5)) rma_model "$seed" 40
    done
}

# images_for NAME: most of OpenCoarrays' tests are written for a certain number.
images_for() {
    case $1 in
    sendget_convert_* | strided_sendget) echo 3 ;;
    alloc_comp_multidim_shape | coarray_distributed_transpose | get_array | send_array) echo 2 ;;
    issue-515-* | issue-552-*) echo 2 ;;
    issue-493-* | sync_team | team_number) echo 8 ;;
    *) echo 4 ;;
    esac
}

# With osc/sm left out, every window is ours on either transport.
coarray() {
    local options=(--mca osc pt2pt --mca osc_pt2pt_report 1)
    launch "$1" "$(images_for "$2")" "${options[@]}" reprise run "$COARRAYS/$2" >output 2>&1 ||
        fail "$(tail -n 40 output)"
    expect_match '[Tt]est [Pp]assed' output
    expect_match 'osc_pt2pt_windows=[1-9]' output
}

on_both "random programs from many seeds" many_seeds
on_both "transfers over 2 GiB" run_program 2 rma_limits huge

if [[ -z $COARRAYS ]]; then
    test_case "OpenCoarrays" fail "libcoarrays-openmpi-dev is missing: run ./quickstart deps programs"
    exit
fi
for program in "$COARRAYS"/*; do
    case ${program##*/} in
    image_fail* | issue-488-*) ;; # docs/one-sided.md says why
    *) on_both "OpenCoarrays' ${program##*/}" coarray "${program##*/}" ;;
    esac
done
