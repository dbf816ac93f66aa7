#!/usr/bin/env bash
# The `reprise` command: its usage, and the settings that it hands to a program.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

# setting NAME [MPIRUN OPTION...]: the MCA variable as a rank sees it under `reprise run`.
setting() {
    launch shm 1 "${@:2}" reprise run printenv "OMPI_MCA_$1"
}

user_file() {
    export HOME=$PWD
    mkdir -p .openmpi
    printf '%s\n' "$@" >.openmpi/mca-params.conf
}

selects_ours() {
    expect_equal custom "$(setting pml)"
    expect_equal sm,pt2pt "$(setting osc)"
    [[ $(setting mca_base_component_path) == "$(realpath "$COMPONENTS")":/* ]]
}

keeps_the_command_line() {
    expect_equal ob1 "$(setting pml --mca pml ob1)"
    expect_equal pt2pt "$(setting osc --mca osc ^sm)"
}

keeps_parameter_files() {
    user_file 'osc = pt2pt'
    expect_equal pt2pt "$(setting osc)"
    user_file "mca_base_component_path = $PWD"
    expect_equal "$(realpath "$COMPONENTS"):$PWD" \
        "$(reprise run printenv OMPI_MCA_mca_base_component_path)"
}

passes_arguments_and_status() {
    expect_equal '--help|a b|' "$(reprise run printf '%s|' --help 'a b')"
    local status=0
    reprise run sh -c 'exit 7' || status=$?
    expect_equal 7 "$status"
}

explains_bad_usage() {
    expect_failure 'Usage:' reprise
    expect_failure 'no command.*"walk"' reprise walk
    expect_failure 'which program' reprise run
    expect_failure 'no option --fast' reprise run --fast true
    expect_failure 'cannot run \./absent' reprise run ./absent
}

test_case "run selects our components" selects_ours
test_case "run keeps choices from the command line" keeps_the_command_line
test_case "run keeps choices from parameter files" keeps_parameter_files
test_case "run passes arguments and the exit status" passes_arguments_and_status
test_case "bad usage is explained" explains_bad_usage
