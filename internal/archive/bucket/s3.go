package bucket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"torpor/internal/base/s3url"
	"torpor/internal/sandbox"
)

const (
	amazonEndpoint = "https://s3.amazonaws.com"
	requestTimeout = 5 * time.Minute
	// The archive tries again by itself, and a wake should hear of an outage soon.
	maxAttempts = 4
)

type s3 struct {
	client *minio.Client
	bucket string
	prefix string // empty, or ends in a slash
}

func openS3(location *url.URL) (Bucket, error) {
	if err := s3utils.CheckValidBucketName(location.Host); err != nil {
		return nil, sandbox.Errorf(sandbox.Invalid, "%.100q is not a bucket's name: use s3://BUCKET/PREFIX?endpoint=URL", location.Host)
	}
	prefix := strings.Trim(location.Path, "/")
	if prefix != "" {
		if checkKey(prefix) != nil {
			return nil, sandbox.Errorf(sandbox.Invalid, "no folder of the prefix %.100q may be empty or begin with a dot", prefix)
		}
		prefix += "/"
	}
	address, err := s3url.Parse(location)
	if err != nil {
		return nil, sandbox.Errorf(sandbox.Invalid, "the options in the archive's URL are malformed: %v", err)
	}
	for name := range address.Options {
		if name != "credentials" {
			return nil, sandbox.Errorf(sandbox.Invalid, "the archive's URL has no option %.50q: it takes endpoint, region and credentials", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(address.Endpoint, amazonEndpoint))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Host == "" ||
		strings.Trim(endpoint.Path, "/") != "" {
		return nil, sandbox.Errorf(sandbox.Invalid, "the archive's endpoint must be http://HOST:PORT or https://HOST")
	}
	identity, err := findCredentials(address.Options.Get("credentials"))
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      identity,
		Secure:     endpoint.Scheme == "https",
		Region:     address.Region,
		MaxRetries: maxAttempts,
	})
	if err != nil {
		return nil, sandbox.Errorf(sandbox.Invalid, "the archive's endpoint: %v", err)
	}
	return &s3{client: client, bucket: address.Bucket, prefix: prefix}, nil
}

// findCredentials asks a cloud's metadata service only when told to, since elsewhere that hangs.
func findCredentials(source string) (*credentials.Credentials, error) {
	switch source {
	case "role":
		return credentials.NewIAM(""), nil
	case "":
		found := credentials.NewEnvAWS()
		if value, err := found.GetWithContext(nil); err == nil && value.AccessKeyID != "" {
			return found, nil
		}
		return nil, sandbox.Errorf(sandbox.Invalid,
			"the archive needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add credentials=role to its URL")
	}
	return nil, sandbox.Errorf(sandbox.Invalid, "the archive's option credentials takes only the value role")
}

// call runs one request on a key.
func (s *s3) call(ctx context.Context, verb, key string, request func(ctx context.Context, name string) error) error {
	if err := checkKey(key); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := request(ctx, s.prefix+key)
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok && response.Code == minio.NoSuchKey {
		err = fs.ErrNotExist
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, key, err)
	}
	return nil
}

func (s *s3) Put(ctx context.Context, key string, data []byte) error {
	return s.call(ctx, "put", key, func(ctx context.Context, name string) error {
		// With the MD5, the server refuses bytes that changed on the way.
		options := minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true, DisableMultipart: true}
		_, err := s.client.PutObject(ctx, s.bucket, name, bytes.NewReader(data), int64(len(data)), options)
		return err
	})
}

func (s *s3) Get(ctx context.Context, key string, limit int64) (data []byte, err error) {
	err = s.call(ctx, "get", key, func(ctx context.Context, name string) error {
		body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, name, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		data, err = readAtMost(body, key, limit)
		return err
	})
	return data, err
}

func (s *s3) Has(ctx context.Context, key string) (bool, error) {
	err := s.call(ctx, "look up", key, func(ctx context.Context, name string) error {
		_, err := s.client.StatObject(ctx, s.bucket, name, minio.StatObjectOptions{})
		return err
	})
	return err == nil, UnlessMissing(err)
}

func (s *s3) Delete(ctx context.Context, key string) error {
	return UnlessMissing(s.call(ctx, "delete", key, func(ctx context.Context, name string) error {
		return s.client.RemoveObject(ctx, s.bucket, name, minio.RemoveObjectOptions{})
	}))
}

func (s *s3) List(ctx context.Context, folder string, visit func(Object) error) error {
	if err := checkKey(folder); err != nil {
		return err
	}
	for info := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + folder + "/", Recursive: true}) {
		if info.Err != nil {
			return fmt.Errorf("list %s: %w", folder, info.Err)
		}
		if key := strings.TrimPrefix(info.Key, s.prefix); checkKey(key) == nil {
			if err := visit(Object{Key: key, Modified: info.LastModified}); err != nil {
				return err
			}
		}
	}
	return ctx.Err() // A cancelled listing just ends, and must not pass for a whole one.
}
