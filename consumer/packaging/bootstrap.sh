#!/bin/sh
# Runs mmdebstrap for this machine's Debian release, with this machine's apt sources and proxies.
# Usage: bootstrap.sh FOLDER MMDEBSTRAP_OPTION...
set -eu

folder=$1
shift
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
settings=$(mktemp)
trap 'rm -f "$settings"' EXIT
apt-config dump Acquire >"$settings"

set -- --aptopt="$settings" "$@" "$release" "$folder"
for sources in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources; do
	[ ! -s "$sources" ] || set -- "$@" "$sources"
done
mmdebstrap "$@"
