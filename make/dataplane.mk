# test/dataplane visits sandboxes' ports with both.
TEST_PACKAGES += chromium curl
