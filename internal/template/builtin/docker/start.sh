#!/bin/sh
# Starts dockerd unless it runs already, and returns once it answers.
set -eu
# /run is on the disk, where a reboot would leave stale state for Docker to trip over.
for dir in /run/docker /run/containerd; do
	mkdir -p $dir
	mountpoint -q $dir || mount -t tmpfs -o mode=711 tmpfs $dir
done
setsid flock --nonblock --close /run/docker/lock dockerd --pidfile /run/docker/pid </dev/null >>/var/log/docker.log 2>&1 &
until curl --silent --fail --output /dev/null --unix-socket /run/docker.sock http://docker/_ping; do
	if ! kill -0 $! 2>/dev/null && flock --nonblock /run/docker/lock true; then
		echo "dockerd has ended. From /var/log/docker.log:" >&2
		tail -n 3 /var/log/docker.log >&2
		exit 1
	fi
	sleep 0.1
done
