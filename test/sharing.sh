#!/usr/bin/env bash
# Recording and replaying shared windows and shared file pointers, and probing for what is refused.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# job VERB SCENE [OPTION...]
job() {
    launch shm 3 reprise "$1" -d log "${@:3}" "$BIN/sharing" "$2" | sort
}

# alone SCENE [OPTION...]
alone() {
    timeout -k 5 "$TIME_LIMIT" reprise replay --strict -d log --rank 1 "${@:2}" "$BIN/sharing" "$1"
}

# repeats SCENE [OPTION...]
repeats() {
    job record "$1" >recorded
    expect_equal 3 "$(grep -c '^rank.* after [1-9][0-9]* events' recorded)"
    job replay "$1" --strict "${@:2}" >replayed 2>err
    diff recorded replayed
    expect_no_match 'reprise:' err
}

shared_window() {
    repeats window
    expect_failure 'MPI_Win_allocate_shared.*cannot be replayed alone' alone window
}

use_romio() {
    OMPI_MCA_io=$("${MPIRUN%/*}/ompi_info" --parsable | grep -Eo -m 1 'romio[0-9]+') ||
        skip "this Open MPI has no ROMIO"
    export OMPI_MCA_io
}

# shared_pointer [COMMAND]
shared_pointer() {
    "${@:-true}"
    repeats pointer --outputs out
    cmp shared out/shared
    alone pointer | diff <(grep '^rank 1:' recorded) -
    expect_equal '' "$(find . -name '*pointer-*' -o -name '*.shfp*')"
}

save() {
    reprise save -d log >/dev/null
    touch "$1"
}

# Rank 0 goes on, and is saved as it waits for the lock on the file that holds the pointer.
save_with_pointer_locked() {
    echo log/pointer-* >tally
    python3 -c 'import fcntl, pathlib, subprocess, sys, time
with open(sys.argv[1], "r+") as tally:
    fcntl.lockf(tally, fcntl.LOCK_EX)
    pathlib.Path(sys.argv[2]).touch()
    time.sleep(0.2)
    subprocess.run(["reprise", "save", "-d", "log"], check=True)' log/pointer-* "$1"
}

# from_saved_checkpoints SCENE SAVE [COMMAND]: SAVE takes the last one, and ends that pause.
from_saved_checkpoints() {
    local number
    "${3:-true}"
    launch_in_background shm 3 "${APART[@]}" reprise record -d log --save-every 1h \
        "$BIN/sharing" "$1" pauses
    for number in 1 2 3; do
        wait_until grep -qsx "pause $number" out-0
        if ((number < 3)); then save "go-$number"; else "$2" go-3; fi
    done
    wait $!
    grep -h '^rank.* after [1-9][0-9]* events' out-* >recorded
    # It would be there if the recording still ran.
    [[ ! -e tally ]] || touch "$(<tally)"
    for number in 1 2 3; do
        job replay "$1" --strict --checkpoint "$number" | grep ^rank | diff recorded -
    done
    [[ ! -e tally || -e $(<tally) ]] || fail "a replay has deleted the recording's pointer"
    if [[ $1 == pointer ]]; then
        alone pointer --checkpoint 2 | diff <(grep '^rank 1:' recorded) -
    else
        expect_failure 'cannot be replayed alone' alone window --checkpoint 2
    fi
}

digests() {
    job "$@" 2>err | sed 's/ after [1-9][0-9]* events$//'
}

# resumes SCENE PHRASE: from the program's own checkpoint, to the recorded end.
resumes() {
    digests record "$1" >recorded
    expect_equal 3 "$(grep -c '^rank' recorded)"
    [[ $1 == resumed-pointer ]] || digests replay "$1" --strict --checkpoint 1 | diff recorded -
    digests resume "$1" | diff recorded -
    expect_match "from checkpoint 1$2" err
    expect_equal 1 "$(wc -l <err)"
}

refusals_return_errors() {
    OMPI_MCA_osc=sm job record refusals >recorded 2>err
    expect_equal 3 "$(grep -c '^rank' recorded)"
    expect_match 'MPI_Comm_spawn' err
    expect_match 'only osc/pt2pt' err
}

protect_refuses_romio() {
    use_romio
    job protect refused-pointer >protected 2>err
    expect_equal 3 "$(grep -c '^rank' protected)"
    expect_match 'shared file pointer' err
}

test_case "a shared window's locks and atomic calls replay, but not alone" shared_window
test_case "a shared file pointer replays" shared_pointer
test_case "so does ROMIO's" shared_pointer use_romio
test_case "a shared window replays from saved checkpoints" from_saved_checkpoints window save
test_case "a shared file pointer replays from saved checkpoints" \
    from_saved_checkpoints pointer save_with_pointer_locked
test_case "ROMIO's pointer replays from saved checkpoints" \
    from_saved_checkpoints pointer save use_romio
test_case "a resume repeats a shared window's races" resumes resumed-window ', and repeating'
test_case "a resume repeats the order of threads' locks" resumes resumed-threads ', and repeating'
test_case "a resume keeps its own shared file pointer" resumes resumed-pointer ' without .* pointer'
test_case "refusals return errors under MPI_ERRORS_RETURN" refusals_return_errors
test_case "so does ROMIO's shared file pointer under protect" protect_refuses_romio
