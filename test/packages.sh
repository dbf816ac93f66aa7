#!/usr/bin/env bash
# Each way of installing, with the sources then gone, runs the demo for an ordinary user:
# `make check-packages`.
DOWNLOADS=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

unset MAKEFLAGS MAKELEVEL

unpack() {
    tar xf "$BUILD/$DISTRIBUTION.tar.gz"
    mv "$DISTRIBUTION" source
    [[ -x source/quickstart ]]
}

# works_from PREFIX
works_from() {
    local user=(env HOME="$PWD/home" PATH="$1/bin:/usr/bin:/bin" OMPI_MCA_btl_tcp_if_include=lo)
    rm -rf source
    mkdir home
    if ((EUID == 0)); then
        chmod a+x ..
        chown nobody home ../tmp
        user=(setpriv --reuid nobody --regid nogroup --clear-groups "${user[@]}")
    fi
    "${user[@]}" reprise doctor
    "${user[@]}" MPICC="$MPICC" MPIRUN="$MPIRUN" bash "$1/share/doc/reprise/examples/demo.sh"
}

from_tarball() {
    unpack
    (cd source && ./configure --prefix="$OLDPWD/prefix" && make -j "$(nproc)" install)
    works_from "$PWD/prefix"
}

# The manual's first recipe, as written.
from_clone() {
    git clone "file://$SOURCE" source
    shell_blocks building source/docs/installing.md | sed '/^make install/q' >recipe
    (cd source && HOME=$OLDPWD bash -ex ../recipe)
    works_from "$PWD/.local"
}

# from_deb SUITE
from_deb() {
    unpack
    "$SOURCE/test/in-root" "$1" "$PWD/root" source test/try-deb
}

test_case "from the tarball" from_tarball
test_case "from a clone" from_clone
test_case "from the .deb on Debian 12" from_deb bookworm
test_case "from the .deb on Debian 13" from_deb trixie
