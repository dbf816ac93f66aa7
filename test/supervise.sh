#!/usr/bin/env bash
# `reprise supervise`, and what `protect` asks of Slurm. slurm.sh has the real one.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_saved.sh
. "$SOURCE/test/lib_saved.sh"

# supervise_here [OPTION OF protect...]: on this host, in the background, as $JOB.
supervise_here() {
    launcher shm "$RANKS"
    reprise supervise -d log -- "${LAUNCHER[@]}" reprise protect "$@" "${TRAVELLER[@]}" >>out 2>err &
    JOB=$!
}

# loses_a_host HOW: three hosts have a slot each. HOW gets rid of c, whose rank must join another.
loses_a_host() {
    make_hosts
    add_third_host
    printf '%s\n' '# the cluster' 'a slots=1' 'b slots=1' '' '  c slots=1 # the worst' >nodes
    LAUNCHER=(timeout -k 5 "$TIME_LIMIT" "$MPIRUN" --bind-to none --mca mpi_yield_when_idle 1)
    reach_hosts
    "$SOURCE/test/on-host" a reprise supervise -d log --hosts nodes -- "${LAUNCHER[@]}" \
        reprise protect -d log --save-every 0.2 "${TRAVELLER[@]}" >>out 2>err &
    JOB=$!
    wait_until has_saved
    await_steps 5
    [[ $(host_processes c | xargs ps -o comm= -p) == *reprise-keeper* ]] || fail "c has no keeper"

    "$1" c
    wait_until grep -q 'resuming from checkpoint [1-9]' err
    await_steps 10
    touch enough
    expect_status 0 wait "$JOB"
    expect_each_step_once
    expect_equal 'reprise: host c does not answer, and is left out.' "$(grep -a 'left out' err)"
    expect_equal 1 "$(grep -c 'launching again' err)"
}

has_saved() {
    reprise inspect --json log 2>/dev/null | jq -e '.saved | length > 0' >/dev/null
}

# Its processes run on, and still reach the log.
unplug_host() {
    on_host "$1" ip link set wire down
}

test_case "one of three hosts is killed, and the job finishes on the others" loses_a_host kill_host
# It takes minutes, so `make check-slurm` asks for it.
if [[ -v WITH_SILENT_HOST ]]; then
    TIME_LIMIT=450 test_case "one of three hosts falls silent" loses_a_host unplug_host
fi

stops_on_request() {
    supervise_here --save-on USR1
    await_steps 5
    save_now --stop
    expect_status 75 wait "$JOB"
    expect_no_match 'launching again' err

    supervise_here
    await_steps 5
    expect_failure 'a job is still writing' reprise supervise -d log -- true
    kill -TERM "$JOB"
    expect_status 143 wait "$JOB"
    expect_no_match 'launching again' err
    wait_until no_process_is_left
}
test_case "a job that is stopped or ended on purpose is not launched again" stops_on_request

gives_up() {
    touch abort
    launcher shm 2
    expect_status 7 reprise supervise -d log --attempts 2 -- "${LAUNCHER[@]}" \
        reprise protect "${TRAVELLER[@]}" 2>err
    expect_equal 1 "$(grep -c 'launching again' err)"
    expect_match 'giving up, as 2 launches in a row' err
}
test_case "it gives up when launches make no progress" gives_up

# Each launch gets to the step that the file `ends` has next. The third only saves step 20 again.
counts_own_checkpoints() {
    printf '%s\n' 12 22 23 24 >ends
    launcher shm 1
    # shellcheck disable=SC2016  # the inner shell expands these
    expect_failure 'giving up, as 1 launch saved' reprise supervise -d log --attempts 1 -- \
        sh -c 'end=$(head -n 1 ends) && sed -i 1d ends && exec "$@" "die=$end"' sh \
        "${LAUNCHER[@]}" --mca vprotocol_pessimist_resume_replays 0 \
        reprise protect --max-restarts 0 "$BIN/saver"
    expect_equal '0 10 20' "$(awk '/^restored/ { print $4 }' failure | xargs)"
}
test_case "a program's own checkpoint is progress, unless it saves the same again" \
    counts_own_checkpoints

keeps_the_programs_status() {
    launcher shm 2
    expect_status 5 reprise supervise -d log -- "${LAUNCHER[@]}" \
        reprise protect "$BIN/victim" status 1 2>err
    expect_no_match 'launching again' err
}
test_case "a program that finishes with an error is not launched again" keeps_the_programs_status

# This mpirun knows the hosts up1 and up2, notes its other calls, and always fails.
mock_mpirun() {
    cat >mpirun <<'END'
#!/bin/sh
case "$*" in
'--mca plm x --host up'[12]' -n 1 echo '*) shift 7 && echo "$@" ;;
*' echo '*) ;;
*) echo "$*" >>calls ;;
esac
exit 1
END
    chmod +x mpirun
}

rewrites_the_command() {
    mock_mpirun
    expect_failure 'host down does not answer' reprise supervise -d log --attempts 1 -- \
        ./mpirun -n 6 --mca plm x --host=up1:2,down:2,up2:2 --oversubscribe reprise protect app -H x
    expect_equal '-n 6 --mca plm x --host up1:2,down:2,up2:2 --oversubscribe reprise protect app -H x
-n 6 --mca plm x --host up1:2,up2:2 --oversubscribe reprise protect app -H x' "$(<calls)"
}
test_case "a lost host leaves mpirun's --host, and nothing else changes" rewrites_the_command

# relaunches FIRST SECOND: given the first words, mpirun gets them, and then the second.
relaunches() {
    local words
    read -ra words <<<"$1"
    rm -f calls
    expect_failure 'host down does not answer' \
        reprise supervise -d log --attempts 1 -- ./mpirun --mca plm x "${words[@]}"
    expect_equal "$1"$'\n'"$2" "$(cut -d ' ' -f 4- calls)"
}

# finds_hosts_in WORDS: of those that name hosts, only the ones at HOSTS are mpirun's own.
finds_hosts_in() {
    relaunches "${1//HOSTS/up1,down}" "${1//HOSTS/up1}"
}

tells_options_from_programs() {
    mock_mpirun
    finds_hosts_in '-H HOSTS --oversubscribe wrapper -H down --host=down -n'
    finds_hosts_in '-H HOSTS --display-comm wrapper --hostfile missing'
    finds_hosts_in '-H HOSTS -- wrapper -H down'
    finds_hosts_in '--wdir /home/reprise -x -H --output=tag --with-ft no -host HOSTS app'
    finds_hosts_in '--map slot -H HOSTS --oversub wrapper -H down'
    finds_hosts_in '--new --newer=1 -H HOSTS --newest reprise protect app -H down'
    finds_hosts_in '-H HOSTS --display-topo -- wrapper -H down'
}
test_case "mpirun's options are told from their values and from the program's" \
    tells_options_from_programs

follows_several_programs() {
    mock_mpirun
    printf '%s\n' '# the worst' '' 'down slots=2' >nodes
    finds_hosts_in '-n 1 one -H down : -n 2 -H HOSTS two -H down'
    relaunches '-H down -n 1 one : --hostf nodes -n 1 two : -H up2 -n 1 three' \
        '-n 1 one : -n 1 two : -H up2 -n 1 three'
}
test_case "a lost host leaves the options of each of several programs" follows_several_programs

# Only a hostfile that supervise takes for mpirun's own can clash with --hosts.
knows_every_listed_option() {
    [[ $OMPI_SERIES == 4.* ]] || skip "this mpirun does not list its options"
    local names values name job
    mock_mpirun
    echo up1 >nodes
    "$MPIRUN" --help all | grep -Eo '^ {0,3}-[^ ]+( <arg.>)*' | sed 's/<arg.>/nodes/g' |
        grep -Ev -- '--(help|dvm|display-topo)\b' >options
    expect_match '--mca nodes nodes' options
    while read -r names values; do
        for name in ${names//|/ }; do
            read -ra job <<<"reprise supervise --hosts nodes -- ./mpirun $name $values"
            expect_failure 'is given other' "${job[@]}" --hostfile other app
            expect_failure 'is given last' "${job[@]}" app --hostfile other : --hostfile last app
        done
    done <options
}
test_case "each option in mpirun's help is read with its values" knows_every_listed_option

keeps_the_programs_arguments() {
    launcher shm 1
    expect_failure 'has left no job in' reprise supervise -- "${LAUNCHER[@]}" --wdir . \
        --tag-output printf '[%s]' --host=x --hostfile missing -n
    expect_match '\[--host=x]\[--hostfile]\[missing]\[-n]' failure
}
test_case "a program after a flag of the real mpirun gets its arguments" keeps_the_programs_arguments

refuses_bad_commands() {
    echo a >nodes
    expect_failure 'cannot read missing' reprise supervise --hosts missing -- mpirun app
    expect_failure 'needs a command with mpirun' reprise supervise --hosts nodes -- srun app
    expect_failure 'but mpirun is given other' \
        reprise supervise --hosts nodes -- mpirun --hostfile other app
    expect_failure "mpirun's --mca lacks its value" reprise supervise -- mpirun --mca btl
    expect_failure "whether 4 is the value of mpirun's -qn, or the program. Spell out" \
        reprise supervise -- mpirun -qn 4 app
    expect_failure 'write --new=word for a value, or put -- before the program' \
        reprise supervise -- mpirun --new word app
    expect_failure 'has left no job in' reprise supervise -- true
    expect_failure 'cannot run no-such-launcher' reprise supervise -- no-such-launcher
    expect_no_match 'launching again' failure
}
test_case "bad commands are refused" refuses_bad_commands

# stop_after SECONDS_LEFT [OPTION...]: what `protect` makes of Slurm's limit, to the nearest ten.
stop_after() {
    # shellcheck disable=SC2016  # the inner shell expands it
    END=$((EPOCHSECONDS + $1)) SLURM_JOB_ID=7 reprise protect -d log "${@:2}" \
        sh -c 'echo "${OMPI_MCA_vprotocol_pessimist_stop_after:-none}"' 2>err |
        awk '{ print /^[0-9]+$/ ? int($1 / 10 + 0.5) * 10 : $1 }' || true
}

follows_slurms_limit() {
    mkdir bin
    # shellcheck disable=SC2016  # the mock expands these
    printf '#!/bin/sh\n[ "$SLURM_TIME_FORMAT" = %%s ] && echo "<17>1" && echo "<7>$END"\n' >bin/squeue
    chmod +x bin/squeue
    PATH=$PWD/bin:$PATH
    unset SLURM_JOB_END_TIME
    expect_equal 85800 "$(stop_after 86400)"
    expect_equal 3420 "$(stop_after 3600)"
    expect_equal 270 "$(stop_after 300)"
    expect_equal 20 "$(stop_after 40)"
    expect_equal 570 "$(SLURM_JOB_END_TIME=$((EPOCHSECONDS + 600)) stop_after 3600)"
    expect_equal 2h "$(stop_after 3600 --stop-after 2h)"
    expect_equal none "$(stop_after 3600 --save-every never)"
    expect_equal none "$(PMIX_RANK=1 stop_after 3600)"
    echo '#!/bin/false' >bin/squeue
    expect_equal none "$(stop_after 3600)"
    expect_match 'squeue does not say when' err
}
test_case "--stop-after follows Slurm's limit by default" follows_slurms_limit
