#!/usr/bin/env bash
# Usage: engine/edit.sh open|save NAME DIR
# "open" lays out gVisor in DIR with the patches up to patches/NAME.patch applied, which need not exist yet.
# "save" writes what differs in DIR back to that patch, below the text at its head.
set -euo pipefail

[[ $# == 3 && $1 =~ ^(open|save)$ ]] || { sed -n '2,4s/^# //p' "$0" >&2; exit 2; }
dir=$(realpath -m "$3")
cd "$(dirname "$0")"
export LC_ALL=C
file=patches/$2.patch

if [[ $1 == save ]]; then
	reason=$([[ -f $file ]] && sed '/^--- /,$d' "$file" || echo "Say here why this patch is needed.")
	git -C "$dir" add --intent-to-add .
	changes=$(git -C "$dir" diff | grep -Ev '^(diff --git|index|new file mode) ')
	printf '%s\n\n%s\n' "$reason" "$changes" >"$file"
	exit 0
fi

[[ ! -e $dir ]] || { echo "$dir exists already." >&2; exit 1; }
vendor=$(mktemp -d)
trap 'rm -rf "$vendor"' EXIT
go mod vendor -o "$vendor/all"
mv "$vendor/all/gvisor.dev/gvisor" "$dir"
apply() { patch --quiet --fuzz=0 --no-backup-if-mismatch -p1 -d "$dir" <"$1"; }
for earlier in patches/*.patch; do
	[[ ! $earlier < $file ]] || apply "$earlier"
done
git -C "$dir" init --quiet
git -C "$dir" add .
git -C "$dir" -c user.name=base -c user.email= commit --quiet --message "gVisor before $file"
[[ ! -f $file ]] || apply "$file"
