# See docs/testing.md.

GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(TORPOR_CACHE)/tools/golangci-lint-$(GOLANGCI_VERSION)
UNIT_PACKAGES = $$(go list ./... | grep -v '^torpor/test/')
# Sandbox tests mostly wait, so the checks that only compute run beside them and give way.
NICE := nice -n 19

.PHONY: test check test-packages test-deps lint lint-go vet race-build test-unit test-sandboxes e2e shell

# One job graph, so that downloads overlap compiles. It goes on after a failure, to report them all.
test:
	@[[ $$EUID == 0 ]] || { echo 'The tests run real sandboxes, which needs root: sudo env "PATH=$$PATH" make test' >&2; exit 1; }
	@make/packages.sh gcc libc6-dev
	@$(MAKE) --jobs=8 --keep-going check
	@echo "All checks passed."

check: test-sandboxes test-unit vet lint

test-packages:
	@make/packages.sh $(sort $(HOST_PACKAGES) $(TEST_PACKAGES))

$(TEST_DEPS): | test-packages
test-deps: test-packages $(TEST_DEPS)

$(GOLANGCI):
	GOBIN=$@.partial $(NICE) go install -ldflags '-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	@mv $@.partial/golangci-lint $@ && rmdir $@.partial

lint: lint-go $(LINTERS)
$(LINTERS): | test-deps

# These wait for the build, whose compiled packages they would otherwise make a second time.
lint-go: $(GOLANGCI) build
	$(NICE) $(GOLANGCI) run ./...

vet: build
	$(NICE) go vet ./...

race-build:
	CGO_ENABLED=1 $(NICE) go build -race $(UNIT_PACKAGES)

test-unit: race-build build test-deps
	CGO_ENABLED=1 go test -race -vet=off -count=1 -p 1 $(UNIT_PACKAGES)

test-sandboxes: build build-faults test-deps
	go test -vet=off -count=1 -p 2 -parallel 4 -timeout 15m ./test/...

# One package of test/, as in: make e2e P=archive RUN=Evict
e2e: build $(if $(filter faults archive,$(P)),build-faults)
	go test -vet=off -count=1 -parallel 4 $(if $(RUN),-run '$(RUN)') $(TEST_FLAGS) ./test/$(or $(P),...)

# A shell, or a script, beside a throwaway server, as in: make shell SCRIPT=try.sh
shell: build
	@go build -o bin/torpor-shell ./test/shell
	@bin/torpor-shell $(if $(SCRIPT),-script '$(SCRIPT)') -- $(SERVE_FLAGS)
