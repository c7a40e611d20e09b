# Start with `make run` or `make test`. Each area adds its own targets in make/*.mk.

export GOTOOLCHAIN := go1.27.3
export GOFLAGS := -buildvcs=false -trimpath
export CGO_ENABLED := 0
# Holds what is slow to make and safe to share between checkouts.
TORPOR_CACHE ?= $(CURDIR)/.cache
export TORPOR_CACHE

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := build
MAKEFLAGS += --no-print-directory

VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo unknown)
LIBEXEC := bin/libexec/torpor
GO_BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'

# Debian packages that the build and the server need.
HOST_PACKAGES := gcc libc6-dev ca-certificates e2fsprogs xfsprogs mmdebstrap debian-archive-keyring
# Debian packages that only tests need, and set-up targets, which may use the network.
TEST_PACKAGES :=
TEST_DEPS :=

include $(sort $(wildcard make/*.mk))

.PHONY: build build-faults engine guest host-packages run clean

build: engine guest
	$(GO_BUILD) -o bin/torpor ./cmd/torpor

# The same server with its fault points compiled in. Only tests use it.
build-faults: build
	$(GO_BUILD) -tags faults -o bin/torpor-faults ./cmd/torpor

engine:
	@engine/build.sh $(LIBEXEC)

# The agent is kept by digest, so it carries no version: equal sources give equal bytes.
guest:
	go build -ldflags '-s -w' -o $(LIBEXEC)/torpor-guest ./cmd/torpor-guest

host-packages:
	@make/packages.sh $(HOST_PACKAGES)

clean:
	rm -rf bin dist
