# Measures this build in turn with an earlier commit. See docs/performance.md.
# This file's name sorts after upgrade.mk, which builds that commit.

.PHONY: bench-against

# The shell's namespaces hold both servers, so that nothing of them outlives the run.
bench-against: build template-base $(EARLIER)/built
	@echo 'bin/torpor bench --against $(EARLIER)/bin/torpor --template-cache $(TEMPLATE_CACHE) $(BENCH) || exit' > bin/bench-against.sh
	@$(MAKE) shell SCRIPT=bin/bench-against.sh
