#!/bin/bash
# Runs torpor. For the server it stays as PID 1, since gVisor's processes are orphans that must be reaped.
if [[ ${1-} != serve || $$ != 1 ]]; then
	exec torpor "$@"
fi

torpor "$@" &
server=$!
trap 'kill -TERM $server' TERM INT
# A signal ends a wait early.
while kill -0 $server 2>/dev/null; do wait $server; done
wait $server
status=$?

# On cgroup v1 a frozen process does not die, and after a crash would keep the container from ending.
kill -KILL -1 2>/dev/null
for state in /sys/fs/cgroup/freezer/torpor-*/{,*/}freezer.state; do
	[[ ! -e $state ]] || echo THAWED >"$state"
done
exit $status
