#!/usr/bin/env bash
# Runs three trials of a task with two services, each in a copy of one warm stack. Arguments go to `harbor run`.
set -euo pipefail

harbor run --env torpor.harbor:TorporEnvironment --path "$(dirname "$0")/refund" --agent oracle --n-attempts 3 "$@"
