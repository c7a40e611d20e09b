# Checks that are too slow for `make test`. See docs/testing.md.

FAULT_TESTS = go test -vet=off -count=1 -parallel 2 -timeout 12h -v ./test/faults
SEED ?= 0
ROUNDS ?= 50
CYCLES ?= 1000

.PHONY: test-large test-faults test-random soak test-cgroup2

test-large: build template-base
	go test -vet=off -count=1 -v ./test/limits -run DeletedFile -long

# Every kind of fault, at every step, from every state. RUN narrows it, as in RUN=wake/kill
test-faults: build-faults template-base
	$(FAULT_TESTS) -run 'EveryStep/$(RUN)' -long

test-random: build template-base
	$(FAULT_TESTS) -run RandomOperations -seed $(SEED) -rounds $(ROUNDS)

soak: build template-base
	$(FAULT_TESTS) -run HibernationsInARow -cycles $(CYCLES)

# CHECKS picks among: packages limits login service
test-cgroup2: dist-tree template-base
	@make/packages.sh qemu-system-x86 mmdebstrap
	test/cgroup2/run.sh $(CHECKS)
