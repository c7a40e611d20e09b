# Checks that are too slow for `make test`. See docs/testing.md.

.PHONY: test-cgroup2

# CHECKS picks among: packages limits login service
test-cgroup2: dist-tree templates
	@make/packages.sh qemu-system-x86 mmdebstrap
	test/cgroup2/run.sh $(CHECKS)
