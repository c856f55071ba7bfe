#!/bin/sh
# Gets PostgreSQL servers from conda-forge into build/servers/<major>/. Usage: servers.sh MAJOR...
set -eu

cd "$(dirname "$0")/../.."
mkdir -p build/servers
exec 9>build/servers/lock
flock 9

say() { echo "servers: $*" >&2; }

get_server() {
	prefix=$PWD/build/servers/$1
	# The mark is written last, and holds the path because a server breaks when it is moved.
	[ "$(cat "$prefix/finished" 2>/dev/null)" != "$prefix" ] || return 0
	if ! command -v micromamba >/dev/null; then
		say "PostgreSQL $1 comes from conda-forge, and micromamba is not on the PATH;" \
			"install it, or name your own servers: PG_CONFIGS='/path/to/pg_config ...'"
		exit 1
	fi
	say "installing PostgreSQL $1 from conda-forge into build/servers/$1"
	rm -rf "$prefix"
	micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "postgresql=$1"
	echo "$prefix" >"$prefix/finished"
}

for major in "$@"; do
	case $major in
	'' | *[!0-9]*)
		say "'$major' is not a major version; give numbers such as 17 18"
		exit 2
		;;
	esac
	get_server "$major"
done
