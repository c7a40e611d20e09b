#!/usr/bin/env bash
# Usage: run.sh [EPOCHS]
# Trains a model in a sandbox, follows its output through any restart of the server, and fetches the result.
set -euo pipefail

sandbox=$(torpor create --label example=training --cpus 1 --memory 512MiB)
torpor cp "$(dirname "$0")/train.py" "$sandbox:train.py"

# The job belongs to the sandbox: it runs on if this script, or the server, goes away.
pid=$(torpor exec "$sandbox" --detach -- python3 -u train.py "${1:-500}")
echo "To follow it from elsewhere: torpor attach $sandbox $pid" >&2
torpor attach "$sandbox" "$pid" --reconnect never

torpor cp "$sandbox:model.json" model.json
torpor rm "$sandbox" >/dev/null
