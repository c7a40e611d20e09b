#!/usr/bin/env bash
# Usage: boot.sh NAME ADDRESS TOOLS KUBELET
# PID 1 of a node, in its directory and in new namespaces of every kind but the user's.
set -euo pipefail
name=$1 address=$2 tools=$3 kubelet=$4
node=$PWD

hostname "$name"
mount -t proc proc /proc

# The node's own cgroup becomes the root of each hierarchy, so that its pods' lie beneath it.
umount --lazy /sys
mount -t sysfs sysfs /sys
if grep -q :memory: /proc/self/cgroup; then
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	for controllers in $(cut -d: -f2 /proc/self/cgroup); do
		dir=/sys/fs/cgroup/${controllers#name=}
		mkdir "$dir"
		mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$dir"
	done
else
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mkdir /sys/fs/cgroup/init
	for pid in $(</sys/fs/cgroup/cgroup.procs); do echo "$pid" >/sys/fs/cgroup/init/cgroup.procs 2>/dev/null || true; done
	sed "s/[^ ]*/+&/g" /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# kubelet insists on these settings of the whole host, so it is shown files that have them.
echo 1 >/proc/sys/net/ipv4/ip_forward
mount --bind -o ro /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
mkdir -p sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	path=${setting%=*}
	echo "${setting#*=}" >"sysctl/${path##*/}"
	mount --bind -o ro "sysctl/${path##*/}" "/proc/sys/$path"
done

# A privileged pod gets every device of its node, so the host's disks are left out.
mount -t tmpfs -o mode=755 tmpfs /dev
for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 kmsg:1:3 tty:5:0 fuse:10:229 loop-control:10:237; do
	IFS=: read -r file major minor <<<"$device"
	mknod -m 666 "/dev/$file" c "$major" "$minor"
done
mkdir /dev/pts /dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
ln -s pts/ptmx /dev/ptmx
ln -s /proc/self/fd /dev/fd

# Only the node's directory and disk can be written. Its parts stand in for the host's.
mount --bind "$node" "$node"
cd "$node"
mkdir -p tools log
touch kubelet
mount --bind -o ro "$tools" tools
mount --bind -o ro "$kubelet" kubelet
mount --bind "$node.disk" /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /tmp
mkdir /run/node
mount --rbind "$node" /run/node
mount -o remount,bind,ro /
# kubelet needs shared mounts. They were made private first, so nothing reaches the host.
mount --make-rshared /

cd /run/node
export PATH=$PWD/tools/bin:$PWD/tools/debian/usr/bin:$PATH HOME=/tmp TMPDIR=/tmp
containerd --config containerd.toml &
until [[ -S containerd.sock ]]; do sleep 0.1; done
# kubelet exits if containerd has its socket but is still starting, so it is started again, as systemd would.
for _ in {1..20}; do ./kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$address" || sleep 1; done &
wait -n
