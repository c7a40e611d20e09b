#!/usr/bin/env bash
# Usage: install.sh DIR
# Installs both libraries as docs/sdk.md says: in DIR/path from their sources, and in DIR/package from dist/sdk.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")

install() {
	mkdir "$1" && cd "$1"
	python3 -m venv venv
	"$root/make/retry.sh" venv/bin/pip install --quiet --no-compile "$2" "$(grep '^pytest==' "$root/test/clients/python-new.txt")"
	echo '{"type": "module"}' >package.json
	"$root/make/retry.sh" npm install --no-audit --no-fund --loglevel=error "$3"
	# This compiles only if the library's types were installed with it.
	cat >typed.ts <<-'END'
		import { Sandbox } from "torpor";
		// @ts-expect-error
		(await Sandbox.get("name")).resize({ cpus: "two" });
	END
	"$root/node_modules/.bin/tsc" --noEmit --strict --skipLibCheck --module nodenext --target es2023 typed.ts
}

# npm builds a library in its folder, so it is given a fresh copy.
git -C "$root" ls-files -z --cached --others --exclude-standard sdk | tar -C "$root" --null -T - -c | tar -C "$1" -x
install "$1/path" "$1/sdk/python" "$1/sdk/typescript"
install "$1/package" "$root"/dist/sdk/*.whl "$root"/dist/sdk/*.tgz

# The README's own line, as it is printed. TestInstalled runs those that follow it.
cd "$1"
"$root/make/retry.sh" bash -ec "$(grep '^python3 -m venv' "$root/README.md")" >/dev/null
