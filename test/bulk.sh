#!/usr/bin/env bash
# Logs that are busy enough to have their files recycled.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_replay.sh
. "$(dirname "$0")/lib_replay.sh"
# shellcheck source=test/lib_recovery.sh
. "$SOURCE/test/lib_recovery.sh"

replays() {
    launch shm 2 reprise record -d log "$BIN/bulk" 9000 | sort >recorded
    expect_equal '' "$(find log -name 'spare-*')"
    reprise inspect log
    launch shm 2 reprise replay --strict -d log "$BIN/bulk" 9000 | sort | diff recorded -
    alone 1 "$BIN/bulk" 9000 | diff <(echo 'rank 1 checked 9000 messages') -
}

# survives TRANSPORT OPTION...
survives() {
    protect "$1" 2 --strict "${@:2}" --kill-at 1:14000,0:21000,1:22000,1:33000,0:34000 \
        "$BIN/bulk" 18000 >out 2>err || fail "$(<err)"
    expect_equal 2 "$(grep -c 'checked 18000 messages' out)"
    expect_equal '2 3' "$(failures_of 0) $(failures_of 1)"
    expect_equal '' "$(find log -name 'spare-*')"
}

test_case "a large recording replays" replays
test_case "a large log is resent from its start" survives shm
test_case "a large log is resent while it is trimmed" survives tcp --log-limit 64M
test_case "heavy traffic goes back with all ranks" survives shm --every 0.5 --rollback job
