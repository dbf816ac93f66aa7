#!/usr/bin/env bash
# examples/requeue.sbatch under Debian's Slurm and munge, which run on the hosts of lib_hosts.sh.
# Their configuration, key and state are in the case's directory.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=test/lib_saved.sh
. "$SOURCE/test/lib_saved.sh"

TIME_LIMIT=300
PATH=$PATH:/usr/sbin

write_configuration() {
    cat <<END
ClusterName=test
SlurmctldHost=a
SlurmUser=root
AuthInfo=socket=$1/munge,cred_expire=5
StateSaveLocation=$1/state
SlurmdSpoolDir=$1/spool-%n
SlurmctldPidFile=$1/controller.pid
SlurmdPidFile=$1/%n.pid
SlurmctldLogFile=$1/controller.log
SlurmdLogFile=$1/%n.log
TmpFS=$PWD/local
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=5
MailProg=/bin/true
NodeName=a,b,c CPUs=2
PartitionName=all Nodes=a,b,c Default=yes
END
}

# start_daemon HOST COMMAND...: one that stays in the foreground, so that an interrupt ends it too.
start_daemon() {
    "$SOURCE/test/on-host" "$@" &>/dev/null &
    disown
}

start_slurm() {
    local files=$PWD/slurm host
    command -v slurmd >/dev/null || fail "Slurm is missing: run ./quickstart deps slurm"
    make_hosts
    add_third_host
    mkdir -p slurm/state
    export SLURM_CONF=$files/slurm.conf
    write_configuration "$files" >"$SLURM_CONF"
    mungekey --create --keyfile "$files/key"
    start_daemon a munged -F --force --key-file "$files/key" --socket "$files/munge" \
        --pid-file "$files/munge.pid" --log-file "$files/munge.log" --seed-file "$files/seed"
    wait_until test -S "$files/munge"
    start_daemon a slurmctld -D
    for host in a b c; do
        start_daemon "$host" slurmd -D
    done
    wait_until all_nodes_are_idle
}

all_nodes_are_idle() {
    [[ $(on_host a sinfo --noheader --format '%D %T') == '3 idle' ]]
}

# submit [OPTION...]: the job is number 1.
submit() {
    touch out err
    on_host a sbatch --ntasks "$RANKS" --nodes 2 --output out --error err \
        --export ALL,OMPI_MCA_mpi_yield_when_idle=1 "$@" "$SOURCE/examples/requeue.sbatch" \
        "${TRAVELLER[@]}"
}

# job_has FIELD=VALUE
job_has() {
    [[ $(on_host a scontrol --oneliner show job 1) == *" $1 "* ]]
}

has_printed_more_than() {
    ! job_has JobState=FAILED || fail "$(<err)"$'\n'"the job has failed"
    (($(wc -l <out) > $1))
}

finish_job() {
    await_steps 1
    wait_until grep -q 'resuming from checkpoint [1-9]' err
    await_steps 10
    touch enough
    wait_until job_has JobState=COMPLETED
    job_has Restarts=1
    expect_each_step_once
}

outlives_its_limit() {
    start_slurm
    TRAVELLER=("$BIN/traveller" 50000)
    submit --time 1
    finish_job
    expect_match 'is saved in .*, and the job stops' err
    expect_no_match 'TIME LIMIT' err
    expect_nothing_printed_twice
}
test_case "a job stops before its time limit, requeues itself and goes on" outlives_its_limit

outlives_a_node() {
    start_slurm
    submit --time 10
    await_steps 10
    on_host a reprise save -d reprise-1
    await_steps 10
    job_has NodeList=a,b
    kill_host b
    on_host a scontrol update NodeName=b State=DOWN Reason=killed
    wait_until job_has NodeList=a,c
    finish_job
}
test_case "a job that loses a node goes on with another" outlives_a_node
