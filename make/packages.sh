#!/usr/bin/env bash
# Usage: make/packages.sh PACKAGE...
# Installs those of the Debian packages that this host lacks.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
	echo "This host has no apt-get. Make sure that it has the equivalents of: $*" >&2
	exit 0
fi

missing=()
for package in "$@"; do
	if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
		missing+=("$package")
	fi
done
if ((${#missing[@]} == 0)); then
	exit 0
fi

echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3)
if ((EUID != 0)); then
	apt=(sudo "${apt[@]}")
fi
# One unreachable source should not stop packages that the others have.
"${apt[@]}" update || true
"$(dirname "$0")/retry.sh" "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
