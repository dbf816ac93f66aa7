# shellcheck shell=bash
# What the suites that kill ranks share. Jobs log to ./log.

# protect TRANSPORT RANKS [OPTION...] PROGRAM...
protect() {
    launch "$1" "$2" reprise protect -d log "${@:3}"
}

protect_in_background() {
    launch_in_background "$1" "$2" reprise protect -d log "${@:3}"
}

is_running() {
    [[ -e log/rank-$1/pid ]]
}

# kill_worker RANK: sends SIGKILL from outside, if the pid on file is still a process of this case.
kill_worker() {
    local pid
    { read -r pid <"log/rank-$1/pid" && [[ /proc/$pid/cwd -ef . ]] && kill -9 "$pid"; } 2>/dev/null
}

# failures_of RANK: how many are on record.
failures_of() {
    if [[ -e log/rank-$1/failures ]]; then
        failure_column "$1" signal | grep -cvx 0 || true
    else
        echo 0
    fi
}

# has_recovered RANK COUNT: it has failed that often, and caught up since.
has_recovered() {
    (($(failures_of "$1") == $2)) && [[ $(failure_column "$1" recover_us | tail -n 1) != - ]]
}

# failure_column RANK NAME: one value for each failure.
failure_column() {
    awk -v name="$2" 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == name) column = i; next }
        { print $column }' "log/rank-$1/failures"
}

# case_processes REGEX: the pids of those with such a name that run in this case's directory.
case_processes() {
    local pid
    for pid in $(pgrep -x "$1"); do
        if [[ /proc/$pid/cwd -ef . ]]; then
            echo "$pid"
        fi
    done
}

no_process_is_left() {
    [[ -z $(case_processes 'reprise-keeper|reprise-dormant|victim|chaos|entangled') ]]
}

# expect_one_history RANKS ROUNDS: after test/mpi/chaos.c, run APART with stderr in `err`. What
# Open MPI says of dead peers depends on the moment, so it counts only if it matches UNEXPECTED.
expect_one_history() {
    local rank
    for ((rank = 0; rank < $1; rank++)); do
        expect_equal $(($2 + 1)) "$(wc -l <"history-$rank")"
        expect_match "^rank $rank agrees" "history-$rank"
        diff "history-$rank" "out-$rank"
    done
    expect_equal '' "$(grep -E "${UNEXPECTED:-reprise: }" err | grep -Ev 'restarting from|plm:.*setpgid')"
}

# The same for the kind fickle, and for test/mpi/entangled.c. Their stdout has the lines of undone
# histories too, but none twice.
expect_last_history() {
    local rank
    for ((rank = 0; rank < $1; rank++)); do
        expect_equal "$(seq 0 $(($2 - 1)))" "$(awk '/round/ { print $4 }' "history-$rank")"
        expect_match "^rank $rank agrees" "history-$rank"
        expect_equal '' "$(comm -13 <(sort "out-$rank") <(sort "history-$rank"))"
        expect_equal '' "$(sort "out-$rank" | uniq -d)"
        diff <(grep round "history-$rank") <(grep "^rank $rank " shared)
    done
    expect_equal '' "$(grep -E "${UNEXPECTED:-reprise: }" err |
        grep -Ev 'restarting from|all ranks roll back|is set aside|plm:.*setpgid')"
}

# ends_as_clean_run RANKS 'OPTION...' PROGRAM...: protected with those options, it prints the same
# and leaves the same files as under `reprise run`. Only rank 0 may print.
ends_as_clean_run() {
    local options
    read -ra options <<<"$2"
    if [[ ! -e clean ]]; then
        mkdir clean
        (cd clean && launch shm "$1" reprise run "${@:3}" >out)
    fi
    rm -rf killed
    mkdir killed
    (cd killed && protect shm "$1" "${options[@]}" "${@:3}" >out 2>../err) || fail "$(<err)"
    diff -r -x log clean killed
    expect_match 'rank 0: died' err
    expect_match 'rank 1: died' err
}

# nap MILLISECONDS: for a random time below that.
# A `read -t` would spare a process, but bash 5.2 can then block SIGCHLD and miss a job's end.
nap() {
    local time
    printf -v time '0.%06d' $(((RANDOM << 15 | RANDOM) % ($1 * 1000) + 1))
    sleep "$time"
}

# kill_some RANKS SPARED: one, several or all of the others at once. Adds their number to KILLS.
kill_some() {
    local rank victims=$((1 << RANDOM % $1))
    case $((RANDOM % 8)) in
    0) victims=-1 ;;
    1 | 2) victims=$RANDOM ;;
    esac
    for ((rank = 0; rank < $1; rank++)); do
        if ((victims >> rank & 1 && rank != $2)) && kill_worker "$rank"; then
            KILLS=$((KILLS + 1))
        fi
    done
}

# chaos TRANSPORT KIND SEED ROUNDS: runs test/mpi/chaos.c or entangled.c, and kills its ranks at
# random moments, often again while they recover, up to about MOST_KILLS times. Odd seeds spare a
# rank. Sets KILLS to the number that hit.
chaos() {
    local transport=$1 kind=$2 seed=$3 rounds=$4 ranks=4 job rank lines due=1
    local pace=('--every=0.05' '--every=0.3' '--log-limit=4M' '--every=0.01')
    local policy=--strict check=expect_one_history program=chaos options=()

    [[ $kind != sparse && $kind != drifting ]] || ranks=7
    case $kind in
    messages | collectives | windows | all | sparse) ;;
    *)
        check=expect_last_history
        policy=--rollback=auto
        ((seed % 3 != 0)) || policy=--rollback=job
        [[ $kind == fickle || $kind == drifting ]] || program=entangled
        [[ $kind != progress ]] || options=(--mca osc_pt2pt_progress_thread 1)
        ;;
    esac
    RANDOM=$seed
    KILLS=0
    rm -f out-* shared records booth-*
    : >out-0
    local spared=$((seed % 2 == 1 ? RANDOM % ranks : -1))
    launch_in_background "$transport" "$ranks" "${options[@]}" "${APART[@]}" \
        reprise protect -d log "$policy" "${pace[seed / 2 % 4]}" --max-restarts 100000 \
        "$BIN/$program" "$kind" "$seed" "$rounds" 2>err
    job=$!
    # Kills keep pace with the output, so a slow machine still gets through.
    while ((KILLS < ${MOST_KILLS:-40})) && kill -0 "$job" 2>/dev/null; do
        mapfile lines <out-0
        if ((${#lines[@]} >= due)); then
            due=$((${#lines[@]} + 1 + RANDOM % 3))
            kill_some "$ranks" "$spared"
            while ((RANDOM % 3 == 0)); do
                nap 40
                kill_some "$ranks" "$spared"
            done
        fi
        nap 8
    done
    wait "$job" || fail "$(grep -v 'restarting from' err)"$'\n'"seed $seed: the job failed"

    "$check" "$ranks" "$rounds"
    expect_equal 0 "$(failures_of "$spared")"
    KILLS=0
    for ((rank = 0; rank < ranks; rank++)); do
        KILLS=$((KILLS + $(failures_of "$rank")))
    done
}

# chaos_until TRANSPORT KIND SEED ROUNDS KILLS: chaos with one seed after another, until that many
# kills have hit. Adds a line with each job's number to the file $TALLY.
chaos_until() {
    local seed=$3 total=0
    [[ $1 != hosts ]] || make_hosts
    for (( ; total < $5; seed++)); do
        ((seed < $3 + $5 + 20)) || fail "the kills do not hit"
        rm -rf log
        chaos "$1" "$2" "$seed" "$4"
        total=$((total + KILLS))
        echo "$KILLS" >>"${TALLY:-tally}"
    done
}
