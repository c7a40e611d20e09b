#!/usr/bin/env bash
# Gives a fresh server three minutes of history, and takes screenshots. See `make dashboard-screenshots`.
set -euo pipefail

create() { torpor create --cpus 1 --name "$@" >/dev/null; }
work() { torpor exec "$1" -- "timeout $2 sh -c 'while :; do :; done' || true"; }

create review-agent --label project=checkout --label run=412 --auto-pause 5s --hibernate-after 25s --auto-delete 30d
create docs-preview --label project=website --auto-pause 2s --hibernate-after 20s
create migration --label project=billing --auto-pause 5s --auto-delete 7d
create notebook --label project=research --memory 4GiB --auto-pause 2s
create nightly-eval --label project=research --label suite=sql --auto-pause 2s --hibernate-after 1m
work nightly-eval 8
torpor exec review-agent -- 'git init -q checkout && echo "print(sum(range(101)))" > checkout/total.py'

work review-agent 12
torpor snapshot create review-agent --name before-refactor >/dev/null
sleep 18
work review-agent 3
work migration 4
sleep 12
work review-agent 9
sleep 55
work review-agent 14
torpor snapshot create review-agent --name tests-pass >/dev/null
sleep 20
work review-agent 5
sleep 14
torpor keep-awake migration --for 1h >/dev/null

"$NODE" --no-warnings test/dashboard/screenshots.ts "$SCREENSHOTS"
