#!/usr/bin/env bash
# Replays from saved checkpoints: those of a recording, and the last of a protected job that crashed.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_exports.sh
. "$(dirname "$0")/lib_exports.sh"
# shellcheck source=test/lib_replay.sh
. "$SOURCE/test/lib_replay.sh"
# shellcheck source=test/lib_saved.sh
. "$SOURCE/test/lib_saved.sh"

export OMPI_MCA_vprotocol_pessimist_patience=2s
RANKS=2

save() {
    reprise save -d log >/dev/null
}

has_paused() {
    kill -0 "$JOB" 2>/dev/null || fail "$(<errors)"$'\n'"the job has ended"
    grep -qsx "pause $1" out-0
}

# run_laps ACTION VERB [OPTION...]: runs $PROGRAM, and calls ACTION in each of its pauses.
run_laps() {
    local lap
    rm -f go-* out-*
    launch_in_background shm "$RANKS" "${APART[@]}" reprise "$2" -d log --force "${@:3}" \
        "${PROGRAM[@]}" 2>errors
    JOB=$!
    for ((lap = 1; lap <= PROGRAM[1]; lap++)); do
        wait_until has_paused "$lap"
        "$1" "$lap"
        touch "go-$lap"
    done
    STATUS=0
    wait "$JOB" || STATUS=$?
    grep -h ^rank out-* >recorded
    rm go-*
}

# expect_laps FIRST [RANK]: stdin has the recorded histories from that lap on.
expect_laps() {
    grep ^rank | sort -s -k 2,2 >replayed || true
    awk -v first="$1" -v rank="${2:-}" '$4 + 0 >= first && (rank == "" || $2 == rank)' recorded >wanted
    [[ -s wanted ]] || fail "no lap is expected"
    diff wanted replayed
}

# whole TRANSPORT [OPTION...]
whole() {
    launch "$1" "$RANKS" reprise replay -d log --strict "${@:2}" "${PROGRAM[@]}"
}

kept() {
    reprise inspect --json log | jq -r '[.saved[].number] | sort | join(" ")'
}

fingerprint() {
    find log laps-* -printf '%p %s %T@\n' | sort | sha256sum
}

replays_from_each_checkpoint() {
    local before rank
    RANKS=3 PROGRAM=("$BIN/rewound" 3)
    run_laps save record --keep 2
    expect_equal "0, " "$STATUS, $(<errors)"
    expect_equal "2 3" "$(kept)"
    expect_exports_agree log
    before=$(fingerprint)

    whole shm 2>errors | expect_laps 2
    expect_match '^reprise: .* lost its beginning, .* from checkpoint 2, the oldest' errors
    expect_equal 1 "$(wc -l <errors)"
    whole tcp --checkpoint 3 --outputs outputs | expect_laps 3
    for rank in 0 1 2; do
        cmp "laps-$rank" "outputs/laps-$rank"
        alone "$rank" --strict --checkpoint 2 "${PROGRAM[@]}" | expect_laps 2 "$rank"
    done
    OMPI_MCA_vprotocol_pessimist_checkpoint=3 alone 1 env "${PROGRAM[@]}" | expect_laps 3 1

    expect_failure 'checkpoint 1, which .* does not keep. It keeps 2, 3\.' \
        alone 1 --checkpoint 1 "${PROGRAM[@]}"
    expect_failure 'holds the program .*/rewound, and this is .*/racy' alone 1 "$BIN/racy" 1 1
    expect_failure 'recorded with 3 ranks, but this job has 2' \
        launch shm 2 reprise replay -d log "${PROGRAM[@]}"
    expect_failure 'only .reprise replay. can start' \
        launch shm 3 --mca pml custom,v --mca vprotocol pessimist --mca vprotocol_pessimist_dir log \
        --mca vprotocol_pessimist_mode replay reprise run "${PROGRAM[@]}"
    expect_failure 'serve only .reprise replay' reprise resume -d log "${PROGRAM[@]}"
    expect_equal "$before" "$(fingerprint)"

    printf R | dd of=laps-1 conv=notrunc status=none
    whole shm --checkpoint 3 --outputs later 2>errors | expect_laps 3
    expect_no_match . errors
    cmp outputs/laps-1 later/laps-1

    cp -a log copy && rm -r log laps-*
    whole shm -d copy --checkpoint 3 | expect_laps 3
    alone 2 -d copy --checkpoint 3 "${PROGRAM[@]}" | expect_laps 3 2
    [[ ! -e log && ! -e laps-0 ]]
}
test_case "a recording replays from each checkpoint that it keeps" replays_from_each_checkpoint

gdb_stops_in_a_restored_rank() {
    skip_if_sanitized
    PROGRAM=("$BIN/rewound" 2)
    run_laps save record --save-every 1h
    whole shm | expect_laps 1

    alone 1 --checkpoint 2 gdb -nx -batch -ex 'break report' -ex run -ex 'print lap' \
        -ex 'print history' -ex delete -ex 'break PMPI_Win_free' -ex continue -ex bt -ex delete \
        -ex continue -ex 'break pessimist_isend' -ex run --args "${PROGRAM[@]}" >session 2>&1
    expect_match 'Breakpoint 1.* report \(.*=2\) at .*rewound.c:[0-9]+$' session
    expect_match '^[0-9]+\s+.void. fprintf\(file' session
    expect_match '^.1 = 2$' session
    expect_match "^.2 = $(sed -n 's/^rank 1 lap 2: //p' recorded)$" session
    expect_match 'Breakpoint 2.* P?MPI_Win_free' session
    expect_match '^#[12] .* main .*rewound.c' session
    expect_match 'exited normally' session
    expect_match 'hit Breakpoint 3.* pessimist_isend' session
}
test_case "gdb stops in a rank that is restored from a checkpoint" gdb_stops_in_a_restored_rank

# The bytes in the streams of messages, the files in all streams, and the images.
measure() {
    find log/rank-* -path '*/to-*' -type f -printf '%s\n' | awk '{ sum += $1 } END { print sum }'
    find log/rank-*/{calls,matches,clock,kernel,names,times} -type f | wc -l
    find log/reprise-saved -name 'image.*' | wc -l
    du -sb log | cut -f 1
}

a_longer_run_keeps_no_more() {
    local short long
    PROGRAM=("$BIN/rewound" 2 unlogged)
    run_laps save record --keep 1
    mapfile -t short < <(measure)
    PROGRAM=("$BIN/rewound" 20 unlogged)
    run_laps save record --keep 1
    mapfile -t long < <(measure)
    echo "short: ${short[*]}; long: ${long[*]}"
    # Messages are cut into files by size, and an image shares at most twice its size with others.
    ((short[0] > 4000000 && long[0] < short[0] + short[0] / 10))
    ((long[1] <= short[1] + 4 * RANKS && long[2] == RANKS && long[3] < 3 * short[3]))
    alone 0 "${PROGRAM[@]}" 2>errors | expect_laps 20 0
    expect_match 'could not log' errors
}
test_case "a run ten times longer keeps no more log" a_longer_run_keeps_no_more

# debug_as_told LAP: runs the commands of the crash message, which lead to that lap and the crash.
debug_as_told() {
    local command
    grep -A 2 'Debug it with$' errors | grep -E '^ +(mpirun|reprise) ' >commands
    while read -ra command; do
        if [[ ${command[0]} == mpirun ]]; then
            expect_failure 'Segmentation fault' launch shm "${command[@]:2}" </dev/null
        else
            expect_equal "gdb --args" "${command[*]:8:2}"
            timeout "$TIME_LIMIT" "${command[@]:0:9}" -nx -batch -ex run -ex bt "${command[@]:9}" \
                >session 2>&1 </dev/null
        fi
    done <commands
    expect_laps "$1" 1 <session
    expect_match 'received signal SIGSEGV' session
    expect_match ' main .*rewound.c' session
}

a_recording_crashes() {
    skip_if_sanitized
    PROGRAM=("$BIN/rewound" 2 crash)
    run_laps save record --keep 2 --no-payloads
    expect_equal 139 "$STATUS"
    expect_no_match 'restarting' errors
    expect_failure 'checkpoint 2 --payloads-for 1' alone 1 --checkpoint 2 "${PROGRAM[@]}"
    debug_as_told 2
}
test_case "a recording without payloads crashes, and is debugged as it says" a_recording_crashes

has_more_checkpoints_than() {
    (($(wc -l <log/rank-0/costs) > $1))
}

# The first lap has a save, and the second only checkpoints in memory.
save_and_then_wait() {
    if (($1 == 1)); then
        save
    else
        wait_until has_more_checkpoints_than $(($(wc -l <log/rank-0/costs) + 1))
    fi
}

a_protected_job_crashes() {
    local last
    skip_if_sanitized
    PROGRAM=("$BIN/rewound" 2 crash)
    run_laps save_and_then_wait protect --every 0.3 --rollback rank
    expect_equal 139 "$STATUS"
    last=$(grep -Po 'saves checkpoint \K[0-9]+' errors)
    expect_match "reprise replay -d .* --checkpoint $last --rank 1 gdb" errors
    reprise inspect --json log | jq -e ".saved | any(.number == $last)"
    expect_failure "does not keep. It keeps $last\." alone 1 --checkpoint 99999 "${PROGRAM[@]}"
    expect_failure 'Segmentation fault' whole shm
    expect_match "from checkpoint $last, the oldest" failure
    alone 1 gdb -nx -batch -ex run -ex 'print history' --args "${PROGRAM[@]}" >session 2>&1
    expect_match 'received signal SIGSEGV' session
    expect_match "^.1 = $(sed -n 's/^rank 1 lap 2: //p' recorded)$" session
}
test_case "a protected job that crashes leaves its last interval to replay" a_protected_job_crashes

# replays_a_changed_input RANKS STEP...
replays_a_changed_input() {
    RANKS=$1 PROGRAM=("$BIN/reread" "${@:2}")
    make_restart_file
    launch shm "$RANKS" reprise record -d log "${PROGRAM[@]}" >recorded
    expect_equal over "$(head -c 4 restart)"
    expect_equal 1 "$(find log -name 'input-*' | wc -l)"
    alone $((RANKS - 1)) --strict "${PROGRAM[@]}" >replayed 2>&1
    expect_equal $'read old0\nread old1' "$(<replayed)"
}
test_case "a large input is kept when another rank overwrites it" \
    replays_a_changed_input 2 init 1o 1r 1c 0w 0W
test_case "a large input is kept when a rank that had it open overwrites it" \
    replays_a_changed_input 2 init 0w 1o 1r 1c 0W
test_case "a large input from before MPI_Init is kept once" \
    replays_a_changed_input 2 ao ar ac init aw aW
test_case "a large input is kept when it is overwritten before MPI_Init" \
    replays_a_changed_input 1 ao ar ac aw aW init
