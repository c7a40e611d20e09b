# Installs Debian into $WORK/root. The arguments are the packages to add to the minimum.
suite=trixie

# The host's keyring may be older than this release of Debian, or another system's.
keys=$WORK/debian.asc

# mmdebstrap adds the update suites only for releases that it knows to be stable.
cat >"$WORK/sources.sh" <<END
mirror=\$(grep -m1 -o 'https\\?://[^ ]*' "\$1/etc/apt/sources.list")
printf 'deb %s main\\n' "\$mirror $suite" "\$mirror $suite-updates" "\$mirror-security $suite-security" >"\$1/etc/apt/sources.list"
END

IFS=,
mmdebstrap --mode=root --variant=apt --verbose --include="$*" --keyring="$keys" \
	--aptopt="$WORK/host/apt.conf" \
	--setup-hook='sh "$WORK/sources.sh" "$1"' \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/man/*/*' \
	--dpkgopt='path-exclude=/usr/share/info/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*/*' \
	--dpkgopt='path-exclude=/usr/share/doc/*/*' \
	--dpkgopt='path-include=/usr/share/doc/*/copyright' \
	"$suite" "$WORK/root"

cd "$WORK/root"
rm -f etc/apt/apt.conf.d/99mmdebstrap
# Syncs were skipped to build quickly. A sandbox's own installs should survive a crash.
grep -v force-unsafe-io etc/dpkg/dpkg.cfg.d/99mmdebstrap >etc/dpkg/dpkg.cfg.d/no-docs
rm etc/dpkg/dpkg.cfg.d/99mmdebstrap
find dev var/log -mindepth 1 ! -type d -delete
