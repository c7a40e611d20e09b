#!/bin/sh
set -eu
order=$(wget -qO- "$SHOP/charges" | sort | uniq -d | cut -d' ' -f1)
wget -qO- "$SHOP/refund?$order"
