# test/secrets runs a model provider's SDKs, and uv, inside sandboxes, which have no way to install them.
GUEST_PYTHON := anthropic==2.25.0 uv==0.14.0
GUEST_NODE := @anthropic-ai/sdk@1.25.0
GUEST_SDKS := $(abspath $(TORPOR_CACHE))/guest-sdks
GUEST_SDKS_MARK := $(GUEST_SDKS)/.installed-$(shell echo $(GUEST_PYTHON) $(GUEST_NODE) | sha256sum | cut -c1-12)

TEST_PACKAGES += git
TEST_DEPS += guest-sdks

.PHONY: guest-sdks bench-egress

guest-sdks: $(GUEST_SDKS_MARK)

$(GUEST_SDKS_MARK): $(PYTHON_NEW)
	rm -rf $(GUEST_SDKS)
	$(RETRY) $(<D)/bin/pip install --quiet --no-compile --only-binary :all: --python-version 3.13 --target $(GUEST_SDKS)/files/python $(GUEST_PYTHON)
	$(RETRY) npm install --prefix $(GUEST_SDKS)/files --ignore-scripts --no-audit --no-fund --loglevel=error $(GUEST_NODE)
	tar -C $(GUEST_SDKS)/files -cf $(GUEST_SDKS)/sdks.tar --exclude '*.map' --exclude '*.ts' --exclude '*.mts' python node_modules
	rm -rf $(GUEST_SDKS)/files
	touch $@

# What the egress proxy adds to a request, and takes from a download. See docs/secrets.md.
bench-egress: build template-base
	go test -vet=off -run '^$$' -bench . -benchtime 1x -timeout 20m ./test/secrets
