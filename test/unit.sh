#!/usr/bin/env bash
# The cmocka programs, which make names in UNIT_BINARIES.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# The sanitizers' fixed address ranges clash with the wide randomization of newer kernels.
fixed_layout=(setarch -R)
setarch -R true 2>/dev/null || fixed_layout=()

for program in ${UNIT_BINARIES:-}; do
    test_case "${program#test/bin/}" timeout "$TIME_LIMIT" "${fixed_layout[@]}" "$BUILD/$program"
done
