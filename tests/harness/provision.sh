#!/bin/sh
# Installs what a goal needs and the machine lacks.
# Usage: provision.sh [test | all | demo | lint | fuzz | bench | debezium]
# Debian packages go to the system; Python packages, jars, Prometheus and PgBouncer go to build/.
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

# Prints the major version of the newest server that is installed, if any.
installed_major() {
	for server in /usr/lib/postgresql/*/bin/postgres; do
		[ ! -x "$server" ] || echo "$server" | cut -d/ -f5
	done | sort -n | tail -n 1
}

# Debian's server package creates and starts a cluster. A temporary setting prevents that while
# the package is installed.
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

# The newest headers would upgrade the server, so this prefers the installed server's version.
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
	# A user who sets PG_CONFIG already has the server that it describes.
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
		say "not a Debian system: assuming that the packages that $0 names are there"
		return
	fi
	set -- build-essential pkg-config libpq-dev librdkafka-dev libprotobuf-c-dev \
		protobuf-c-compiler protobuf-compiler libjansson-dev libsqlite3-dev libkrb5-dev zlib1g-dev \
		libsystemd-dev libmicrohttpd-dev libssl-dev libcurl4-openssl-dev python3-venv
	case $goal in
	demo)
		have java || set -- "$@" default-jre-headless
		have mvn || set -- "$@" maven
		;;
	lint) set -- "$@" libcmocka-dev clang-format clang-tidy shellcheck ;;
	bench) set -- "$@" valgrind ;;
	fuzz)
		# libFuzzer's package is named after clang's version, which is known once clang is there.
		install_missing clang llvm
		set -- "$@" "libclang-rt-$(clang -dumpversion | cut -d. -f1)-dev"
		;;
	test | all)
		set -- "$@" libprotobuf-dev libcmocka-dev openssl git curl man-db lintian systemd \
			mmdebstrap umoci bubblewrap
		have javac || set -- "$@" default-jdk-headless
		have mvn || set -- "$@" maven
		# Slow tests build the daemon of 0.1.0, which needs inih, and the Containerfile.
		[ "$goal" != all ] || set -- "$@" libinih-dev buildah
		[ "$goal" != all ] || have go || set -- "$@" golang-go
		;;
	esac
	install_missing "$@"
	provision_postgres
}

# The next two functions copy their input file into build/ as their last step. An equal copy
# there shows that the work is done.
provision_python() {
	pinned=tests/harness/requirements.txt done_mark=build/venv/requirements.txt
	! cmp -s $pinned $done_mark || return 0
	set -- -r $pinned
	if [ "$goal" = demo ]; then
		done_mark=build/venv/demo-constraints.txt
		! cmp -s $pinned $done_mark || return 0
		set -- -c $pinned confluent-kafka protobuf psycopg psycopg-binary
	fi
	say "installing Python packages into build/venv"
	python3 -m venv build/venv
	build/venv/bin/pip install -q --disable-pip-version-check "$@"
	cp $pinned $done_mark
}

provision_jars() {
	pom=tests/harness/$1 folder=build/$2
	! cmp -s "$pom" "$folder/pom.xml" || return 0
	say "fetching the jars of $pom into $folder"
	rm -rf "$folder"
	mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$PWD/$folder/libs"
	cp "$pom" "$folder/pom.xml"
}

provision_registry() {
	provision_jars registry-pom.xml registry
	[ ! -d build/registry/server ] || return 0
	rm -rf build/registry/server.new
	mkdir build/registry/server.new
	tar -xzf build/registry/libs/*.tar.gz -C build/registry/server.new
	mv build/registry/server.new build/registry/server
}

# Unpacks Debian packages into a folder without installing them. Usage: unpack FOLDER PACKAGE...
unpack() {
	update_lists
	mkdir -p "$1"
	(
		cd "$1"
		shift
		for package in "$@"; do
			apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
			dpkg-deb -x "$package"_*.deb .
			rm "$package"_*.deb
		done
	)
}

# Prometheus is only unpacked, because installing it would start a service on every interface.
provision_prometheus() {
	[ ! -d build/prometheus ] && have dpkg-query || return 0
	say "unpacking Debian's prometheus into build/prometheus"
	tree=build/prometheus.new
	rm -rf $tree
	unpack $tree prometheus
	# Later releases of Debian have promtool in a package of its own.
	[ -x $tree/usr/bin/promtool ] || unpack $tree promtool
	mv $tree/usr/bin build/prometheus
	rm -rf $tree
}

# PgBouncer would start a service too. The libraries that the machine lacks are put beside it.
provision_pgbouncer() {
	[ ! -d build/pgbouncer ] && have dpkg-query || return 0
	say "unpacking Debian's pgbouncer into build/pgbouncer"
	tree=build/pgbouncer.new
	rm -rf $tree
	unpack $tree pgbouncer
	for library in $(apt-cache depends pgbouncer | sed -n 's/^  Depends: \(lib.*\)/\1/p'); do
		installed "$library" || unpack $tree "$library"
	done
	mkdir $tree/flat
	find $tree/usr -name 'lib*.so.*' -exec cp -L {} $tree/flat \;
	mv $tree/usr/sbin/pgbouncer $tree/flat
	mv $tree/flat build/pgbouncer
	rm -rf $tree
}

# Others' extensions are only unpacked, because installing them could upgrade the server.
provision_peers() {
	[ "${PG_CONFIG:-pg_config}" = pg_config ] && have dpkg-query || return 0
	major=$(installed_major)
	for peer in "$@"; do
		[ ! -d "build/peers/usr/share/doc/postgresql-$major-$peer" ] || continue
		say "unpacking Debian's postgresql-$major-$peer into build/peers"
		unpack build/peers "postgresql-$major-$peer"
	done
}

mkdir -p build
exec 9>build/provision.lock
flock 9

[ "$goal" = debezium ] || provision_debian
[ "$goal" = debezium ] || provision_python
case $goal in test | all | demo) provision_jars pom.xml kafka ;; esac
case $goal in all | bench | debezium) provision_jars debezium-pom.xml debezium ;; esac
case $goal in all | debezium) provision_jars jdbc-sink-pom.xml jdbc-sink ;; esac
case $goal in test | all | bench | debezium) provision_registry ;; esac
case $goal in test | all) provision_prometheus ;; esac
case $goal in test | all) provision_pgbouncer ;; esac
case $goal in test | all) provision_peers repack partman ;; esac
case $goal in bench) provision_peers wal2json decoderbufs ;; esac
