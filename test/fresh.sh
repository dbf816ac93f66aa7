#!/usr/bin/env bash
# A new user's first commands, in a clone, on a Debian that has nothing installed: `make check-fresh`.
DOWNLOADS=1
# shellcheck source=test/lib.sh
. "$(dirname "$0")/lib.sh"

readonly AS_SUDOER='apt-get -qq update && apt-get -qq install -y sudo >/dev/null
    useradd --create-home user && chown -R user .
    echo "user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/user
    runuser -u user -- env PATH=/usr/bin:/bin'

# first_commands_work SUITE [PREFIX]
first_commands_work() {
    git clone "file://$SOURCE" clone
    grep '^\./quickstart' clone/README.md >clone/typed
    "$SOURCE/test/in-root" "$1" "$PWD/root" clone "${2:-} sh -e typed" | tee output
    expect_match 'had the same answer' output
    expect_match '^[1-9][0-9]* passed, 0 failed$' output
}

test_case "Debian 12, through sudo" first_commands_work bookworm "$AS_SUDOER"
test_case "Debian 13, as root" first_commands_work trixie
