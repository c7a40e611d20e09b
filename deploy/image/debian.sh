#!/usr/bin/env bash
# Usage: deploy/image/debian.sh FILE.tar.gz
# Writes the image's lowest layer: Debian, with the programs that `torpor serve` runs.
set -euo pipefail

suite=trixie
packages=ca-certificates,debian-archive-keyring,e2fsprogs,xfsprogs,s3fs,fuse3,mmdebstrap,mount

work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
# The host's keyring may be older than this release of Debian.
install -m 644 "$(dirname "$0")/../../internal/template/builtin/scripts/debian-13-keys.asc" "$work/debian.asc"
apt-config dump | grep -iE '^Acquire::(Check-Valid-Until|Check-Date|ForceIPv[46]|https?::Proxy(::\S+)?) ".+";$' >"$work/apt.conf" || true
# mmdebstrap adds the update suites only for releases that it knows to be stable.
cat >"$work/sources.sh" <<END
mirror=\$(grep -m1 -o 'https\\?://[^ ]*' "\$1/etc/apt/sources.list")
printf 'deb %s main\\n' "\$mirror $suite" "\$mirror $suite-updates" "\$mirror-security $suite-security" >"\$1/etc/apt/sources.list"
END

# Its mounts and processes end with the namespaces.
WORK=$work unshare --mount --pid --fork --kill-child \
	mmdebstrap --mode=root --variant=apt --quiet --include="$packages" --keyring="$work/debian.asc" \
	--aptopt="$work/apt.conf" --setup-hook='sh "$WORK/sources.sh" "$1"' \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/man/*/*' \
	--dpkgopt='path-exclude=/usr/share/info/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*/*' \
	--dpkgopt='path-exclude=/usr/share/doc/*/*' \
	--dpkgopt='path-include=/usr/share/doc/*/copyright' \
	"$suite" "$work/root"

# Nothing of the host that built it stays.
rm -f "$work"/root/etc/{apt/apt.conf.d/99mmdebstrap,hostname,resolv.conf}
find "$work"/root/{dev,var/log} -mindepth 1 ! -type d -delete
tar -C "$work/root" --numeric-owner --xattrs --xattrs-include=security.capability --sort=name -c . | gzip >"$work/layer"
mv "$work/layer" "$1"
