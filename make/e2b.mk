# E2B's published clients, which the tests drive, and the linters for Python and TypeScript.

CLIENTS := $(abspath $(or $(TORPOR_CACHE),.cache))/e2b
NODE_VERSION := 22.22.3

TEST_DEPS += clients
LINTERS += lint-python lint-typescript

# An install is named by the digest of its pins, so that a fresh checkout does not repeat it.
installed = $(CLIENTS)/$(1)/.installed-$(shell sha256sum < $(2) | cut -c1-12)
PYTHON_NEW := $(call installed,python-new,test/clients/python-new.txt)
PYTHON_OLD := $(call installed,python-old,test/clients/python-old.txt)
NODE_NEW := $(call installed,node-new,package-lock.json)
NODE_OLD := $(call installed,node-old,test/clients/node-old/package-lock.json)
NODE := $(CLIENTS)/nodejs/bin/node

define install-python
	rm -rf $(@D)
	python3 -m venv $(@D)
	$(RETRY) $(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $(1)
	touch $@
endef

define install-node
	rm -rf $(@D)
	mkdir -p $(@D)
	cp $(1)/package.json $(1)/package-lock.json $(@D)
	cd $(@D) && $(RETRY) npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@
endef

.PHONY: clients node-modules lint-python lint-typescript

clients: $(PYTHON_NEW) $(PYTHON_OLD) $(NODE_NEW) $(NODE_OLD) $(NODE) ## Install E2B's clients for the tests

$(PYTHON_NEW):
	$(call install-python,test/clients/python-new.txt)

$(PYTHON_OLD):
	$(call install-python,test/clients/python-old.txt)

$(NODE_NEW):
	$(call install-node,.)

$(NODE_OLD):
	$(call install-node,test/clients/node-old)

# The newest JavaScript client needs Node.js 22.19, which also runs TypeScript with no build step.
$(NODE):
	@if node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 100 + b >= 2219 ? 0 : 1)'; then \
		mkdir -p $(@D) && ln -sf "$$(command -v node)" $@; \
	elif command -v micromamba >/dev/null; then \
		$(RETRY) micromamba create --quiet --yes --prefix $(CLIENTS)/nodejs --channel conda-forge nodejs=$(NODE_VERSION); \
	else \
		echo "The tests need Node.js 22.19 or later: install it, or install micromamba to have it fetched." >&2; exit 1; \
	fi

node-modules: $(NODE_NEW) $(NODE)
	@test -d node_modules -a ! -L node_modules || ln -sfn $(CLIENTS)/node-new/node_modules node_modules

# Tests need no annotations, so mypy reads only what ships.
PYTHON_SOURCE = $(shell find internal examples sdk/python/src sdk/generate -name '*.py' ! -name 'test_*' ! -path '*/testdata/*' 2>/dev/null)

lint-python: $(PYTHON_NEW) ## Run ruff and mypy
	$(<D)/bin/ruff check --no-cache .
	$(<D)/bin/ruff format --no-cache --check .
	$(<D)/bin/mypy --cache-dir $(CLIENTS)/mypy $(PYTHON_SOURCE)

lint-typescript: node-modules ## Run ESLint and tsc
	$(NODE) node_modules/eslint/bin/eslint.js --max-warnings 0 .
	$(NODE) node_modules/typescript/bin/tsc
