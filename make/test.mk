# See docs/testing.md.

GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(TORPOR_CACHE)/tools/golangci-lint-$(GOLANGCI_VERSION)
DEADCODE_VERSION := v0.53.0
DEADCODE := $(TORPOR_CACHE)/tools/deadcode-$(DEADCODE_VERSION)
UNIT_PACKAGES = $$(go list ./... | grep -v '^torpor/test/')
# A unit test that imports a package of test/ needs root, PostgreSQL or SeaweedFS.
QUICK_PACKAGES = $$(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | grep -v 'torpor/test/' | cut -d' ' -f1) ./test/structure
# The packages of test/ whose servers run with the race detector in `make test`.
RACE_PACKAGES := lifecycle faults
# Tests that `make test` leaves to `make test-slow`, to stay within half an hour from cold. Each has a near twin that stays.
SLOW_TESTS := TestTheServerMayDieAtEveryStep TestAShortDiskEvictsTheOldestAndMakesRoomToFetchIt TestService/conformance \
	TestTypeScriptConformance/hibernated TestYearOldClients/typescript TestEveryStep/rollback TestEveryStep/resize-asleep \
	TestFiftyHibernationsMatchAModel TestPsqlReachesAHibernatedPostgreSQL
SLOW_PATTERN = $$(tr ' ' '|' <<<'$(SLOW_TESTS)')
SANDBOX_TESTS = env TORPOR_TEST_RACE='$(RACE_PACKAGES)' go test -vet=off -count=1 -p 2 -parallel 4 -timeout 40m $(TEST_FLAGS)
# Sandbox tests mostly wait, so the checks that only compute run beside them and give way.
NICE := nice -n 19
STEP = @make/step.sh $@
FUZZ_TIME ?= 20s

.PHONY: test check quick go-modules go-standard test-packages test-deps lint lint-go lint-deadcode test-quick test-unit test-sandboxes test-slow e2e bench-archive fuzz shell

# Each stage is one job graph, so that downloads overlap compiles. The second goes on after a
# failure, to report them all.
test:
	@[[ $$EUID == 0 ]] || { echo 'The tests run real sandboxes, which needs root: sudo env "PATH=$$PATH" make test' >&2; exit 1; }
	@$(MAKE) --jobs test-packages go-standard
	@$(MAKE) --jobs --keep-going check
	@echo "All checks passed."

check: test-sandboxes test-unit lint

quick:
	@$(MAKE) --jobs --keep-going lint test-quick
	@echo "The quick checks passed."

go-modules:
	$(STEP) $(RETRY) go mod download
	@$(RETRY) go mod download -C engine

# Builds that start together on an empty cache would each compile the standard library.
go-standard: go-modules
	$(STEP) go build $$(go list -deps -test -f '{{if .Standard}}{{.ImportPath}}{{end}}' ./... | grep -v '^vendor/\|internal')

test-packages:
	@make/packages.sh $(sort $(HOST_PACKAGES) $(TEST_PACKAGES))

$(TEST_DEPS): | test-packages
test-deps: test-packages $(TEST_DEPS)

# $(call install-tool,PACKAGE@VERSION,FLAGS) builds a Go tool into the target. Only the compiler gives way, and it reads
# the modules from the disk: a download that is starved of CPU times out.
define install-tool
	@$(RETRY) go install -n $(1) 2>&1 | { grep -i '^go: \|^Trying' | grep -v '^go: downloading' || true; }
	@GOBIN=$@.partial GOPROXY=file://$$(go env GOMODCACHE)/cache/download make/step.sh $(@F) $(NICE) go install -ldflags '-s -w' $(2) $(1)
	@mv $@.partial/* $@ && rmdir $@.partial
endef

# Most of it is linters that are switched off, which need not be optimised.
$(GOLANGCI):
	$(call install-tool,github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION),-gcflags 'github.com/...=-N -l -dwarf=false')

$(DEADCODE):
	$(call install-tool,golang.org/x/tools/cmd/deadcode@$(DEADCODE_VERSION))

lint: lint-go lint-deadcode $(LINTERS)

# It includes go vet. It waits for the build, whose compiled packages it would make a second time.
lint-go: $(GOLANGCI) build
	$(STEP) $(NICE) $(GOLANGCI) run ./...
	@$(NICE) $(GOLANGCI) run --build-tags faults ./internal/base/fault

# A function is alive if a program or a test, under any build tag, can reach it. deadcode exits with 0 whatever it finds.
# It asks the go on PATH for its version in a way that ignores GOTOOLCHAIN, so the pinned one must come first.
lint-deadcode: $(DEADCODE)
	$(STEP) env PATH="$$(go env GOROOT)/bin:$$PATH" bash -c 'dead=$$($(NICE) $(DEADCODE) -test -tags faults,kubernetes,database,costs,upgrade,harbor,docker,guide,packages,dashboard ./...) && ! grep . <<<"$$dead"'

test-quick:
	$(STEP) go test -vet=off $(QUICK_PACKAGES)

test-unit: build-race build test-deps
	$(STEP) env CGO_ENABLED=1 go test $(RACE_FLAGS) -vet=off -count=1 -p 1 $(UNIT_PACKAGES)

test-sandboxes: build build-faults build-race test-deps
	$(STEP) $(SANDBOX_TESTS) -skip "$(SLOW_PATTERN)" ./test/...

test-slow: build build-faults build-race test-deps
	$(STEP) $(SANDBOX_TESTS) -run "$(SLOW_PATTERN)" ./test/...

# One package of test/, as in: make e2e P=archive RUN=Evict. With RACE=1 its servers have the race detector.
e2e: build $(if $(filter faults archive lifecycle,$(or $(P),faults)),build-faults) $(if $(RACE),build-race)
	$(if $(RACE),TORPOR_TEST_RACE='$(or $(P),$(RACE_PACKAGES))') go test -vet=off -count=1 -parallel 4 $(if $(RUN),-run '$(RUN)') $(TEST_FLAGS) ./test/$(or $(P),...)

# What copies to the archive read, send and delay. It needs 12 GB of disk. See docs/storage.md.
bench-archive: build
	go test -vet=off -run '^$$' -bench '$(or $(RUN),.)' -benchtime 1x -timeout 30m ./test/archive

# Every fuzz target, or some, as in: make fuzz RUN=Manifest FUZZ_TIME=10m
fuzz:
	@make/fuzz.sh $(FUZZ_TIME) '$(RUN)'

# A shell, or a script, beside a throwaway server, as in: make shell SCRIPT=try.sh
shell: build
	@go build -o bin/torpor-shell ./test/shell
	@bin/torpor-shell $(if $(SCRIPT),-script '$(SCRIPT)') -- $(SERVE_FLAGS)
