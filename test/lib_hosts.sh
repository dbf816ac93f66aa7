# shellcheck shell=bash
# Two hosts on one machine, called a and b, joined by a veth pair. Each has its own network, name,
# /dev/shm and TMPDIR. They share the case's directory but for ./local, where each has a disk of its
# own; from outside, those are hosts/a/local and hosts/b/local. Process ids are shared.
#
# A case calls make_hosts, and then `launch hosts RANKS ...` puts the first half of the ranks on a.

readonly HOSTS_NETWORK=10.0.0.0/24

make_hosts() {
    unshare --net --uts --mount true 2>/dev/null ||
        skip "two hosts need root, and the right to make namespaces"
    export REPRISE_TEST_HOSTS=$PWD/hosts
    mkdir -p local hosts/{a,b}/{local,tmp}
    printf '%s\n' '127.0.0.1 localhost' '10.0.0.1 a' '10.0.0.2 b' >hosts/names
    start_host a
    start_host b
    on_host a ip link add wire type veth peer name wire netns "$(<hosts/b/pid)"
    connect_host a 10.0.0.1
    connect_host b 10.0.0.2
    wait_until wire_is_up a
    wait_until wire_is_up b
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

remove_hosts() {
    local host
    [[ -n ${REPRISE_TEST_HOSTS:-} ]] || return 0
    for host in a b; do
        { host_processes "$host" && cat "$REPRISE_TEST_HOSTS/$host/pid"; } |
            xargs kill -KILL 2>/dev/null || true
    done
}

# Makes LAUNCHER start its RANKS from host a.
spread_over_hosts() {
    local agent="$SOURCE/test/on-host --shell" first=$((($1 + 1) / 2))
    [[ -n ${REPRISE_TEST_HOSTS:-} ]] || fail "call make_hosts before launching on them"
    LAUNCHER=("$SOURCE/test/on-host" a "${LAUNCHER[@]}" --host "a:$first,b:$first"
        --mca btl_tcp_if_include "$HOSTS_NETWORK")
    if [[ $OMPI_SERIES == 4.1 ]]; then
        LAUNCHER+=(--mca plm_rsh_agent "$agent" --mca oob_tcp_if_include "$HOSTS_NETWORK")
    else
        LAUNCHER+=(--prtemca plm_ssh_agent "$agent" --prtemca prte_if_include "$HOSTS_NETWORK")
    fi
}
