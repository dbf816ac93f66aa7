#!/usr/bin/env bash
# A user's files in a log directory are never deleted, moved or overwritten.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# plant PATH...: a file of the user's at each path under `log`.
plant() {
    local path
    for path; do
        mkdir -p "$(dirname "log/$path")"
        echo "my $path" >"log/$path"
    done
}

expect_planted() {
    local path
    for path; do
        expect_equal "my $path" "$(<"log/$path")"
    done
}

force_keeps_them() {
    local paths=(notes rank-0/field.dat rank-0/calls/notes rank-1/to-0/notes rank-1/checkpoint-007
        rank-2/out/field.dat rank-3/info)
    plant "${paths[@]}"
    launch_counted shm 3 reprise record -d log "$BIN/gather"
    launch_counted shm 2 reprise record -d log --force "$BIN/gather"
    expect_planted "${paths[@]}"
    expect_equal log/rank-2/out "$(echo log/rank-2/*)"
    reprise inspect log
}

refuses_a_taken_name() {
    plant rank-0/info
    expect_failure 'rank-0/info is not part of a recording' \
        launch shm 1 reprise record -d log --force "$BIN/gather"
    expect_planted rank-0/info
}

resume_keeps_them() {
    local paths=(rank-0/field.dat rank-1/calls/notes earlier/rank-0/field.dat)
    plant "${paths[@]}"
    launch_counted shm 3 reprise record -d log "$BIN/saver"
    launch_counted shm 3 reprise resume -d log "$BIN/saver"
    launch_counted shm 3 reprise resume -d log "$BIN/saver"
    expect_planted "${paths[@]}"
    [[ ! -e log/earlier/rank-1/calls/notes ]]
    reprise inspect log/earlier
}

test_case "--force deletes only the earlier recording" force_keeps_them
test_case "a user's file with one of the log's names is refused" refuses_a_taken_name
test_case "a resume moves and replaces only recordings" resume_keeps_them
