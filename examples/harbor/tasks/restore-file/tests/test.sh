#!/bin/bash
if [ "$(cat /app/notes.txt)" = "keep this" ]; then
	echo 1
else
	echo 0
fi >/logs/verifier/reward.txt
