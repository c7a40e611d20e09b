package doctor

import (
	"os"
	"os/exec"

	"torpor/internal/host/bucketfs"
)

// checkVolumeTools only warns of what is missing, since a server without volumes in S3 needs none of it.
func checkVolumeTools(string) (Status, string) {
	version, err := bucketfs.Version()
	if _, missing := exec.LookPath(bucketfs.Program); missing != nil {
		return warnf("%v", err)
	} else if err != nil {
		return failf("%v", err)
	}
	if _, err := os.Stat("/dev/fuse"); err != nil {
		return warnf("volumes in S3 need /dev/fuse: run `modprobe fuse`")
	}
	return okf("s3fs %s can mount volumes in S3", version)
}
