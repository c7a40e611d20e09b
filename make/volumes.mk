# Volumes in S3 are mounted by s3fs. A server without such volumes does not need it.
TEST_PACKAGES += s3fs

# engine/patches keeps a sandbox's memory when others delete its open files from a volume.
HOST_PACKAGES += patch
