#!/bin/sh
# Installs, on Debian, the programs that some tests need and that are missing. Those tests skip without
# theirs, so a failure here is only reported. With the argument `python`, it installs only Debian's Python.
set -u
tools=${XDG_CACHE_HOME:-$HOME/.cache}/waggle/tools
updated=

has() { command -v "$1" >/dev/null; }

apt() {
    has apt-get && [ "$(id -u)" -eq 0 ] || return
    [ -n "$updated" ] || timeout 300 apt-get update -qq
    updated=yes
    DEBIAN_FRONTEND=noninteractive timeout 900 apt-get -qq -y --no-install-recommends "$@" >/dev/null
}

missing() { echo "warning: $1 could not be installed, so the tests that need it will be skipped."; }

if [ "${1:-}" = python ]; then
    [ -e /usr/bin/python3-config ] && /usr/bin/python3 -c 'import ensurepip' 2>/dev/null ||
        apt install python3-venv python3-dev
    exit
fi

for pair in chromium:chromium systemd-analyze:systemd openssl:openssl wget:wget; do
    has "${pair%:*}" || apt install "${pair#*:}" || missing "${pair#*:}"
done

# Debian 12 has only Compose 1, which is another program.
compose() { "$@" version 2>/dev/null | grep -q '^Docker Compose version'; }
compose docker compose || compose docker-compose || compose "$tools/compose/bin/docker-compose" ||
    { has micromamba && timeout 900 micromamba create -q -y -p "$tools/compose" -c conda-forge docker-compose; } ||
    { apt install docker-compose && compose docker-compose; } || missing "Docker Compose"

# Docker's default seccomp profile, from Debian's package of its source.
profile=$tools/docker-seccomp.json
if [ ! -s "$profile" ] && scratch=$(mktemp -d); then
    (
        cd "$scratch" && apt download golang-github-docker-docker-dev 2>/dev/null && dpkg -x ./*.deb . &&
            install -D -m 644 usr/share/gocode/src/github.com/docker/docker/profiles/seccomp/default.json "$profile"
    ) || missing "Docker's seccomp profile"
    rm -rf "$scratch"
fi
exit 0
