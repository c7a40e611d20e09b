#!/usr/bin/env bash
# Usage: make/step.sh NAME COMMAND...
# Runs one of several checks that run at once, and says how it ended and how long it took.
name=$1
shift
"$@"
status=$?
if ((status == 0)); then
	echo "--- done: $name (${SECONDS}s)"
else
	echo "--- FAILED: $name (${SECONDS}s)" >&2
fi
exit $status
