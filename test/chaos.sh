#!/usr/bin/env bash
# `make chaos`: at least CHAOS_KILLS kills at random moments, shared among the transports and the
# kinds of program. CHAOS_SEED is the first seed.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

: "${CHAOS_KILLS:=1000}" "${CHAOS_SEED:=1}"
TIME_LIMIT=300
transports=(shm tcp hosts)
kinds=(messages collectives windows all fickle)
share=$((CHAOS_KILLS / (${#transports[@]} * ${#kinds[@]}) + 1))
TALLY=$(mktemp)
UNEXPECTED=.

first_seed=$CHAOS_SEED
for transport in "${transports[@]}"; do
    for kind in "${kinds[@]}"; do
        test_case "$kind over $transport" chaos_until "$transport" "$kind" "$first_seed" 80 "$share"
        first_seed=$((first_seed + 101))
    done
done
awk '{ kills += $1 } END { print "chaos: " kills + 0 " kills survived in " NR " jobs" }' "$TALLY"
rm "$TALLY"
