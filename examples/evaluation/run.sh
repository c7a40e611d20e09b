#!/usr/bin/env bash
# Scores every candidate at once, each in its own fork of one prepared sandbox.
set -euo pipefail
cd "$(dirname "$0")"
candidates=(candidates/*.sql)

baseline=$(torpor create --label example=evaluation --memory 512MiB)
forks=()
trap 'torpor rm "$baseline" "${forks[@]}" >/dev/null' EXIT

# The slow part happens once. From here on the judge holds its database in memory.
torpor cp judge.py "$baseline:judge.py"
torpor exec "$baseline" --detach -- python3 judge.py >/dev/null
torpor exec "$baseline" --timeout 2m -- 'until test -p candidate; do sleep 0.1; done'

# Every fork has that same judge already running, and what one does to it no other sees.
ids=$(torpor fork "$baseline" -n "${#candidates[@]}")
mapfile -t forks <<<"$ids"

for i in "${!candidates[@]}"; do
	{
		verdict=$(torpor exec "${forks[i]}" -i --timeout 1m -- 'cat > candidate; cat verdict' <"${candidates[i]}") || verdict="no verdict"
		printf '%-20s %s\n' "$(basename "${candidates[i]}")" "$verdict"
	} &
done | sort
