#!/usr/bin/env bash
# A new user's first commands, in a clone, on a Debian that has nothing installed: `make check-fresh`.
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

first_commands_work() {
    git clone "file://$SOURCE" clone
    "$SOURCE/test/in-root" "$1" "$PWD/root" clone "$(grep '^\./quickstart' clone/README.md)" |
        tee output
    expect_match 'had the same answer' output
    expect_match '^[1-9][0-9]* passed, 0 failed$' output
}

test_case "Debian 12" first_commands_work bookworm
test_case "Debian 13" first_commands_work trixie
