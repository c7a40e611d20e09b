#!/usr/bin/env bash
# Usage: test/cgroup2/image.sh DIR
# Makes a Debian 12 machine in DIR: its kernel, initrd and root disk. Once booted, it mounts its
# second disk and runs the test/cgroup2/inside.sh that it finds there.
set -euo pipefail

work=$1.partial
rm -rf "$work"
mkdir -p "$work"
apt-config dump | grep -E '^Acquire::(Check-Valid-Until|Check-Date|https?::Proxy)' >"$work/apt.conf" || true
unshare --mount mmdebstrap --mode=root --variant=apt --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io \
	--include=linux-image-cloud-amd64,systemd-sysv,udev,kmod,e2fsprogs,xfsprogs,procps bookworm "$work/root"

cat >"$work/root/etc/systemd/system/checks.service" <<'EOF'
[Unit]
After=multi-user.target

[Service]
Type=exec
ExecStart=/bin/sh -c 'mount /dev/vdb /mnt && exec /mnt/test/cgroup2/inside.sh'
StandardOutput=tty
TTYPath=/dev/ttyS0
TasksMax=infinity
# The checks make cgroups, and run processes out of memory.
Delegate=yes
OOMPolicy=continue
ExecStopPost=/bin/sh -c '[ "$SERVICE_RESULT" = success ] || systemctl poweroff'

[Install]
WantedBy=multi-user.target
EOF
systemctl --root="$work/root" enable checks.service
systemctl --root="$work/root" mask serial-getty@ttyS0.service getty.target
cp "$work"/root/boot/vmlinuz-* "$work/kernel"
cp "$work"/root/boot/initrd.img-* "$work/initrd"
mke2fs -q -t ext4 -d "$work/root" "$work/root.img" 30G
rm -rf "$work/root"
mv "$work" "$1"
