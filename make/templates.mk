# Tests have no network, so the built-in templates are made beforehand, once, and shared by every
# test server. A template is made again only when its recipe changes.
TEMPLATE_CACHE := $(abspath $(TORPOR_CACHE))/templates
BUILTIN_TEMPLATES := $(addprefix template-,slim base agent code-interpreter-v1)

TEST_PACKAGES += docker-registry busybox-static musl-tools
TEST_DEPS += $(BUILTIN_TEMPLATES)

.PHONY: $(BUILTIN_TEMPLATES)

# The file "permanent" lets servers use the layers where they lie, without copying them.
$(BUILTIN_TEMPLATES): template-%:
	@mkdir -p $(dir $(TEMPLATE_CACHE)) && install -d -m 700 $(TEMPLATE_CACHE) && touch $(TEMPLATE_CACHE)/permanent
	@go run ./test/fillcache $(TEMPLATE_CACHE) $*

template-base: template-slim
template-agent template-code-interpreter-v1: template-base

.PHONY: bench-import

# It needs 5 GB of disk. See docs/templates.md.
bench-import: build template-base
	go test -vet=off -run '^$$' -bench Import -benchtime 1x -timeout 30m ./test/templates
