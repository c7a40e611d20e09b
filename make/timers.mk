# Real servers and jobs under the default clocks, which takes 17 minutes of waiting. See docs/testing.md.
SERVERS := $(abspath $(TORPOR_CACHE))/servers

.PHONY: test-timers

test-timers: build test-deps $(SERVERS)/installed
	TORPOR_TEST_LONG=1 go test -vet=off -count=1 -parallel 8 -timeout 40m -v -run 'Jobs|IdleServers' ./test/lifecycle

$(SERVERS)/installed:
	$(RETRY) micromamba create --quiet --yes --override-channels -c conda-forge -p $(SERVERS)/files postgresql=$(POSTGRES_VERSION) redis-server=8 tmux=3
	$(RETRY) npm install --prefix $(SERVERS)/files/web --ignore-scripts --no-audit --no-fund --loglevel=error vite@8
	tar -C $(SERVERS)/files -cf $(SERVERS)/servers.tar --exclude '*.a' bin lib share web
	touch $@
