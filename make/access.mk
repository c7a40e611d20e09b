# test/cli reaches sandboxes with the tools that people use.
TEST_PACKAGES += openssh-client rsync git
