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
    expect_failure 'needs a value before --force' reprise record -d --force true
    mkdir log
    expect_failure 'log: it is a directory.* -d' reprise replay log ./app
    expect_failure 'leave out mpirun' launch shm 2 reprise replay -d log --rank 1 true
    expect_failure 'cannot write the output' sh -c 'reprise env >/dev/full'
}

takes_a_value_in_any_spelling() {
    local option
    for option in '-d log' -dlog -d=log '--dir log' --dir=log; do
        # shellcheck disable=SC2086  # some are two words
        expect_equal "$(pwd -P)/log" \
            "$(reprise record $option printenv OMPI_MCA_vprotocol_pessimist_dir)"
    done
}

# A parameter file may spell out a default.
takes_every_documented_default() {
    local name default verb
    # shellcheck disable=SC2016  # the backquotes are Markdown's
    while read -r name default; do
        export "OMPI_MCA_$name=$default"
    done < <(sed -nE 's/^\| `(vprotocol_[a-z_]+)` \| ([^ |]+) \| .* \|$/\1 \2/p' \
        "$SOURCE/docs/parameters.md")
    [[ -v OMPI_MCA_vprotocol_pessimist_payloads_for ]]
    for verb in record protect replay; do
        reprise "$verb" echo ran >output
        expect_equal ran "$(<output)"
    done
}

# The ranks parse an MCA parameter themselves, if no `reprise protect` has seen it.
takes_times_and_sizes() {
    launch shm 2 reprise protect -d log --every 00:30:00 --mtbf 0min --log-limit 1.5GiB \
        --max-restarts 09 --kill-at 1:4 "$BIN/gather" 2>err
    expect_match 'died of signal' err
    expect_failure 'every takes hours, minutes and seconds' reprise protect --every 1:30 true
    expect_failure 'log-limit takes a size below' reprise resume --log-limit 99999999999G true
    expect_failure 'seed takes a whole number' reprise protect --seed 1.5 true
    expect_failure 'mtbf takes .*not "5x"' env OMPI_MCA_vprotocol_pessimist_mtbf=5x reprise protect true
    expect_failure 'every takes .*not "soon"' launch shm 1 reprise protect -d other \
        env OMPI_MCA_vprotocol_pessimist_every=soon "$BIN/gather"
    expect_failure 'log-limit is 1536 bytes' launch shm 1 reprise protect -d small \
        --log-limit 1.5KB "$BIN/gather"
}

logs_a_sanitized_program() {
    "$MPICC" -D_GNU_SOURCE -I"$SOURCE" -fsanitize=address "$SOURCE/test/mpi/gather.c" -o gather
    # Open MPI leaks, and an OpenCL driver that throws would stop ASan in MPI_Init.
    export ASAN_OPTIONS=detect_leaks=0 HWLOC_COMPONENTS=-opencl
    # ASan's fixed address ranges clash with the wide randomization of newer kernels.
    local program=(setarch -R ./gather)
    setarch -R true || program=(./gather)

    launch_counted shm 2 reprise record -d log "${program[@]}"
    OMPI_MCA_pml_custom_report=1 timeout "$TIME_LIMIT" \
        reprise replay -d log --rank 0 "${program[@]}" 2>alone
    expect_match 'rank 0: pml_custom_messages_sent=' alone
    launch_counted shm 2 reprise protect -d safe --kill-at 1:4 "${program[@]}"
    expect_match 'died of signal' counters
}

commands() {
    reprise --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

describes_every_command() {
    local command
    for command in $(commands); do
        reprise "$command" --help >help
        expect_match "^  .*reprise $command" help
        reprise help "$command" | cmp - help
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

# An empty file hides the library, as if the system had moved on to another series.
explains_a_missing_open_mpi() {
    touch "$(ldd "$COMPONENTS/mca_pml_custom.so" | awk '/libopen-pal/ { print $1 }')"
    export LD_LIBRARY_PATH=$PWD
    expect_failure "built for Open MPI $OMPI_SERIES.*build Reprise again" reprise run true
    expect_failure "built for Open MPI $OMPI_SERIES" reprise doctor
    reprise --version
}

test_case "run selects our components" selects_ours
test_case "run keeps choices from the command line" keeps_the_command_line
test_case "run keeps choices from parameter files" keeps_parameter_files
test_case "run passes arguments and the exit status" passes_arguments_and_status
test_case "bad usage is explained" explains_bad_usage
test_case "an option takes its value in any spelling" takes_a_value_in_any_spelling
test_case "every documented default is accepted" takes_every_documented_default
test_case "times and sizes are taken as people type them" takes_times_and_sizes
test_case "a program built with ASan is recorded, replayed and protected" logs_a_sanitized_program
test_case "every command has help with an example, and is in the man page" describes_every_command
test_case "bash completes commands and options" completes
test_case "env can be repeated, and makes mpirun no noisier" env_can_be_repeated
test_case "a missing Open MPI is explained" explains_a_missing_open_mpi
