package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
)

const probeFolder = "doctor"

// Probe does to one small object all that the archive does to its own, and removes it.
func Probe(ctx context.Context, b Bucket) error {
	key := probeFolder + "/" + rand.Text()
	if err := b.Put(ctx, key, []byte("first")); err != nil {
		return err
	}
	if err, deleteErr := replaceAndFind(ctx, b, key), b.Delete(ctx, key); err != nil || deleteErr != nil {
		return errors.Join(err, deleteErr)
	}
	if _, err := b.Get(ctx, key, 0); !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(fmt.Errorf("%s was deleted, but is not reported as missing", key), err)
	}
	return nil
}

func replaceAndFind(ctx context.Context, b Bucket, key string) error {
	const text = "second"
	if err := b.Put(ctx, key, []byte(text)); err != nil {
		return err
	}
	data, err := b.Get(ctx, key, int64(len(text)))
	if err != nil {
		return err
	}
	found, err := b.Has(ctx, key)
	if err != nil {
		return err
	}
	listed := false
	err = b.List(ctx, probeFolder, func(object Object) error {
		listed = listed || object.Key == key
		return nil
	})
	if err == nil && (string(data) != text || !found || !listed) {
		return fmt.Errorf("a read or a list missed the last write of %s, and the archive needs both to see it at once", key)
	}
	return err
}
