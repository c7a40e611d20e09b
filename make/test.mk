# See docs/testing.md.

GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(TORPOR_CACHE)/tools/golangci-lint-$(GOLANGCI_VERSION)
UNIT_PACKAGES = $$(go list ./... | grep -v '^torpor/test/')
# Sandbox tests mostly wait, so the checks that only compute run beside them and give way.
NICE := nice -n 19
STEP = @make/step.sh $@
RACE := -race
FUZZ_TIME ?= 20s

.PHONY: test check go-modules go-standard test-packages test-deps lint lint-go race-build test-unit test-sandboxes e2e fuzz shell

# Each stage is one job graph, so that downloads overlap compiles. The second goes on after a
# failure, to report them all.
test:
	@[[ $$EUID == 0 ]] || { echo 'The tests run real sandboxes, which needs root: sudo env "PATH=$$PATH" make test' >&2; exit 1; }
	@$(MAKE) --jobs test-packages go-standard
	@$(MAKE) --jobs --keep-going check
	@echo "All checks passed."

check: test-sandboxes test-unit lint

go-modules:
	$(STEP) go mod download

# Builds that start together on an empty cache would each compile the standard library.
go-standard: go-modules
	$(STEP) go build $$(go list -deps -test -f '{{if .Standard}}{{.ImportPath}}{{end}}' ./... | grep -v '^vendor/\|internal')

test-packages:
	@make/packages.sh $(sort $(HOST_PACKAGES) $(TEST_PACKAGES))

$(TEST_DEPS): | test-packages
test-deps: test-packages $(TEST_DEPS)

# Most of it is linters that are switched off, which need not be optimised.
$(GOLANGCI):
	@GOBIN=$@.partial make/step.sh golangci-lint $(NICE) go install -ldflags '-s -w' -gcflags 'github.com/...=-N -l -dwarf=false' \
		github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	@mv $@.partial/golangci-lint $@ && rmdir $@.partial

lint: lint-go $(LINTERS)
$(LINTERS): | test-deps

# It includes go vet. It waits for the build, whose compiled packages it would make a second time.
lint-go: $(GOLANGCI) build
	$(STEP) $(NICE) $(GOLANGCI) run ./...
	@$(NICE) $(GOLANGCI) run --build-tags faults ./internal/base/fault

race-build:
	$(STEP) env CGO_ENABLED=1 $(NICE) go build $(RACE) $(UNIT_PACKAGES)

test-unit: race-build build test-deps
	$(STEP) env CGO_ENABLED=1 go test $(RACE) -vet=off -count=1 -p 1 $(UNIT_PACKAGES)

test-sandboxes: build build-faults test-deps
	$(STEP) go test -vet=off -count=1 -p 2 -parallel 4 -timeout 40m ./test/...

# One package of test/, as in: make e2e P=archive RUN=Evict
e2e: build $(if $(filter-out faults archive,$(or $(P),faults)),,build-faults)
	go test -vet=off -count=1 -parallel 4 $(if $(RUN),-run '$(RUN)') $(TEST_FLAGS) ./test/$(or $(P),...)

# Every fuzz target, or some, as in: make fuzz RUN=Manifest FUZZ_TIME=10m
fuzz:
	@make/fuzz.sh $(FUZZ_TIME) '$(RUN)'

# A shell, or a script, beside a throwaway server, as in: make shell SCRIPT=try.sh
shell: build
	@go build -o bin/torpor-shell ./test/shell
	@bin/torpor-shell $(if $(SCRIPT),-script '$(SCRIPT)') -- $(SERVE_FLAGS)
