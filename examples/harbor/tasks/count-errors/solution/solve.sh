#!/bin/bash
set -eu
awk '$3 >= 500' access.log | wc -l >answer
