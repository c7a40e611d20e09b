#!/bin/sh
status=$(wget -qO- "$SHOP/status")
echo "$status"
if echo "$status" | grep -qx 'refunds 1002'; then
	echo 1
else
	echo 0
fi >/logs/verifier/reward.txt
