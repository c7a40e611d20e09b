# The upgrade test runs an earlier commit beside this build. See docs/testing.md.
UPGRADE_FROM ?= 7ef496d
EARLIER := $(abspath $(TORPOR_CACHE))/upgrade/$(UPGRADE_FROM)

.PHONY: test-upgrade test-cluster-upgrade

# The earlier commit is built by its own Makefile, which also makes the template of its own recipe.
$(EARLIER)/built:
	rm -rf $(@D) && mkdir -p $(@D)
	git archive $(UPGRADE_FROM) | tar -xC $(@D)
	$(MAKE) -C $(@D) build template-base VERSION=$(UPGRADE_FROM) TORPOR_CACHE=$(abspath $(TORPOR_CACHE))
	touch $@

test-upgrade: build template-base $(EARLIER)/built
	go test -vet=off -count=1 -timeout 30m -tags upgrade $(if $(RUN),-run '$(RUN)') $(TEST_FLAGS) ./test/upgrade -earlier $(EARLIER)/bin/torpor

# Its workers are processes, so it needs no image of the earlier commit.
test-cluster-upgrade: build template-base $(EARLIER)/built
	@make/packages.sh rclone fuse3 s3fs
	go test -vet=off -count=1 -timeout 20m -tags upgrade -run UpgradeFromEarlier $(TEST_FLAGS) ./test/cluster -earlier $(EARLIER)/bin/torpor
