#!/bin/sh
# Assembles the image's files, for both `make image` and the Containerfile. It needs no root.
# Usage: image-root.sh DAEMON_PACKAGE ROOT
#
# Everything comes from Debian's packages as they are today. The machine's own files could be out
# of date, and its certificates could include a private authority.
set -eu
umask 022

package=$1 root=$2
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
tree=$work/tree
triplet=$(dpkg-architecture -qDEB_HOST_MULTIARCH)
lib=usr/lib/$triplet

# Usage: take FILE_IN_TREE PLACE_IN_ROOT
take() {
	source=$(realpath -e "$1")
	case $source in
	"$tree"/*) ;;
	*)
		echo "image-root.sh: $1 is this machine's, and in none of the fetched packages" >&2
		exit 1
		;;
	esac
	mkdir -p "$(dirname "$root/$2")"
	cp "$source" "$root/$2"
	echo ".${source#"$tree"}" >>"$work/taken"
}

# Before Debian 13, a package may keep a file in /bin or /lib rather than under /usr.
find_in_tree() { if [ -e "$tree/usr/$1" ]; then echo "$tree/usr/$1"; else echo "$tree/$1"; fi; }

fetch() {
	libraries=$(dpkg-deb -f "$package" Depends | grep -oE '\b(lib|zlib)[^ ,]+' | paste -sd,)
	# This variant only unpacks, so no package's script runs on this machine.
	"$(dirname "$0")/bootstrap.sh" "$tree" --quiet --mode=chrootless --variant=extract \
		--skip=check/chrootless --skip=cleanup/apt/cache \
		--include="$libraries,base-files,busybox,ca-certificates,libsasl2-modules-gssapi-mit,openssl"
	dpkg-deb -x "$package" "$tree"
	cp "$package" "$tree/var/cache/apt/archives"
}

add_folders() {
	mkdir "$root"
	mkdir -p "$root/usr/bin" "$root/$lib" "$root/etc" "$root/dev" "$root/proc" "$root/sys" \
		"$root/run" "$root/etc/walferry" "$root/var/lib/walferry"
	mkdir -m 1777 "$root/tmp" "$root/var/tmp"
	ln -s usr/bin "$root/bin"
	ln -s usr/lib "$root/lib"
}

add_programs() {
	take "$tree/usr/bin/walferry" usr/bin/walferry
	# BusyBox is the /bin/sh of the settings that name a command, and gives those commands tools.
	busybox=$(find_in_tree bin/busybox)
	take "$busybox" usr/bin/busybox
	applets=$("$busybox" --list)
	for applet in $applets; do
		[ "$applet" = busybox ] || ln -s busybox "$root/usr/bin/$applet"
	done
}

add_libraries() {
	# These are loaded at run time, so ldd does not list them. glibc needs libgcc_s to end a
	# thread, OpenSSL its legacy provider for old key stores, and librdkafka Cyrus's module for
	# Kerberos. DNS is built into glibc, and nothing here converts character sets with gconv.
	for module in libgcc_s.so.1 ossl-modules/legacy.so sasl2/libgssapiv2.so; do
		take "$(find_in_tree "lib/$triplet/$module")" "$lib/$module"
	done
	find "$root/usr/bin" "$root/$lib" -type f \
		-exec env LD_LIBRARY_PATH="$tree/$lib:$tree/lib/$triplet" ldd {} + >"$work/linked"
	if grep 'not found' "$work/linked" >&2; then exit 1; fi
	sed -n 's/^\t\([^/]*\) => \(.*\) (0x.*/\1 \2/p' "$work/linked" | sort -u >"$work/libraries"
	while read -r name file; do
		take "$file" "$lib/$name"
	done <"$work/libraries"
	loader=$(sed -n 's/^\t\(\/[^ ]*\) (0x.*/\1/p' "$work/linked" | sort -u)
	take "$(find_in_tree "lib/$triplet/${loader##*/}")" "$loader"
}

add_certificates() {
	mkdir -p "$root/etc/ssl/certs" "$root/usr/lib/ssl"
	for certificate in "$tree"/usr/share/ca-certificates/mozilla/*.crt; do
		echo ".${certificate#"$tree"}" >>"$work/taken"
		awk 1 "$certificate" # Unlike cat, this ends a last line that has no line end.
	done >"$root/etc/ssl/certs/ca-certificates.crt"
	take "$tree/etc/ssl/openssl.cnf" etc/ssl/openssl.cnf
	ln -s /etc/ssl/certs/ca-certificates.crt "$root/usr/lib/ssl/cert.pem"
	ln -s /etc/ssl/certs /etc/ssl/openssl.cnf "$root/usr/lib/ssl"
}

add_settings() {
	printf '%s\n' root:x:0:0:root:/:/bin/false \
		walferry:x:65532:65532:walferry:/var/lib/walferry:/bin/false >"$root/etc/passwd"
	printf '%s\n' root:x:0: walferry:x:65532: >"$root/etc/group"
	printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$root/etc/nsswitch.conf"
	# The runtime mounts its own over these, and cannot create them in a read-only root.
	printf '%s localhost\n' 127.0.0.1 ::1 >"$root/etc/hosts"
	touch "$root/etc/resolv.conf" "$root/etc/hostname"
}

# Scanners for vulnerabilities read os-release and status.d, and the licences ask for their notices.
describe_packages() {
	take "$tree/usr/lib/os-release" etc/os-release
	mkdir -p "$root/var/lib/dpkg/status.d" "$root/usr/share"
	cp -R "$tree/usr/share/common-licenses" "$root/usr/share"
	for archive in "$tree"/var/cache/apt/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$archive" | tar -t >"$work/contents"
		grep -qxFf "$work/taken" "$work/contents" || continue
		name=$(dpkg-deb -f "$archive" Package)
		dpkg-deb -f "$archive" >"$root/var/lib/dpkg/status.d/$name"
		install -D -m 644 "$tree/usr/share/doc/$name/copyright" "$root/usr/share/doc/$name/copyright"
	done
}

add_folders
fetch
add_programs
add_libraries
add_certificates
add_settings
describe_packages
