package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"torpor/test/harness"
)

// objects returns the keys beneath a folder of the archive.
func (f *fleet) objects(t *testing.T, folder string) (keys []string) {
	t.Helper()
	for object := range f.bucket.Client.ListObjectsIter(t.Context(), f.bucket.Name, minio.ListObjectsOptions{Prefix: f.bucket.Prefix + folder, Recursive: true}) {
		must(t, object.Err)
		keys = append(keys, strings.TrimPrefix(object.Key, f.bucket.Prefix))
	}
	return keys
}

// leaveGarbage deletes one of two sandboxes that share most of their chunks. The check that it returns
// comes last, since collection waits for several leases.
func leaveGarbage(t *testing.T, f *fleet) func(*testing.T, *fleet) {
	kept := newWork(t, f.client)
	deleted := f.CLI(t, "fork", kept.id)
	f.CLI(t, "hibernate", kept.id)
	f.CLI(t, "archive", "sync")
	before := f.objects(t, "chunks/")
	f.Exec(t, deleted, "head -c 8M /dev/urandom >garbage")
	f.CLI(t, "archive", "sync")
	garbage := slices.DeleteFunc(f.objects(t, "chunks/"), func(key string) bool { return slices.Contains(before, key) })
	if len(garbage) < 8 {
		t.Fatalf("8 MiB took %d chunks", len(garbage))
	}
	f.CLI(t, "rm", deleted)

	return func(t *testing.T, f *fleet) {
		expect(t, "manifests of the deleted sandbox", len(f.objects(t, "copies/"+deleted+"/")), 0)
		harness.Eventually(t, func() error {
			stored := f.objects(t, "chunks/")
			if left := slices.DeleteFunc(slices.Clone(garbage), func(key string) bool { return !slices.Contains(stored, key) }); len(left) > len(garbage)-8 {
				return fmt.Errorf("%d of %d unused chunks remain", len(left), len(garbage))
			}
			return nil
		})
		kept.checkWhole(t, f.oneMachineFromBackup(t))
	}
}

// oneMachineFromBackup starts a server, with no database, on a copy of the cluster's archive.
func (f *fleet) oneMachineFromBackup(t *testing.T) *client {
	t.Helper()
	backup := harness.S3(t)
	for _, key := range f.objects(t, "") {
		_, err := backup.Client.CopyObject(t.Context(), minio.CopyDestOptions{Bucket: backup.Name, Object: backup.Prefix + key},
			minio.CopySrcOptions{Bucket: f.bucket.Name, Object: f.bucket.Prefix + key})
		if err != nil && slices.Contains(f.objects(t, key), key) { // Collection goes on meanwhile.
			t.Fatal(err)
		}
	}
	return harness.StartWith(t, harness.Options{Flags: []string{"--archive", backup.URL}, Env: backup.Env}).As(operatorKey)
}
