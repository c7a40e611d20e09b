# The OpenAPI file and what is made from it.

LINTERS += check-api

# Named by its sources' content, so that a fresh checkout or a change of branch reuses it.
API_GENERATOR := $(abspath $(TORPOR_CACHE))/tools/generate-api-$(shell cat api/generate/*.go api/generate/go.mod | sha256sum | cut -c1-12)

$(API_GENERATOR):
	go build -C api/generate -o $@ .

.PHONY: generate-api check-api generate-cli-docs

generate-api: $(API_GENERATOR) ## Merge api/openapi/*.yaml and regenerate internal/web/apiv1
	$(API_GENERATOR)

check-api: $(API_GENERATOR) ## Fail if api/openapi.yaml or internal/web/apiv1 is stale
	$(API_GENERATOR) -check

generate-cli-docs: ## Rewrite docs/cli.md from the commands' help
	go test ./internal/cli -run TestReferenceIsCurrent -update
