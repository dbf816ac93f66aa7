#!/usr/bin/env bash
# On each system, an ordinary user installs Reprise with one command, and then records, replays,
# replays a rank alone, recovers and resumes: `make check-systems [SYSTEMS='debian11 conda-5.0.7']`.
# The roots, and the build trees in them, are kept for the next time.
DOWNLOADS=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

readonly ROOTS=${XDG_CACHE_HOME:-$HOME/.cache}/reprise
declare -rA DEBIAN=([debian11]=bullseye [debian12]=bookworm [debian13]=trixie [testing]=testing)
# conda's Open MPI has no internal headers. These releases of Debian have its tarball.
declare -rA TARBALL_IN=([conda-4.1.4]=bookworm [conda-5.0.7]=trixie)

# try_in SUITE ARGUMENT...
try_in() {
    mkdir -p tree
    git -C "$SOURCE" ls-files -z --cached --others --exclude-standard |
        tar -c -C "$SOURCE" --ignore-failed-read --null -T - | tar -x -C tree
    "$SOURCE/test/in-root" "$1" "$ROOTS/$1" tree "test/try-system ${*:2}" 2>&1 | tee output
}

# The environment lies beside Debian's own Open MPI, with which it must not be mixed. Its compiler
# builds against glibc 2.28.
make_conda_environment() {
    local environment=$ROOTS/bookworm/opt/$1
    command -v micromamba >/dev/null || fail "this needs micromamba."
    mkdir empty
    "$SOURCE/test/in-root" bookworm "$ROOTS/bookworm" empty true
    [[ -x $environment/bin/mpicc ]] ||
        micromamba create -y -q -p "$environment" --relocate-prefix "/opt/$1" -c conda-forge \
            "openmpi=${1#conda-}" gcc_linux-64 sysroot_linux-64=2.28 pkg-config libevent xxhash \
            lz4-c libcapstone valgrind
}

works_on() {
    if [[ -v DEBIAN[$1] ]]; then
        try_in "${DEBIAN[$1]}" "$1"
    elif [[ -v TARBALL_IN[$1] ]]; then
        make_conda_environment "$1"
        try_in bookworm "$1" "${TARBALL_IN[$1]}"
        expect_match "built for Open MPI ${1#conda-}" output
    else
        fail "there is no system $1. Choose from: ${!DEBIAN[*]} ${!TARBALL_IN[*]}"
    fi
    expect_equal 3 "$(grep -Ec '^(pml/custom|osc/pt2pt|vprotocol/pessimist) +ran$' output)"
    expect_match 'rank 2.*died of signal 9' output
    expect_match 'resuming from checkpoint [0-9]' output
    expect_match '^The replays had the recorded schedule, and .* had the same answer' output
    cp output "$BUILD/systems-$1.log"
}

for system in ${SYSTEMS:-debian11 debian12 debian13 testing conda-4.1.4 conda-5.0.7}; do
    test_case "$system" works_on "$system"
done
