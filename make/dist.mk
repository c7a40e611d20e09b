PREFIX ?= /usr/local
DIST_NAME = torpor-$(VERSION)-linux-$(shell go env GOARCH)
DIST_DIR := dist/torpor

.PHONY: dist dist-tree install

# The layout of a prefix, with the script that copies it into one.
dist-tree: build
	@rm -rf $(DIST_DIR)
	@install -D -t $(DIST_DIR) deploy/install.sh
	@install -D -t $(DIST_DIR)/bin bin/torpor
	@install -D -t $(DIST_DIR)/libexec/torpor $(LIBEXEC)/torpor-guest
	@cp -R $(LIBEXEC)/engine $(DIST_DIR)/libexec/torpor/
	@install -D -m 644 -t $(DIST_DIR)/lib/systemd/system deploy/*.service
	@install -D -m 644 -t $(DIST_DIR)/share/doc/torpor LICENSE $(LIBEXEC)/LICENSE.gvisor $(wildcard README.md)
	@cp -R docs $(DIST_DIR)/share/doc/torpor/
	@deploy/notices.sh >$(DIST_DIR)/share/doc/torpor/NOTICES

dist: dist-tree
	tar -C $(dir $(DIST_DIR)) --owner=0 --group=0 --mode=u+w,go=rX --sort=name \
		--transform 's,^torpor,$(DIST_NAME),' -czf dist/$(DIST_NAME).tar.gz torpor

install: dist-tree
	@PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' $(DIST_DIR)/install.sh
