#!/bin/sh
# Packs the image's files as an OCI archive, with no container engine.
# Usage: image.sh ROOT VERSION ARCHIVE
#
# A test holds the settings here equal to those of the Containerfile.
set -eu
umask 022

root=$1 version=$2 archive=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
image=$work/layout:walferry:$version
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || date +%s)}"
created=$(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)

# With fixed owners and times, the same packages give the same image whoever builds it.
pack() {
	tar --create --sort=name --numeric-owner --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" \
		--file="$2" --directory="$1" .
}

pack "$root" "$work/layer.tar"
umoci init --layout "$work/layout"
umoci new --image "$image"
umoci raw add-layer --image "$image" --history.created "$created" \
	--history.created_by 'make image' "$work/layer.tar"
umoci config --image "$image" --no-history --created "$created" \
	--config.user 65532:65532 \
	--config.env PATH=/usr/local/bin:/usr/bin \
	--config.env HOME=/var/lib/walferry \
	--config.workingdir /var/lib/walferry \
	--config.entrypoint /usr/bin/walferry \
	--config.cmd run
umoci gc --layout "$work/layout"
chmod -R a+rX "$work/layout"
pack "$work/layout" "$archive"
