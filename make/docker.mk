# Docker in a sandbox, which is too slow for `make test`. See docs/testing.md.

.PHONY: template-docker test-docker

template-docker: template-base
	@$(RETRY) go run ./test/fillcache $(TEMPLATE_CACHE) docker

# RUN narrows it, as in: make test-docker RUN=Compose
test-docker: build template-docker
	@make/packages.sh docker-registry busybox-static
	go test -vet=off -count=1 -parallel 2 -timeout 40m -tags docker $(if $(RUN),-run '$(RUN)') $(TEST_FLAGS) ./test/docker
	go test -vet=off -count=1 -timeout 20m -tags docker -run ContainersMove $(TEST_FLAGS) ./test/cluster
