#!/bin/sh
# Usage: [PREFIX=/usr/local] [DESTDIR=] ./install.sh
# Installs the Torpor that lies beside this script. A running server is not disturbed.
set -eu

prefix=${PREFIX:-/usr/local}
case $prefix in
[!/]* | *[!A-Za-z0-9/._+-]*)
	echo "PREFIX must be an absolute path of letters, digits and ._+-, since the systemd unit names it." >&2
	exit 2
	;;
esac
case ${DESTDIR:-/} in
/*) target=${DESTDIR:-}$prefix ;;
*) target=$PWD/$DESTDIR$prefix ;;
esac
umask 022
if ! mkdir -p "$target" || [ ! -w "$target" ]; then
	echo "Cannot write to $target: use sudo, or set PREFIX." >&2
	exit 1
fi

cd "$(dirname "$0")"
find libexec share lib bin -type f | while read -r file; do
	mode=644
	if [ -x "$file" ]; then mode=755; fi
	install -D -m $mode "$file" "$target/$file.new"
	case $file in *.service) sed -i "s|/usr/local/bin/|$prefix/bin/|" "$target/$file.new" ;; esac
	mv -f "$target/$file.new" "$target/$file"
done

case $prefix in
/usr | /usr/local) units=torpor ;;
*) units="$prefix/lib/systemd/system/torpor-sandboxes.service $prefix/lib/systemd/system/torpor.service" ;;
esac
cat <<EOF
Installed Torpor in $target. Next:
  sudo $prefix/bin/torpor doctor
  sudo systemctl daemon-reload
  sudo systemctl enable --now $units
EOF
