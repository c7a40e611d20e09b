#!/usr/bin/env bash
# Usage: make/retry.sh COMMAND...
# Runs a command that downloads, up to four times, so that one dropped connection does not fail a whole run.
for wait in 5 15 45; do
	"$@" && exit 0
	echo "Trying again in $wait s: $*" >&2
	sleep "$wait"
done
exec "$@"
