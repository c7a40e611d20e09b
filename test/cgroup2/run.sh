#!/usr/bin/env bash
# Usage: test/cgroup2/run.sh [CHECK...]
# Boots Debian under software emulation, with no network, and runs the checks of inside.sh there.
set -euo pipefail

machine=${TORPOR_CACHE:?run this through make}/debian-vm-1
if [[ ! -d $machine ]]; then
	test/cgroup2/image.sh "$machine"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The second disk has as much of a checkout as the test harness looks for.
payload=$work/payload
mkdir -p "$payload/.cache/templates" "$payload/tests"
cp -a --parents engine/go.mod test/cgroup2/inside.sh bin/torpor bin/libexec dist/torpor "$payload"
cp -a "$TORPOR_CACHE"/templates/{permanent,slim-*,base-*} "$payload/.cache/templates"
go test -c -vet=off -o "$payload/tests/" ./internal/host/{cgroup,doctor} ./test/limits
echo "$*" >"$payload/selected"
mke2fs -q -t ext4 -d "$payload" "$work/payload.img" 4G
rm -rf "$payload"

TMPDIR=$work timeout --foreground 2h qemu-system-x86_64 -accel tcg -cpu max -smp 1 -m 4G -nic none \
	-display none -monitor none -serial stdio -device virtio-rng \
	-kernel "$machine/kernel" -initrd "$machine/initrd" \
	-append 'root=/dev/vda rw console=ttyS0 quiet loglevel=1 mitigations=off systemd.show_status=0' \
	-drive "file=$machine/root.img,format=raw,if=virtio,snapshot=on,discard=on" \
	-drive "file=$work/payload.img,format=raw,if=virtio,cache=unsafe" </dev/null | tee "$work/console"
grep -q '^All checks passed' "$work/console"
