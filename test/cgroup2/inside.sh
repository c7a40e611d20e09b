#!/usr/bin/env bash
# Runs in the emulated machine at every boot. A check that reboots it names its next part in /next.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 40 -u torpor; dmesg | tail' ERR
cd /mnt
sandboxes=/sys/fs/cgroup/torpor.slice/torpor-sandboxes.service

eventually() {
	local deadline=$((SECONDS + 600))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline))
		sleep 1
	done
}

same() { [[ $1 == "$2" ]] || { echo "got \"$1\", want \"$2\"" && false; }; }

go_test() { "tests/$1.test" -test.v -test.parallel 1 -test.timeout 1h "${@:2}" | grep -v '^=== '; }

# The process that every check of the service expects to find again.
witness() { torpor exec demo -- 'pgrep -fx "sleep 86400"; cat notes'; }

# Prints a number from the sandbox's cgroup, as in: counter cpu.stat usage_usec
counter() { sed -n "s/^$2 //p" "$sandboxes"/torpor-*/*/"$1"; }

check_packages() {
	go_test cgroup
	go_test doctor
}

check_limits() { go_test limits -test.short -test.run 'OwnSize|OutOfMemory|TooManyProcesses|CPUTime'; }

# A scope that was not delegated and that holds another process, as a login session does.
check_login() {
	local torpor=(bin/torpor --data /var/lib/login)
	systemd-run --quiet --scope --slice user.slice --unit login sh -c '"$@" & echo $! >/run/login.pid; wait $!' - \
		"${torpor[@]}" serve --listen 127.0.0.1:7701 --template-cache /mnt/.cache/templates &
	eventually "${torpor[@]}" ls
	"${torpor[@]}" create --name demo --cpus 1 --memory 300MiB
	systemctl daemon-reload
	same "$(cat /sys/fs/cgroup/user.slice/login.scope/torpor-*/*/cpu.max)" "100000 100000"
	same "$("${torpor[@]}" exec demo -- echo hello)" hello
	kill "$(cat /run/login.pid)"
	wait $!
}

check_service() {
	dist/torpor/install.sh
	torpor doctor
	echo 'TORPOR_FLAGS=--template-cache /var/cache/templates' >/etc/default/torpor
	cp -a .cache/templates /var/cache/
	systemctl daemon-reload
	systemctl enable --now torpor
	eventually torpor ls
	torpor create --name demo --cpus 1 --memory 512MiB --auto-pause never
	torpor exec demo -- 'echo kept >notes; nohup sleep 86400 >/dev/null 2>&1 &'
	witness >/witness

	echo "-- metering"
	torpor exec demo -- 'timeout 10 sh -c "while :; do :; done" || true'
	eventually metered

	echo "-- pause"
	torpor pause demo
	same "$(counter cgroup.events frozen)" 1
	local used
	used=$(counter cpu.stat usage_usec)
	sleep 3
	same "$(counter cpu.stat usage_usec)" "$used"
	same "$(witness)" "$(cat /witness)"

	echo "-- hibernation"
	torpor hibernate demo
	same "$(find "$sandboxes"/torpor-* -mindepth 1 -type d)" ""
	same "$(witness)" "$(cat /witness)"

	echo "-- kill -9 of the server"
	local kernel
	kernel=$(cat "$sandboxes"/torpor-*/*/cgroup.procs | sort -n | head -1)
	systemctl kill --kill-whom=main --signal=KILL torpor
	eventually torpor ls
	same "$(witness)" "$(cat /witness)"
	kill -0 "$kernel"

	echo "-- systemctl restart"
	systemctl restart torpor
	eventually torpor ls
	same "$(witness)" "$(cat /witness)"

	echo "-- reboot"
	echo after_reboot >/next
	systemctl --no-block reboot
	sleep 600
}

after_reboot() {
	same "$(witness)" "$(cat /witness)"

	echo "-- power cut"
	echo after_power_cut >/next
	torpor create --name awake --cpus 1 --memory 256MiB --auto-pause never --on-start 'echo booted >/dev/shm/hook'
	sync
	# Nothing from here on is synced, unless Torpor or the guest asks for it.
	torpor exec awake -- 'echo synced >notes && sync notes . && touch /dev/shm/memory'
	torpor exec demo -- 'echo "just before the cut" >last'
	torpor hibernate demo
	echo b >/proc/sysrq-trigger
	sleep 600
}

after_power_cut() {
	same "$(witness)" "$(cat /witness)"
	same "$(torpor exec demo -- cat last)" "just before the cut"
	same "$(torpor exec awake -- 'cat notes; ls /dev/shm')" $'synced\nhook'
	torpor events awake | grep 'memory-lost'
	torpor events demo
}

# The meter must have seen the busy loop, and no more than the cgroup did.
metered() {
	local seconds
	seconds=$(torpor usage --json | grep -m1 -oP '"cpuSeconds": \K\d+')
	((seconds >= 2 && seconds * 1000000 <= $(counter cpu.stat usage_usec)))
}

if [[ -e /next ]]; then
	eventually torpor ls
	"$(cat /next)"
else
	echo "Linux $(uname -r), $(systemctl --version | head -1)"
	same "$(stat -f -c %T /sys/fs/cgroup)" cgroup2fs
	read -ra checks <selected
	((${#checks[@]})) || checks=(packages limits login service)
	for name in "${checks[@]}"; do
		echo "== $name, at ${SECONDS}s"
		# As the left side of ||, the check itself would not stop at its first failure.
		"check_$name" &
		wait $! || echo "$name" >>/failed
	done
fi
if [[ -e /failed ]]; then echo "These checks failed: $(xargs </failed)"; else echo "All checks passed."; fi
systemctl --no-block poweroff
