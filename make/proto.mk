# The generated code is committed, so only a change to api/proto needs this target.
# It wants protoc and its standard imports (Debian: protobuf-compiler, libprotobuf-dev).
PROTO_TOOLS = $(abspath $(or $(TORPOR_CACHE),.cache))/tools
module_version = $(shell go list -m -f '{{.Version}}' $(1))

.PHONY: generate-proto
generate-proto: ## Regenerate internal/guest/wire from api/proto
	GOBIN=$(PROTO_TOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go@$(call module_version,google.golang.org/protobuf)
	GOBIN=$(PROTO_TOOLS) go install connectrpc.com/connect/cmd/protoc-gen-connect-go@$(call module_version,connectrpc.com/connect)
	PATH="$(PROTO_TOOLS):$$PATH" protoc -I api/proto --go_out=module=torpor:. \
		--connect-go_out=module=torpor,simple,package_suffix:. api/proto/*.proto
