#!/usr/bin/env bash
# A build runs only under its own Open MPI, and several builds share a prefix.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# is_refused WHAT-IS-SAID-OF-IT ARGUMENT...
is_refused() {
    expect_failure "built for Open MPI v$OMPI_VERSION, but this is Open MPI v$1\. Build Reprise again" \
        run_program shm 2 other_open_mpi "${@:2}"
}

hides_a_static_namesake() {
    launch_counted shm 2 --mca osc_pt2pt_report 1 reprise run "$BIN/other_open_mpi" static >output
    expect_equal $'got 0\ngot 1' "$(sort output)"
    expect_match 'osc_pt2pt_[a-z_]+=[1-9]' counters
}

# A mock of an Open MPI, a program that is linked with it, and a build for it that was installed last.
install_another_build() {
    local build=prefix/${LIBRARIES#"$STAGE"/}/reprise/openmpi-9.9.9-000000
    mkdir other
    echo 'int MPI_Init(void) { return 0; }' | cc -x c -shared -fPIC -o other/libmpi.so -
    echo 'int MPI_Init(void); int main(void) { return MPI_Init(); }' |
        cc -x c -o theirs - -Lother -lmpi -Wl,-rpath,"$PWD/other"
    install /dev/null other/mpirun

    cp -a "$STAGE" prefix
    mkdir "$build"
    printf '%s\n' "$PWD"/other/{libmpi.so,mpirun} >"$build/open-mpi"
    printf '#!/bin/sh\necho the other build\n' >"$build/reprise"
    chmod +x "$build/reprise"
    ln -sfn "${build##*/}" "${build%/*}/latest"
    PATH=$PWD/prefix/bin:$PATH
}

picks_by_the_program() {
    install_another_build
    "$MPICC" "$SOURCE/examples/halo.c" -o ours
    expect_equal 'the other build' "$(reprise run ./theirs)"
    expect_equal 'the other build' "$(reprise record -d log env theirs)"
    mkdir path
    ln -s ../other/mpirun path
    launch_counted shm 2 env PATH="$PWD/path:$PATH" reprise run ./ours >output
    expect_match '^total heat 1000' output
}

picks_by_the_launcher() {
    install_another_build
    mkdir path
    ln -s "$MPIRUN" path/mpirun
    PATH=$PWD/path:$PATH
    expect_match "for Open MPI $OMPI_VERSION" <(reprise --version)
    expect_equal 'the other build' "$(PATH=$PWD/other:$PATH reprise --version)"
    rm path/mpirun
    install /dev/null path/mpirun
    expect_equal 'the other build' "$(reprise --version)"
    local builds=prefix/${LIBRARIES#"$STAGE"/}/reprise
    ln -sfn "${COMPONENTS##*/}" "$builds/latest"
    expect_match "for Open MPI $OMPI_VERSION" <(reprise --version)
    ln -sfn deleted "$builds/latest"
    expect_equal 'the other build' "$(reprise --version)"
}

picks_the_later_after_an_upgrade_in_place() {
    install_another_build
    local builds=prefix/${LIBRARIES#"$STAGE"/}/reprise
    "$MPICC" "$SOURCE/examples/halo.c" -o ours
    { head -n 1 "$COMPONENTS/open-mpi" && echo "$PWD/no-mpirun"; } >"$builds/openmpi-9.9.9-000000/open-mpi"
    expect_equal 'the other build' "$(reprise run ./ours)"
    rm "$builds/latest"
    touch -d yesterday "$builds/${COMPONENTS##*/}/open-mpi"
    expect_equal 'the other build' "$(reprise run ./ours)"
    touch -d tomorrow "$builds/${COMPONENTS##*/}/open-mpi"
    expect_match "for Open MPI $OMPI_VERSION" <(reprise --version ./ours)
}

refuses_the_path_of_another_build() {
    OMPI_MCA_mca_base_component_path=$(realpath "$LIBRARIES")/reprise/openmpi-9.9.9-000000:/other \
        expect_failure 'for another Open MPI. Run: unset OMPI_MCA' reprise run true
}

mentions_another_installation() {
    "$MPICC" "$SOURCE/examples/halo.c" -o app
    cp "$(ldd app | awk '/libmpi\.so/ { print $3 }')" .
    launch_counted shm 2 env LD_PRELOAD="$(echo "$PWD"/libmpi.so*)" reprise run ./app
    expect_equal 1 "$(grep -c "but the program uses $PWD/libmpi" counters)"
}

can_be_told() {
    install_another_build
    expect_match "for Open MPI $OMPI_VERSION" \
        <(PATH=$PWD/other:$PATH REPRISE_USE_BUILD=${COMPONENTS##*/} reprise --version)
    REPRISE_USE_BUILD=none expect_failure 'such as openmpi-9.9.9-000000' reprise --version
}

loads_from_the_top_directory() {
    eval "$(reprise env)"
    OMPI_MCA_mca_base_component_path=${OMPI_MCA_mca_base_component_path/\/${COMPONENTS##*/}:/:}
    [[ $OMPI_MCA_mca_base_component_path == */reprise:* ]]
    "$MPICC" "$SOURCE/examples/halo.c" -o app
    launch_counted shm 2 --mca pml custom ./app >output
    expect_match '^total heat 1000' output
}

# uninstall: from the prefix that install_another_build has made.
uninstall() {
    mkdir -p "root${prefix%/*}"
    ln -sfn "$PWD/prefix" "root$prefix"
    make -s -C "$BUILD" uninstall DESTDIR="$PWD/root"
}

uninstalls_shared_files_last() {
    install_another_build
    local builds=prefix/${LIBRARIES#"$STAGE"/}/reprise
    ln -sfn "${COMPONENTS##*/}" "$builds/latest"
    find prefix ! -path "$builds/${COMPONENTS##*/}*" | sort >shared
    uninstall
    find prefix | sort | diff shared -
    expect_equal 'the other build' "$(REPRISE_USE_BUILD=latest reprise --version)"

    rm -r prefix
    cp -a "$STAGE" prefix
    uninstall
    expect_equal '' "$(find prefix ! -type d)"
}

test_case "another series of Open MPI is refused" is_refused 3.1.6 version 3.1.6
test_case "another patch release is refused" is_refused "${OMPI_VERSION}1" version "${OMPI_VERSION}1"
test_case "other layouts are refused" is_refused '.*, configured with another ompi_communicator_t' layout
test_case "a stock osc/pt2pt that is linked in gives way to ours" hides_a_static_namesake
test_case "the program's libmpi picks the build" picks_by_the_program
test_case "without a program mpirun picks it, and otherwise the last is taken" picks_by_the_launcher
test_case "after an upgrade in place the later build is taken" picks_the_later_after_an_upgrade_in_place
test_case "what env has set for another build is refused" refuses_the_path_of_another_build
test_case "another installation of the same release is mentioned" mentions_another_installation
test_case "a variable picks it" can_be_told
test_case "lib/reprise works as a component path" loads_from_the_top_directory
test_case "make uninstall leaves the shared files until the last build goes" uninstalls_shared_files_last
