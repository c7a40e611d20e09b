# The container image, made with no container engine. It needs root. See docs/kubernetes.md.

IMAGE ?= torpor:$(VERSION)
IMAGE_ARCHIVE ?= dist/torpor-image.tar
# The built-in templates that a worker has without a Debian mirror.
IMAGE_TEMPLATES ?= base

IMAGE_CACHE := $(abspath $(TORPOR_CACHE))/image
# The week is in its name, so that Debian's security updates arrive.
IMAGE_DEBIAN := $(IMAGE_CACHE)/debian-$(shell date -u +%G-%V)-$(shell sha256sum < deploy/image/debian.sh | cut -c1-12).tar.gz
ASSEMBLE_IMAGE = go run ./deploy/image -name '$(IMAGE)' -version '$(VERSION)' -debian $(IMAGE_DEBIAN) -dist $(DIST_DIR) \
	-template-cache $(TEMPLATE_CACHE) -templates '$(IMAGE_TEMPLATES)' -cache $(IMAGE_CACHE)

.PHONY: image image-push

$(IMAGE_DEBIAN):
	@[[ $$EUID == 0 ]] || { echo 'Making the image needs root: sudo env "PATH=$$PATH" make image' >&2; exit 1; }
	@make/packages.sh mmdebstrap
	@mkdir -p $(@D) && rm -f $(@D)/debian-*.tar.gz
	deploy/image/debian.sh $@

image: $(IMAGE_DEBIAN) dist-tree template-base
	@$(ASSEMBLE_IMAGE) -archive $(IMAGE_ARCHIVE)

# As in: make image-push IMAGE=registry.example.com/torpor:1.0
image-push: $(IMAGE_DEBIAN) dist-tree template-base
	@$(ASSEMBLE_IMAGE) -push
