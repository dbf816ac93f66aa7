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

for page in "$SOURCE/README.md" "$SOURCE"/docs/*.md; do
    if [[ -n $(shell_blocks using "$page") ]]; then
        test_case "${page##*/}" runs_as_written "$page"
    fi
done
