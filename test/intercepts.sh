#!/usr/bin/env bash
# No MPI call escapes the log unnoticed.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

export LC_ALL=C

# classified [CLASS]: the calls of test/mpi_calls.txt, sorted.
classified() {
    awk -v wanted="${1:-}" '/^#/ { next } /^\[/ { class = $1; next }
        wanted == "" || class == "[" wanted "]" { for (i = 1; i <= NF; i++) print $i }' \
        "$SOURCE/test/mpi_calls.txt" | sort
}

# Names in capitals are constants, and Fortran's callbacks.
exported_calls() {
    local library
    library=$(ldd "$BIN/unruly" | awk '$1 ~ /^libmpi\.so/ { print $3 }')
    nm -D --defined-only "$library" |
        awk '$2 ~ /^[TW]$/ && $3 ~ /^P?MPIX?_.*[a-z]/ { sub(/^P/, "", $3); print $3 }' | sort -u
}

every_call_is_classified() {
    exported_calls >exported
    expect_match '^MPI_Send$' exported
    expect_equal '' "$(classified | uniq -d)"
    expect_equal '' "$(comm -23 exported <(classified))"
}

the_table_has_its_classes() {
    local class
    for class in wrap replace refuse; do
        sed -n "s/^ *{\"P\(MPI_[A-Za-z_]*\)\", ${class^^},.*/\1/p" \
            "$SOURCE/ompi/mca/vprotocol/pessimist/host/intercepts.c" | sort >table
        [[ -s table ]]
        classified "$class" | diff table -
    done
}

# A plugin that looks for a misspelled name stands for an Open MPI that has renamed the function.
a_missing_function_stops_the_job() {
    local name
    cp -a "$STAGE" prefix
    for name in PMPI_Comm_create_group ompi_proc_unpack PMPI_Comm_join; do
        sed "s/$name/${name%?}X/g" "$COMPONENTS/mca_vprotocol_pessimist.so" \
            >"prefix/${COMPONENTS#"$STAGE"/}/mca_vprotocol_pessimist.so"
        expect_failure "has no function ${name%?}X" \
            launch shm 1 prefix/bin/reprise record -d log "$BIN/unruly" plain
    done
}

test_case "every call that libmpi exports is classified" every_call_is_classified
test_case "the table of intercepts has the calls that are classified so" the_table_has_its_classes
test_case "a function that is missing stops the job" a_missing_function_stops_the_job
