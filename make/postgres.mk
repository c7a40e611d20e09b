# The store and the cluster are tested against a real PostgreSQL. The link names its folder of programs.
POSTGRES_VERSION := 18.6
POSTGRES := $(TORPOR_CACHE)/tools/postgres
TEST_DEPS += $(POSTGRES)

$(POSTGRES):
	@mkdir -p $(@D)
	@if command -v initdb >/dev/null; then ln -sfn "$$(dirname "$$(realpath "$$(command -v initdb)")")" $@; \
	elif command -v micromamba >/dev/null; then \
		$(RETRY) micromamba create --quiet --yes --override-channels -c conda-forge \
			-p $(TORPOR_CACHE)/postgresql-$(POSTGRES_VERSION) postgresql=$(POSTGRES_VERSION); \
		ln -sfn ../postgresql-$(POSTGRES_VERSION)/bin $@; \
	else echo "The cluster's tests need PostgreSQL: put initdb, or micromamba to install it, on PATH." >&2; exit 1; fi

.PHONY: cluster-costs test-cluster-database

# Failovers, and a database that is far away. The workers are processes, and make test-cluster runs this too.
test-cluster-database: build test-deps
	go test -vet=off -count=1 -timeout 20m -v -tags database -run '$(or $(RUN),TestDatabase)' ./test/cluster

# The figures behind the capacity plan in docs/kubernetes.md.
cluster-costs: build test-deps
	go test -vet=off -count=1 -timeout 30m -v -tags costs -run TestCosts ./test/cluster
	go test -vet=off -run '^$$' -bench Transitions -benchtime 5s ./internal/store
