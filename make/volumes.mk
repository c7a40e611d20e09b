# Volumes in S3 are mounted by rclone. A server without such volumes needs neither package.
TEST_PACKAGES += rclone fuse3
