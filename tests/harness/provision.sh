#!/bin/sh
# Installs what the tests need and the machine lacks. Usage: provision.sh [all | lint | fuzz | bench | debezium]
# Debian packages go to the system; Python packages, jars and Prometheus go to build/.
set -eu

cd "$(dirname "$0")/../.."
goal=${1:-test}
no_cluster=/etc/postgresql-common/createcluster.d/walferry-provision.conf

say() { echo "provision: $*" >&2; }
have() { command -v "$1" >/dev/null; }
cluster_is_running() { have pg_lsclusters && pg_lsclusters -h | grep -q online; }
installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		say "cannot run '$*': not root, and there is no sudo"
		exit 1
	fi
}

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"
}

update_lists() {
	[ -n "${lists_updated:-}" ] || apt_get update
	lists_updated=yes
}

install_missing() {
	missing=
	for package in "$@"; do
		installed "$package" || missing="$missing $package"
	done
	[ -n "$missing" ] || return 0
	say "installing Debian packages:$missing"
	update_lists
	# shellcheck disable=SC2086 # a list of names
	set -- install -y --no-install-recommends $missing
	# Upgrading a server package restarts its clusters, which is not ours to do.
	if cluster_is_running && apt-get -s "$@" | grep -E '^Inst postgresql-(common|[0-9]+) \['; then
		say "that would restart this machine's PostgreSQL; install$missing yourself and run again"
		exit 1
	fi
	apt_get "$@" >/dev/null
}

# The major version of the newest server that is installed, if any.
installed_major() {
	for server in /usr/lib/postgresql/*/bin/postgres; do
		[ ! -x "$server" ] || echo "$server" | cut -d/ -f5
	done | sort -n | tail -n 1
}

# Debian's server package creates and starts a cluster unless told not to, so it is told for
# the length of the installation.
install_server() {
	install_missing postgresql-common
	trap 'as_root rm -f "$no_cluster"' EXIT
	trap 'exit 1' INT TERM
	as_root mkdir -p "$(dirname "$no_cluster")"
	echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
	install_missing "postgresql-$1"
	as_root rm -f "$no_cluster"
	trap - EXIT INT TERM
}

# The newest headers would bring the newest server, so those of the installed one come first.
install_headers() {
	headers=postgresql-server-dev-$1
	! installed "$headers" || return 0
	update_lists
	version=$(dpkg-query -W -f '${Version}' "postgresql-$1")
	if apt-cache madison "$headers" | grep -qF "| $version |"; then
		headers=$headers=$version
	fi
	install_missing "$headers"
}

provision_postgres() {
	# Whoever names a pg_config brings the server that goes with it.
	[ "${PG_CONFIG:-pg_config}" = pg_config ] || return 0
	major=$(installed_major)
	if [ -z "$major" ]; then
		update_lists
		major=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
		install_server "$major"
	fi
	install_headers "$major"
}

provision_debian() {
	if ! have dpkg-query; then
		say "not a Debian system: assuming that the packages in docs/development.md are there"
		return
	fi
	set -- build-essential pkg-config libpq-dev librdkafka-dev libprotobuf-c-dev \
		protobuf-c-compiler protobuf-compiler libinih-dev libjansson-dev libcmocka-dev \
		libkrb5-dev zlib1g-dev libsystemd-dev libmicrohttpd-dev openssl python3-venv
	if [ "$goal" = lint ]; then
		set -- "$@" clang-format clang-tidy shellcheck
	elif [ "$goal" = bench ]; then
		set -- "$@" valgrind
	elif [ "$goal" = fuzz ]; then
		# libFuzzer's package is named after clang's version, which is known once clang is there.
		install_missing clang llvm
		set -- "$@" "libclang-rt-$(clang -dumpversion | cut -d. -f1)-dev"
	else
		set -- "$@" git curl man-db lintian systemd
		have javac || set -- "$@" default-jdk-headless
		have mvn || set -- "$@" maven
		[ "$goal" != all ] || have go || set -- "$@" golang-go
	fi
	install_missing "$@"
	provision_postgres
}

# Each of the next two keeps a copy of its input, written last, as the mark of a finished job.
provision_python() {
	! cmp -s tests/harness/requirements.txt build/venv/requirements.txt || return 0
	say "installing Python packages into build/venv"
	python3 -m venv build/venv
	build/venv/bin/pip install -q --disable-pip-version-check -r tests/harness/requirements.txt
	cp tests/harness/requirements.txt build/venv/
}

provision_jars() {
	pom=tests/harness/$1 folder=build/$2
	! cmp -s "$pom" "$folder/pom.xml" || return 0
	say "fetching the jars of $pom into $folder"
	rm -rf "$folder"
	mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$PWD/$folder/libs"
	cp "$pom" "$folder/pom.xml"
}

# Unpacked and not installed, since the package would start a service on every interface.
provision_prometheus() {
	[ ! -d build/prometheus ] && have dpkg-query || return 0
	say "unpacking Debian's prometheus into build/prometheus"
	rm -rf build/prometheus.new
	mkdir build/prometheus.new
	update_lists
	(
		cd build/prometheus.new
		# Later releases of Debian have promtool in a package of its own.
		for package in prometheus promtool; do
			[ ! -x usr/bin/$package ] || continue
			apt-get -qq -o APT::Sandbox::User="$(id -un)" download $package
			dpkg-deb -x "$package"_*.deb .
		done
	)
	mv build/prometheus.new/usr/bin build/prometheus
	rm -rf build/prometheus.new
}

# The benchmark's other plugins. Unpacked too: installing them could upgrade the server.
provision_peers() {
	[ "${PG_CONFIG:-pg_config}" = pg_config ] && have dpkg-query || return 0
	major=$(installed_major)
	mkdir -p build/peers
	for plugin in wal2json decoderbufs; do
		[ ! -f "build/peers/usr/lib/postgresql/$major/lib/$plugin.so" ] || continue
		package=postgresql-$major-$plugin
		say "unpacking Debian's $package into build/peers"
		update_lists
		(
			cd build/peers
			apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
			dpkg-deb -x "$package"_*.deb .
			rm "$package"_*.deb
		)
	done
}

mkdir -p build
exec 9>build/provision.lock
flock 9

[ "$goal" = debezium ] || provision_debian
[ "$goal" = debezium ] || provision_python
case $goal in test | all) provision_jars pom.xml kafka ;; esac
case $goal in all | bench | debezium) provision_jars debezium-pom.xml debezium ;; esac
case $goal in test | all) provision_prometheus ;; esac
case $goal in bench) provision_peers ;; esac
