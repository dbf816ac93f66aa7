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
    user_file 'pml = ob1'
    reprise run true 2>notes
    expect_equal 1 "$(grep -c 'keeping pml = ob1 from an MCA parameter file' notes)"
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

commands() {
    reprise --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

describes_every_command() {
    local command
    for command in $(commands); do
        reprise "$command" --help >help
        expect_match "^  .*reprise $command" help
        expect_match "^\.SS \"reprise $command" "$STAGE/share/man/man1/reprise.1"
    done
    [[ -s help ]]
}

# completions WORD...: what bash offers for the last word.
completions() {
    local COMP_WORDS=(reprise "$@") COMP_CWORD=$# COMPREPLY
    _reprise reprise
    echo "${COMPREPLY[*]}"
}

completes() {
    # shellcheck source=tools/completion/reprise
    . "$STAGE/share/bash-completion/completions/reprise"
    expect_equal doctor "$(completions doc)"
    expect_equal --help "$(completions run --h)"
}

env_can_be_repeated() {
    eval "$(reprise env)"
    local first=${OMPI_MCA_mca_base_component_path:?}
    eval "$(reprise env)"
    expect_equal "$first" "$OMPI_MCA_mca_base_component_path"
    launch shm 1 true 2>noise
    expect_equal '' "$(<noise)"
}

test_case "run selects our components" selects_ours
test_case "run keeps choices from the command line" keeps_the_command_line
test_case "run keeps choices from parameter files" keeps_parameter_files
test_case "run passes arguments and the exit status" passes_arguments_and_status
test_case "bad usage is explained" explains_bad_usage
test_case "every command has help with an example, and is in the man page" describes_every_command
test_case "bash completes commands and options" completes
test_case "env can be repeated, and makes mpirun no noisier" env_can_be_repeated
test_case "another series of Open MPI is refused" \
    expect_failure "built for Open MPI v$OMPI_SERIES.x, but this is Open MPI v3.1.6" \
    run_program shm 2 other_series
