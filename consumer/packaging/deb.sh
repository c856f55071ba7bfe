#!/bin/sh
# Makes a Debian package of a tree that `make install` has filled.
# Usage: deb.sh NAME VERSION TREE CONTROL_FOLDER OUTPUT_FOLDER [POSTGRESQL_MAJOR]
#
# Not debhelper, which wants a folder and its own output at the top of the source tree.
set -eu
umask 022

name=$1 version=$2 tree=$(realpath "$3") sources=$4 output=$5 major=${6:-}
maintainer=${DEB_MAINTAINER:-walferry project <packages@walferry.invalid>}
architecture=$(dpkg --print-architecture)
doc=$tree/usr/share/doc/$name
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || date +%s)}"
export SOURCE_DATE_EPOCH

binaries() { find "$tree" -type f \( -path '*/usr/bin/*' -o -name '*.so' \) "$@"; }

# dpkg-shlibdeps works only beside a debian/control. A plugin's other symbols are the server's.
needed_libraries() (
	mkdir -p "$tree.work/debian"
	cd "$tree.work"
	printf 'Source: walferry\n\nPackage: %s\nArchitecture: any\n' "$name" >debian/control
	binaries -exec dpkg-shlibdeps -O --warnings=0 -S"$tree" {} +
)

mkdir -p "$tree/DEBIAN" "$doc"
binaries -exec strip --strip-unneeded --remove-section=.comment --remove-section=.note {} +
find "$tree" -name '*.so' -exec chmod 644 {} +
find "$tree" -path '*/man/*' -type f -exec gzip -9n {} +
echo "Copyright $(date -u -d "@$SOURCE_DATE_EPOCH" +%Y) the walferry project" >"$doc/copyright"
printf '%s (%s) unstable; urgency=medium\n\n  * Built from the sources of walferry %s.\n\n -- %s  %s\n' \
	walferry "$version" "$version" "$maintainer" "$(date -u -R -d "@$SOURCE_DATE_EPOCH")" |
	gzip -9n >"$doc/changelog.gz"
libraries=$(needed_libraries)

{
	echo "Package: $name"
	[ "$name" = walferry ] || echo "Source: walferry"
	cat <<-END
		Version: $version
		Architecture: $architecture
		Maintainer: $maintainer
		Installed-Size: $(du -sk --apparent-size "$tree" | cut -f1)
		Section: database
		Priority: optional
	END
	sed "s#@LIBRARIES@#${libraries#shlibs:Depends=}#; s#@MAJOR@#$major#" "$sources/control"
} >"$tree/DEBIAN/control"
find "$sources" -type f ! -name control -exec install -m 755 -t "$tree/DEBIAN" {} +
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$tree/DEBIAN/md5sums"
chmod -R go-w,a+rX "$tree"
dpkg-deb --root-owner-group --build "$tree" "$output/${name}_${version}_$architecture.deb"
