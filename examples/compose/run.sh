#!/usr/bin/env bash
# Usage: run.sh [TEMPLATE]
# Starts a Compose stack, forks it three times, and shows that each copy keeps its own rows and its processes.
set -euo pipefail

original=$(torpor create --template "${1:-docker}" --label example=compose)
torpor cp "$(dirname "$0")" "$original:stack"
torpor exec "$original" -- 'cd stack && docker compose up --detach --quiet-pull' >&2

notes() { curl --silent --show-error --fail "${@:2}" "$(torpor url "$1" 8000)"; }
show() {
	for sandbox in "${sandboxes[@]}"; do
		echo "$sandbox $(notes "$sandbox"), PIDs $(torpor exec "$sandbox" -- 'docker inspect -f {{.State.Pid}} notes-web-1 notes-db-1 | xargs')"
	done
}

notes "$original" --retry 120 --retry-delay 1 --retry-all-errors >/dev/null 2>&1
notes "$original" --data shared >/dev/null
mapfile -t forks < <(torpor fork "$original" --count 3)
for i in 0 1 2; do
	notes "${forks[i]}" --data "fork $((i + 1))" >/dev/null
done
sandboxes=("$original" "${forks[@]}")
show

for sandbox in "${sandboxes[@]}"; do
	torpor hibernate "$sandbox" >/dev/null
done
echo "All are hibernated. Restart the server if you like, and then press Enter."
read -r || true
show
torpor rm "${sandboxes[@]}" >/dev/null
