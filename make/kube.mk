# The image, and the tests on Kubernetes. See docs/kubernetes.md and docs/testing.md.

KUBERNETES_VERSION := 1.34.3
# The server package also brings kubelet and kube-proxy.
CONTROL_PLANE_PACKAGES := kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION) kubernetes-helm=4.2.0 etcd=3.4.16
NODE_PACKAGES := runc=1.4.1 crun=1.27 traefik=3.7.1
# These are unpacked and not installed, since containerd's would start a service on the host.
NODE_DEBS := containerd containernetworking-plugins busybox-static

KUBE_TOOLS := $(abspath $(TORPOR_CACHE))/kube
kube-installed = $(KUBE_TOOLS)/$(1)/.installed-$(shell echo '$(2)' | sha256sum | cut -c1-12)
CONTROL_PLANE := $(call kube-installed,control,$(CONTROL_PLANE_PACKAGES))
KUBE_NODE := $(call kube-installed,node,$(NODE_PACKAGES) $(NODE_DEBS))

TEST_DEPS += $(CONTROL_PLANE)

define install-conda
	@command -v micromamba >/dev/null || { echo "The tests on Kubernetes need micromamba on PATH, to install: $(1)" >&2; exit 1; }
	rm -rf $(@D)
	$(RETRY) micromamba create --quiet --yes --override-channels -c conda-forge -p $(@D) $(1)
endef

$(CONTROL_PLANE):
	$(call install-conda,$(CONTROL_PLANE_PACKAGES))
	@touch $@

$(KUBE_NODE):
	$(call install-conda,$(NODE_PACKAGES))
	cd $(@D) && apt-get -qq -o APT::Sandbox::User=root download $(NODE_DEBS) && for deb in *.deb; do dpkg -x $$deb debian; rm $$deb; done
	@touch $@

.PHONY: kube-tools test-cluster

kube-tools: $(CONTROL_PLANE) $(KUBE_NODE)
	@make/packages.sh nftables iproute2

# RUN narrows it, as in: make test-cluster RUN=TestService/upgrade
test-cluster: kube-tools test-deps
	@$(MAKE) image IMAGE=torpor:test IMAGE_ARCHIVE=dist/torpor-test-image.tar IMAGE_TEMPLATES=code-interpreter-v1
	TORPOR_TEST_LONG=1 go test -vet=off -count=1 -parallel 4 -timeout 60m -v -tags kubernetes $(if $(RUN),-run '$(RUN)') ./test/cluster -backend kubernetes
	$(if $(RUN),,@$(MAKE) test-cluster-upgrade test-cluster-database)
