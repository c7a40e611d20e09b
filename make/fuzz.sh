#!/usr/bin/env bash
# Usage: make/fuzz.sh TIME [PATTERN]
# Runs each fuzz target whose name matches, one after another, since go test takes one at a time.
set -uo pipefail

passed=0 failed=0
while IFS=: read -r file line; do
	target=${line#func }
	[[ $target =~ ${2:-.} ]] || continue
	echo "Fuzzing $target in $(dirname "$file")"
	if go test -vet=off -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 5s "./$(dirname "$file")" </dev/null; then
		((++passed))
	else
		((++failed))
	fi
done < <(grep -rEo --include='*_test.go' '^func Fuzz\w*' cmd internal | sort)

echo "$passed passed, $failed failed"
((passed > 0 && failed == 0))
