#!/usr/bin/env bash
# Runs 20 of Harbor's trials at once, as a team that may have 5 sandboxes awake. Arguments go to `harbor run`.
set -euo pipefail
here=$(dirname "$0")

key=$(torpor key create harbor-example --team harbor --json)
field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1" <<<"$key"; }
trap 'torpor key revoke "$(field id)"' EXIT
torpor quota set harbor --awake 5 >/dev/null

E2B_API_KEY=$(field secret) harbor run --config "$here/job.yaml" --path "$here/tasks" "$@"
