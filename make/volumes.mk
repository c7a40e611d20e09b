# Volumes in S3 are mounted by rclone. A server without such volumes needs neither package.
TEST_PACKAGES += rclone fuse3

# engine/patches keeps a sandbox's memory when others delete its open files from a volume.
HOST_PACKAGES += patch
