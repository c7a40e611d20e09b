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
RUN_LINK ?= /usr/local/bin/torpor
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
RETRY := $(CURDIR)/make/retry.sh
GO_BUILD = go build -ldflags '-s -w -X torpor/internal/base/version.stamp=$(VERSION)'
# The unit tests use the same flags as the race server, so that each package is compiled once for both.
RACE_FLAGS := -race -tags faults

# Debian packages that the build and the server need.
HOST_PACKAGES := gcc libc6-dev ca-certificates e2fsprogs xfsprogs mmdebstrap debian-archive-keyring
# Debian packages that only tests need, and set-up targets, which may use the network.
TEST_PACKAGES :=
TEST_DEPS :=
# Targets that check sources other than Go. Each names the tools that it needs.
LINTERS :=

# test.mk comes last, since it reads the lists above.
include $(filter-out make/test.mk,$(sort $(wildcard make/*.mk))) make/test.mk

.PHONY: build build-faults build-race engine guest host-packages run clean

build: engine guest
	$(GO_BUILD) -o bin/torpor ./cmd/torpor

# The same server with its fault points compiled in. Only tests use it.
build-faults: build
	$(GO_BUILD) -tags faults -o bin/torpor-faults ./cmd/torpor

# The server with its fault points and the race detector, which needs cgo. It runs beside `make build`'s engine and agent.
build-race:
	CGO_ENABLED=1 $(GO_BUILD) $(RACE_FLAGS) -o bin/torpor-race ./cmd/torpor

engine:
	@engine/build.sh $(LIBEXEC)

# The agent is kept by digest, so it carries no version: equal sources give equal bytes.
guest:
	go build -ldflags '-s -w' -o $(LIBEXEC)/torpor-guest ./cmd/torpor-guest

host-packages:
	@make/packages.sh $(HOST_PACKAGES)

# Pass flags to the server as in: make run SERVE_FLAGS='--listen 0.0.0.0:7700'
run: host-packages
	@$(MAKE) build
	@if [[ -L $(RUN_LINK) || ! -e $(RUN_LINK) ]]; then $(SUDO) ln -sfn "$(CURDIR)/bin/torpor" $(RUN_LINK); \
	else echo "$(RUN_LINK) is another installation, and was left alone. This one is $(CURDIR)/bin/torpor."; fi
	$(SUDO) bin/torpor serve $(SERVE_FLAGS)

clean:
	rm -rf bin dist
