# shellcheck shell=bash
# Recording a racy program and replaying it, for the quick suite and the long one.

# record_racy TRANSPORT PML RANKS SEED ROUNDS [OPTION...]: leaves the histories in `recorded`.
record_racy() {
    launch "$1" "$3" --mca pml "$2" reprise record --force -d log "${@:6}" "$BIN/racy" "$4" "$5" |
        sort >recorded
    expect_equal "$3" "$(grep -c '^rank' recorded)"
}

# replays_whole TRANSPORT PML RANKS SEED ROUNDS
replays_whole() {
    launch "$1" "$3" --mca pml "$2" reprise replay -d log "$BIN/racy" "$4" "$5" | sort >replayed
    diff recorded replayed
}

# alone RANK COMMAND...: replays one rank of the recording in `log`.
alone() {
    timeout -k 5 "$TIME_LIMIT" reprise replay -d log --rank "$@"
}

# replays_alone RANK SEED ROUNDS
replays_alone() {
    alone "$1" "$BIN/racy" "$2" "$3" >replayed
    grep "^rank $1:" recorded | diff - replayed
}

# racy_replays TRANSPORT PML RANKS SEED ROUNDS: as a whole, and one rank alone.
racy_replays() {
    record_racy "$@"
    replays_whole "$@"
    replays_alone $(($4 % $3)) "$4" "$5"
}
