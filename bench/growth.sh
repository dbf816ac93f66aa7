# shellcheck shell=bash
# The suite `scale` of bench/logs: what grows with the number of ranks in a protected job, on halo.c.
# Ranks share the cores, so each time is also given for one rank: times the cores, over the ranks.

CORES=$(env -u OMP_NUM_THREADS nproc) # nproc would print that variable
# Starting 64 ranks takes seconds, so by default each failure is timed once.
readonly FAILURES=${REPEATS:-1}

# row TITLE...: for each number on standard input.
row() {
    awk -v title="$*" -v ranks="$ranks" '{ print title "\t" ranks "\t" $1 }'
}

# time_rows TITLE: the same for milliseconds.
time_rows() {
    local times
    times=$(cat)
    row "$1, ms" <<<"$times"
    awk -v cores="$CORES" -v ranks="$ranks" '{ print $1 * (cores < ranks ? cores / ranks : 1) }' <<<"$times" |
        row "$1, ms of CPU a rank"
}

# await COMMAND...: polls it while the job runs.
await() {
    until "$@" 2>/dev/null; do
        kill -0 "$job" 2>/dev/null || { cat errors >&2 && exit 1; }
        sleep 0.1
    done
}

# start_halo VERB [OPTION...]: returns after the timed steps. The job runs until end_halo.
start_halo() {
    local binding=(--bind-to core)
    ((ranks <= CORES)) || binding=(--bind-to none --mca mpi_yield_when_idle 1)
    rm -rf log leaders errors steps
    touch hold
    # shellcheck disable=SC2016 # each rank's shell expands these
    timeout 120 "$MPIRUN" -n "$ranks" --oversubscribe "${binding[@]}" \
        sh -c 'echo $$ >>leaders && exec "$@" 2>>errors' sh reprise "$@" ./halo >steps &
    job=$!
    await grep -q '^100 ' steps
}

end_halo() {
    rm hold
    wait "$job" || { cat errors >&2 && exit 1; }
}

# kib_a_rank PID...: their proportional share of memory.
kib_a_rank() {
    printf '/proc/%s/smaps_rollup\n' "$@" | xargs cat |
        awk -v ranks="$ranks" '$1 == "Pss:" { sum += $2 } END { print sum / ranks }'
}

# memory_rows WHEN: the process that the launcher starts leads its rank's group, and is the keeper.
memory_rows() {
    local leaders all
    mapfile -t leaders <leaders
    mapfile -t all < <(pgrep -g "$(paste -s -d , leaders)")
    kib_a_rank "${all[@]}" | row "memory of a rank $1, KiB"
    if [[ -d log ]]; then
        kib_a_rank "${leaders[@]}" | row "memory of a keeper $1, KiB"
    fi
}

# traffic_rows TITLE TRACE [BASELINE]: the control messages that keepers got from other keepers, and
# the connections that those came by, beyond the baseline's.
traffic_rows() {
    awk -v title="$1" -v trace="$2" -v ranks="$ranks" '
        function report(what, counts,    rank, sum, most) {
            for (rank in counts) {
                sum += counts[rank]
                most = counts[rank] > most ? counts[rank] : most
            }
            printf "%s, %s to the mean rank\t%d\t%f\n", title, what, ranks, sum / ranks
            printf "%s, %s to the busiest\t%d\t%d\n", title, what, ranks, most
        }
        / trace: keeper: receives / && $3 + 0 != $(NF - 2) + 0 {
            weight = FILENAME == trace ? 1 : -1
            messages[$3] += weight
            connections[$3] += seen[FILENAME, $3, $(NF - 2)]++ ? 0 : weight
        }
        END { report("messages", messages); report("connections", connections) }' "${@:2}"
}

has_checkpoints() {
    (($(wc -l <log/rank-0/costs) > $1))
}

# failure_rows TITLE WHO: rank 1 is killed a few steps after checkpoint 0, so little is repeated. The
# longest time between two steps covers all of the recovery that the program waits for.
failure_rows() {
    local options=(protect -d log --every 0 --rollback "$2" --kill-at 1:100)
    for _ in $(seq "$FAILURES"); do
        start_halo "${options[@]}"
        end_halo
        grep -q 'died of signal' errors || { echo "bench: no rank was killed." >&2 && exit 1; }
        awk 'NR > 1 && $2 - last > most { most = $2 - last } { last = $2 } END { print most }' steps |
            time_rows "$1"
    done
    # Tracing takes time, so it gets a job of its own.
    OMPI_MCA_vprotocol_base_verbose=40 start_halo "${options[@]}"
    memory_rows "after $1"
    end_halo
    traffic_rows "$1" errors undisturbed
}

scale_rows() {
    local ranks job
    for ranks in ${RANKS:-2 8 32 64}; do
        start_halo run
        memory_rows "under run"
        end_halo

        OMPI_MCA_vprotocol_base_verbose=40 start_halo protect -d log --every 0
        memory_rows "under protect"
        end_halo
        mv errors undisturbed
        traffic_rows "a checkpoint and the final barrier" undisturbed

        start_halo protect -d log --every 0.1
        await has_checkpoints 5
        column pause_us log/rank-0/costs | awk '{ print $1 / 1000 }' | time_rows "a checkpoint's pause"
        end_halo

        failure_rows "one rank's recovery" rank
        failure_rows "a rollback" job
    done
}

scale() {
    "$MPICC" -O2 "$SOURCE/bench/halo.c" -o halo
    trap 'rm -f hold' EXIT
    scale_rows >growth.tsv
    awk -f "$SOURCE/bench/median.awk" -f "$SOURCE/bench/growth.awk" growth.tsv
}
