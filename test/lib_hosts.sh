# shellcheck shell=bash
# Two hosts on one machine, called a and b, joined by a veth pair. Each has its own network, name,
# /dev/shm and TMPDIR. They share the case's directory but for ./local, where each has a disk of its
# own; from outside, those are hosts/a/local and hosts/b/local. Process ids are shared.
#
# A case calls make_hosts, and then `launch hosts RANKS ...` puts the first half of the ranks on a.
# It may add a third host, c, on which `launch` puts none.

readonly HOSTS_NETWORK=10.0.0.0/24

make_hosts() {
    unshare --net --uts --mount true 2>/dev/null ||
        skip "two hosts need root, and the right to make namespaces"
    export REPRISE_TEST_HOSTS=$PWD/hosts
    mkdir -p local hosts/{a,b}/{local,tmp}
    printf '%s\n' '127.0.0.1 localhost' '10.0.0.1 a' '10.0.0.2 b' '10.0.0.3 c' >hosts/names
    start_host a
    start_host b
    on_host a ip link add wire type veth peer name wire netns "$(<hosts/b/pid)"
    connect_host a 10.0.0.1
    connect_host b 10.0.0.2
    wait_until wire_is_up a
    wait_until wire_is_up b
}

# Host a becomes the switch.
add_third_host() {
    mkdir -p hosts/c/{local,tmp}
    start_host c
    on_host a ip -batch - <<<"link add spur type veth peer name wire netns $(<hosts/c/pid)
        link add switch type bridge
        address flush dev wire
        address add 10.0.0.1/24 dev switch
        link set wire master switch
        link set spur master switch up
        link set switch up"
    connect_host c 10.0.0.3
    wait_until wire_is_up c
}

# The namespaces have no name, so nothing outlives the process that holds them, nor it the case.
start_host() {
    local case_pid=$BASHPID
    # shellcheck disable=SC2016  # the inner shell expands these
    unshare --net --uts --mount --propagation private sh -ec '
        hostname "$1"
        mount -t tmpfs tmpfs /dev/shm
        mount --bind "hosts/$1/local" local
        touch /etc/hosts
        mount --bind hosts/names /etc/hosts
        echo $$ >"hosts/$1/pid"
        exec tail --pid="$2" -f /dev/null' sh "$1" "$case_pid" &
    disown
    wait_until test -s "hosts/$1/pid"
}

connect_host() {
    on_host "$1" ip -batch - <<<"link set lo up
        address add $2/24 dev wire
        link set wire up"
}

wire_is_up() {
    [[ $(on_host "$1" ip link show wire) == *'state UP'* ]]
}

# on_host NAME COMMAND...
on_host() {
    "$SOURCE/test/on-host" "$@"
}

# host_processes NAME: the pids of all that runs on the host, but for the one that holds it.
host_processes() {
    local holder process
    holder=$(<"$REPRISE_TEST_HOSTS/$1/pid")
    for process in /proc/[0-9]*; do
        if [[ $process != "/proc/$holder" && $process/ns/net -ef /proc/$holder/ns/net ]]; then
            echo "${process#/proc/}"
        fi
    done
}

# kill_host NAME: all of it goes at once, and nothing can be started there any more.
kill_host() {
    local pids
    mapfile -t pids < <(host_processes "$1" && cat "$REPRISE_TEST_HOSTS/$1/pid")
    rm "$REPRISE_TEST_HOSTS/$1/pid"
    kill -STOP "${pids[@]}" 2>/dev/null || true
    kill -KILL "${pids[@]}" 2>/dev/null || true
}

remove_hosts() {
    local host
    for host in a b c; do
        if [[ -n ${REPRISE_TEST_HOSTS:-} && -s $REPRISE_TEST_HOSTS/$host/pid ]]; then
            kill_host "$host"
        fi
    done
}

# Makes LAUNCHER start its RANKS from host a.
spread_over_hosts() {
    local first=$((($1 + 1) / 2))
    reach_hosts
    LAUNCHER=("$SOURCE/test/on-host" a "${LAUNCHER[@]}" --host "a:$first,b:$first")
}

# Adds to LAUNCHER the options by which mpirun gets from one host to another.
reach_hosts() {
    local agent="$SOURCE/test/on-host --shell"
    [[ -n ${REPRISE_TEST_HOSTS:-} ]] || fail "call make_hosts before launching on them"
    LAUNCHER+=(--mca btl_tcp_if_include "$HOSTS_NETWORK")
    if [[ $OMPI_SERIES == 4.1 ]]; then
        LAUNCHER+=(--mca plm_rsh_agent "$agent" --mca oob_tcp_if_include "$HOSTS_NETWORK")
    else
        LAUNCHER+=(--prtemca plm_ssh_agent "$agent" --prtemca prte_if_include "$HOSTS_NETWORK")
    fi
}
