#!/usr/bin/env bash
# Usage: engine/build.sh DIR
# Puts gVisor, at the version pinned in engine/go.mod and with engine/patches applied, in DIR/engine
# and its licence in DIR.
# A build is cached by the hash of its inputs.
set -euo pipefail

mkdir -p "$1"
target=$(realpath "$1")
cd "$(dirname "$0")"
export CGO_ENABLED=0 LC_ALL=C
cc=${CC:-gcc}
cache=${TORPOR_CACHE:?run this through make}/engine
shared=(../internal/host/pagepack/{chain,index,pack,save}.go)

compile() {
	local out=$1 module=gvisor.dev/gvisor source version
	# gVisor refuses a memory image whose version differs from its own.
	version=$(go list -m -f '{{.Version}}' $module)
	mkdir -p "$out/engine/gvisor-bin"
	# The module cache is read-only, so the patches go on a vendored copy.
	mkdir "$out/source"
	cp -R go.mod go.sum sentry precompile "$out/source"
	go mod vendor -o "$out/source/vendor"
	cat patches/*.patch | patch --quiet --fuzz=0 -p1 -d "$out/source/vendor/$module"
	# The server and gVisor share the code that reads and writes saved pages.
	install -D -m 644 -t "$out/source/vendor/$module/pkg/pagepack" "${shared[@]}"
	sed -i "\\|^$module/pkg/sync\$|a $module/pkg/pagepack" "$out/source/vendor/modules.txt"
	go run -C "$out/source" -mod=vendor -trimpath -buildvcs=false ./precompile "vendor/$module"
	go build -C "$out/source" -mod=vendor -trimpath -buildvcs=false \
		-ldflags "-s -w -X $module/runsc/version.version=$version" -o "$out/engine/" $module/runsc ./sentry
	rm -rf "$out/source"
	mv "$out/engine/sentry" "$out/engine/gvisor-bin/gvisor_sentry"

	source=$(go list -m -f '{{.Dir}}' $module)
	for pair in prewarmer:gvisor-sentry-prewarmer fdparking:runsc-fd-parking procumounter:gvisor-proc-umounter; do
		"$cc" -O2 -s -static -ffreestanding -nostdlib -nostartfiles -fno-pie -no-pie -fno-stack-protector \
			-Wl,--build-id=none -o "$out/engine/gvisor-bin/${pair#*:}" "$source/runsc/${pair%:*}/${pair%:*}.c"
	done
	install -m 644 "$source/LICENSE" "$out/LICENSE.gvisor"
	printf '\nThis build of gVisor is modified: see engine/patches in the source of Torpor.\n' >>"$out/LICENSE.gvisor"
}

key=$({ cat go.mod go.sum build.sh sentry/*.go precompile/*.go patches/* "${shared[@]}"; go env GOVERSION GOARCH; "$cc" --version; } | sha256sum | cut -c1-16)
if [[ -x $target/engine/runsc && $(cat "$target/.engine-inputs" 2>/dev/null) == "$key" ]]; then
	exit 0
fi

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
if [[ ! -d $cache/$key ]]; then
	echo "Building gVisor. This takes a few minutes, once."
	rm -rf "$cache/partial"
	compile "$cache/partial"
	mv "$cache/partial" "$cache/$key"
fi
rm -rf "$target/.engine-inputs" "$target/engine"
cp -R "$cache/$key/." "$target"
echo "$key" >"$target/.engine-inputs"
