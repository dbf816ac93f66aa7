#!/usr/bin/env bash
# reprise inspect, on recordings of real jobs.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

readonly LOG='my log é'

# record_gather RANKS [ARGUMENT...]
record_gather() {
    launch shm "$1" reprise record -d "$LOG" "$BIN/gather" "${@:2}"
}

# expect_json EXPECTED FILTER
expect_json() {
    reprise inspect "$LOG" --json >report.json || true
    expect_equal "$1" "$(jq -c "$2" report.json)"
}

expect_count() {
    expect_equal "$1" "$(xmllint --xpath "count(//*[@id='$2']/*[@class='$3'])" picture.svg)"
}

reports_and_draws_a_run() {
    record_gather 3 $'"odd\\\n\xff<'
    reprise inspect "$LOG" >report
    expect_match '^Ending +every rank finished' report
    expect_match '^Integrity +intact' report
    expect_match '^ +2 +78\.1 KiB +- +-$' report
    expect_match 'a send of 8000 bytes to rank 0 with tag 9' report
    expect_json '[3,true,true,"\"odd\\\n�<"]' '[.size, .finished, .intact, .arguments[1]]'
    expect_json '[[20,0,120000],[0,40000,0],[0,80000,0]]' \
        '[.ranks[] | [.wildcard_matches, .bytes_out, .bytes_in]]'
    expect_json '[{"to":0,"messages":10,"bytes":40000}]' '.ranks[1].traffic'

    reprise inspect "$LOG" --svg picture.svg
    expect_count 20 messages wildcard
    expect_count 3 events finished
    reprise inspect "$LOG" --svg picture.svg --event end --steps 4
    expect_count 3 events wildcard
}

# Rank 0 serves the window from inside its waits, so the log has those steps after their waits.
draws_one_sided_steps_in_order() {
    "$MPICC" "$SOURCE/examples/task_farm.c" -o farm
    launch shm 3 reprise record -d "$LOG" ./farm 20
    reprise inspect "$LOG" --svg picture.svg --steps 500
    expect_count 22 messages wildcard
    sed -En "s/^<path class='(named|one-sided)'.*<title>rank 1,.*: (MPI_\w+, at )?(a|got) .*/\1-\3/p" picture.svg |
        tr '\n' ' ' >worker
    # The rounds of MPI_Win_free's barrier can overtake each other, and the last answer too.
    expect_match '^(named-a named-got one-sided-a one-sided-got )*named-a (one-sided-got )*named-got (one-\S+ )+$' \
        worker
}

lists_failures() {
    launch shm 3 reprise protect -d "$LOG" --kill-at 1:4 "$BIN/gather"
    reprise inspect "$LOG" >report
    expect_match '^ +1 +[0-9.]+ m?s +9 +4( +[0-9.]+ m?s){3} +[0-9]+ +[0-9.]+ (Ki)?B +this rank$' report
    expect_json '[[],[[9,4]],[]]' '[.ranks[].failures | map([.signal, .event])]'
}

counts_without_payloads() {
    launch shm 14 reprise record -d "$LOG" --no-payloads "$BIN/gather"
    expect_json '[false,520000]' '[.payloads, .ranks[13].bytes_out]'
    reprise inspect "$LOG" --last 0 >report
    expect_match '^ +13 +0 +10 +508 KiB' report
    expect_no_match 'Last calls' report
}

blames_the_rank_that_crashed() {
    expect_failure 'signal 11' record_gather 3 crash
    reprise inspect "$LOG" >report
    expect_match '^Ending +rank 2 died of signal 11' report
    expect_json '[false,true,"signalled",11]' \
        '[.finished, .intact, .ranks[2].ending, .ranks[2].ending_code]'
}

finds_damage() {
    record_gather 4
    printf X | dd of="$LOG/rank-3/to-0/0000000000000000.data" bs=1 seek=100 conv=notrunc
    truncate -s 70 "$LOG/rank-2/calls/0000000000000000"
    rm -r "$LOG/rank-0"
    expect_failure 'NOT INTACT' reprise inspect "$LOG"
    expect_match 'rank-0 is missing' failure
    expect_match 'rank-2/calls/0+ was cut short' failure
    expect_match 'rank-3/to-0/0+\.data fails its checksum' failure
    expect_json '["missing","intact","damaged","damaged"]' '[.ranks[].integrity]'
    expect_failure 'rank-0 is missing' reprise inspect "$LOG" --svg picture.svg
    xmllint --noout picture.svg
}

names_a_damaged_index() {
    record_gather 1
    mkdir -p "$LOG/reprise-saved"
    echo rubbish >"$LOG/reprise-saved/index"
    expect_failure 'reprise-saved/index' reprise inspect "$LOG"
    expect_failure 'reprise-saved/index' reprise inspect "$LOG" --json
    expect_failure 'reprise-saved/index' reprise inspect "$LOG" --perfetto trace.json
}

# expect_damage REGEX COMMAND...: the command, run in a copy of the log, damages it.
expect_damage() {
    rm -rf copy
    cp -r "$LOG" copy
    (cd copy && "${@:2}")
    expect_failure "$1" reprise inspect copy
    expect_match 'NOT INTACT' failure
}

finds_lost_ends() {
    local first=0000000000000000
    record_gather 2
    expect_damage 'matches/0+ was cut short' truncate -s 65 rank-0/matches/$first
    expect_damage 'matches/0+ was cut short' truncate -s 0 rank-0/matches/$first
    expect_damage 'to-0/0+ was cut short' truncate -s 100 rank-1/to-0/$first
}

accepts_a_cut_after_a_crash() {
    expect_failure 'signal 11' record_gather 2 crash
    truncate -s 70 "$LOG/rank-1/calls/0000000000000000"
    reprise inspect "$LOG" >report
    expect_match 'rank 1: a file was cut short' report
}

explains_bad_usage() {
    expect_failure 'which directory' reprise inspect
    expect_failure 'cannot read absent' reprise inspect absent
    expect_failure 'holds no recording' reprise inspect .
    record_gather 1
    expect_failure 'only one of' reprise inspect "$LOG" --json --svg picture.svg
    expect_failure 'choose what --svg draws' reprise inspect "$LOG" --rank 0
    expect_failure '--rank takes .* 0 to 0' reprise inspect "$LOG" --svg picture.svg --rank 1
    expect_failure '--event takes' reprise inspect "$LOG" --svg picture.svg --event 99999
    expect_failure 'cannot write /dev/full' reprise inspect "$LOG" --svg /dev/full
    # shellcheck disable=SC2016  # the inner shell expands it
    expect_failure 'cannot write the output' sh -c 'reprise inspect "$0" >/dev/full' "$LOG"
}

test_case "a run is reported and drawn" reports_and_draws_a_run
test_case "one-sided steps are drawn in order" draws_one_sided_steps_in_order
test_case "failures are listed" lists_failures
test_case "a wide run without payloads is counted" counts_without_payloads
test_case "the rank that crashed is blamed" blames_the_rank_that_crashed
test_case "damage is found" finds_damage
test_case "every form of the report names a damaged index of saved checkpoints" names_a_damaged_index
test_case "a finished recording must have the ends of its streams" finds_lost_ends
test_case "a rank that crashed may have a cut stream" accepts_a_cut_after_a_crash
test_case "bad usage is explained" explains_bad_usage
