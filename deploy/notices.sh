#!/usr/bin/env bash
# Usage: deploy/notices.sh
# Prints the licence and notice files of Go and of every module in the released programs.
set -euo pipefail

modules() { go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' "$@"; }

{
	echo "Go $(go env GOROOT)"
	modules ./cmd/torpor ./cmd/torpor-guest
	(cd engine && modules gvisor.dev/gvisor/runsc ./sentry)
} | sort -u -k1,1 | while read -r module dir; do
	find "$dir" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' ! -name '*.go' | sort | while read -r file; do
		printf '\n==== %s: %s ====\n\n' "$module" "${file##*/}"
		cat "$file"
	done
done
