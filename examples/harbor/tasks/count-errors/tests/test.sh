#!/bin/bash
if [ "$(cat /app/answer)" = 2 ]; then
	echo 1
else
	echo 0
fi >/logs/verifier/reward.txt
