#!/bin/sh
seen="agent: $(cat reached), verifier: $(./probe), price: $PRICE"
echo "$seen"
if [ "$seen" = 'agent: one.test, verifier: , price: $5 and $HOME' ]; then
	echo 1
else
	echo 0
fi >/logs/verifier/reward.txt
