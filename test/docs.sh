#!/usr/bin/env bash
# The ```sh blocks of the README and the manual, as written, top to bottom for each page. ./app is
# the task farm. Blocks that build or test Reprise itself are left to packages.sh and fresh.sh.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

runs_as_written() {
    plain_commands
    mpicc -O2 "$SOURCE/examples/task_farm.c" -o app
    cp -r "$SOURCE/examples" .
    chmod -R u+w examples
    shell_blocks using "$1" >page.sh
    timeout "$TIME_LIMIT" bash -ex -o pipefail page.sh
}

# Name and default of each parameter, and the name of each counter, as ompi_info has them.
registered() {
    eval "$(reprise env)"
    "${MPIRUN%/*}/ompi_info" --mca pml custom,v --mca osc pt2pt --mca vprotocol pessimist \
        --param all all --level 9 --parsable |
        awk -F : '$2 "_" $3 !~ /^(pml_custom|osc_pt2pt|vprotocol_pessimist)$/ { next }
            $4 == "param" && $6 == "value" { sub(/\.0+$/, "", $7); print $5, $7 }
            $4 == "pvar" && $6 == "class" { print $5 }' | sort -u
}

documented() {
    # shellcheck disable=SC2016  # the backquotes are Markdown's
    sed -nE 's/^\| `([a-z0-9_]+)` \| ?([^|]*[^ |])? ?\| .* \|$/\1 \2/p; t
        s/^\| `([a-z0-9_]+)` \| .* \|$/\1/p' "$SOURCE/docs/parameters.md" | sort
}

parameters_are_documented() {
    registered >expected
    [[ -s expected ]]
    documented | diff - expected
}

test_case "parameters.md has every parameter, default and counter" parameters_are_documented
for page in "$SOURCE/README.md" "$SOURCE"/docs/*.md; do
    if [[ -n $(shell_blocks using "$page") ]]; then
        test_case "${page##*/}" runs_as_written "$page"
    fi
done
