# The archive is tested against a real S3 server.
SEAWEEDFS_VERSION := 4.18
WEED := $(TORPOR_CACHE)/tools/weed
TEST_DEPS += $(WEED)

$(WEED):
	@mkdir -p $(@D)
	@if command -v weed >/dev/null; then ln -sfn "$$(command -v weed)" $@; \
	elif command -v micromamba >/dev/null; then \
		$(RETRY) micromamba create --quiet --yes --override-channels -c conda-forge \
			-p $(TORPOR_CACHE)/seaweedfs-$(SEAWEEDFS_VERSION) seaweedfs=$(SEAWEEDFS_VERSION); \
		ln -sfn ../seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed $@; \
	else echo "The archive's tests need SeaweedFS: put weed, or micromamba to install it, on PATH." >&2; exit 1; fi
