#!/bin/bash
# Starts the interpreter unless it runs already, and returns once its port is open.
set -eu
/etc/torpor/fork.d/50-code-interpreter
setsid --fork flock --nonblock --close /run/torpor-interpreter/lock \
	sh -c 'while :; do python3 -I -m torpor_interpreter.server; sleep 1; done' \
	</dev/null >>/var/log/torpor-interpreter.log 2>&1
until (: </dev/tcp/127.0.0.1/49999) 2>/dev/null; do
	if ((SECONDS > 120)); then
		echo "The code interpreter did not start: see /var/log/torpor-interpreter.log" >&2
		exit 1
	fi
	sleep 0.1
done
