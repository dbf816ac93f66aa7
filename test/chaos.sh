#!/usr/bin/env bash
# `make chaos`: at least CHAOS_KILLS kills at random moments, shared among the transports and the
# kinds of program. CHAOS_SEED is the first seed, and CHAOS_JOBS jobs run at a time.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

: "${CHAOS_KILLS:=1000}" "${CHAOS_SEED:=1}" "${CHAOS_JOBS:=$(nproc)}"
TIME_LIMIT=300
transports=(shm tcp hosts)
kinds=(messages collectives windows all sparse fickle drifting threads progress memory pointer absent)
share=$((CHAOS_KILLS / (${#transports[@]} * ${#kinds[@]}) + 1))
# Each case gets several seeds, and so several settings.
MOST_KILLS=$((share / 4 + 10))
TALLY=$(mktemp)
UNEXPECTED=.

first_seed=$CHAOS_SEED
for transport in "${transports[@]}"; do
    for kind in "${kinds[@]}"; do
        while (($(jobs -pr | wc -l) >= CHAOS_JOBS)); do
            wait -n
        done
        test_case "$kind over $transport" chaos_until "$transport" "$kind" "$first_seed" 80 "$share" &
        first_seed=$((first_seed + 101))
    done
done
wait
awk -v seconds="$SECONDS" '{ kills += $1 }
    END { print "chaos: " kills + 0 " kills survived in " NR " jobs and " seconds " s" }' "$TALLY"
rm "$TALLY"
