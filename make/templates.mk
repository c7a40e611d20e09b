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
	@$(RETRY) go run ./test/fillcache $(TEMPLATE_CACHE) $*

template-base: template-slim
template-agent template-code-interpreter-v1: template-base

.PHONY: bench-import bench-images test-harbor

# It needs 5 GB of disk. See docs/templates.md.
bench-import: build template-base
	go test -vet=off -run '^$$' -bench Import -benchtime 1x -timeout 30m ./test/templates

# It needs 4 GB of disk. See docs/templates.md.
bench-images: build template-base
	go test -vet=off -run '^$$' -bench '$(or $(RUN),ThousandImages|ManyRecords|DeepImage)' -benchtime 1x -timeout 60m ./test/templates

# Harbor needs a newer Python than Debian 12 has.
HARBOR := $(abspath $(TORPOR_CACHE))/e2b/harbor/.installed-$(shell sha256sum < test/examples/harbor.txt | cut -c1-12)

$(HARBOR):
	rm -rf $(@D)
	$(RETRY) micromamba create --quiet --yes --prefix $(@D) --channel conda-forge python=3.13 pip
	$(RETRY) $(@D)/bin/python -m pip install --quiet --no-deps --no-compile --root-user-action ignore --requirement test/examples/harbor.txt
	touch $@

test-harbor: build template-base $(HARBOR)
	go test -vet=off -count=1 -timeout 20m -tags harbor -run Harbor $(TEST_FLAGS) ./test/examples
