package bucketfs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"torpor/internal/base/s3url"
	"torpor/internal/sandbox"
)

const (
	maxAddressLen  = 1024
	amazonEndpoint = "https://s3.amazonaws.com"
	// deliveryTimeout ends a connection whose bytes are not acknowledged. The kernel would otherwise
	// deliver a request minutes later, when a partition heals.
	deliveryTimeout = 10 * time.Second
	maxAttempts     = 3
	parallelDeletes = 16
)

var bucketPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,62}$`)

// Bucket is the place in S3 that holds one volume's objects.
type Bucket struct {
	name string
	// prefix is empty, or ends in a slash.
	prefix    string
	readOnly  bool
	client    *minio.Client
	transport *http.Transport
}

// Open reads s3://BUCKET/PREFIX?endpoint=URL&region=REGION. It makes no request.
func Open(address string) (*Bucket, error) {
	invalid := sandbox.Errorf(sandbox.Invalid,
		"the S3 address is not valid: write s3://BUCKET/PREFIX, and add ?endpoint=URL&region=REGION&access=read if needed; "+
			"credentials come from the server's environment")
	parsed, err := url.Parse(address)
	if err != nil || len(address) > maxAddressLen || parsed.Scheme != "s3" || parsed.User != nil || !bucketPattern.MatchString(parsed.Host) {
		return nil, invalid
	}
	s3, err := s3url.Parse(parsed)
	takeOption := func(name, value string) bool {
		given := s3.Options.Get(name) == value
		if given {
			s3.Options.Del(name)
		}
		return given
	}
	b := &Bucket{name: s3.Bucket, prefix: strings.TrimLeft(path.Clean("/"+s3.Path)+"/", "/"), readOnly: takeOption("access", "read")}
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{}}
	if takeOption("credentials", "role") {
		providers = []credentials.Provider{&credentials.IAM{}}
	}
	if err != nil || parsed.Fragment != "" || len(s3.Options) > 0 {
		return nil, invalid
	}
	region := cmp.Or(s3.Region, os.Getenv("AWS_DEFAULT_REGION"))
	if text := b.prefix + region + s3.Endpoint; !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return nil, invalid
	}
	endpoint, err := url.Parse(cmp.Or(s3.Endpoint, amazonEndpoint))
	if err != nil || endpoint.Host == "" || endpoint.User != nil {
		return nil, invalid
	}
	secure := endpoint.Scheme != "http"
	if b.transport, err = minio.DefaultTransport(secure); err != nil {
		return nil, err
	}
	b.transport.DialContext = (&net.Dialer{Timeout: deliveryTimeout, Control: limitDelivery}).DialContext
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewChainCredentials(providers), Secure: secure, Region: region, Transport: b.transport, MaxRetries: maxAttempts,
	})
	if err != nil {
		return nil, invalid
	}
	return b, nil
}

func limitDelivery(_, _ string, conn syscall.RawConn) (err error) {
	controlErr := conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deliveryTimeout.Milliseconds()))
	})
	return errors.Join(controlErr, err)
}

// Close ends the idle connections.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

// Probe lists the bucket, and writes, reads and deletes an object, unless its address says access=read.
func (b *Bucket) Probe(ctx context.Context) error {
	if _, err := b.holdsAny(ctx, b.prefix); err != nil {
		return fmt.Errorf("cannot list the bucket: %w", err)
	}
	if b.readOnly {
		return nil
	}
	key := b.prefix + sandbox.NewID(".torpor-probe-")
	options := minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true}
	if _, err := b.client.PutObject(ctx, b.name, key, strings.NewReader(key), int64(len(key)), options); err != nil {
		return fmt.Errorf("cannot write to the bucket: %w", err)
	}
	var stored bytes.Buffer
	readErr := b.read(ctx, key, minio.GetObjectOptions{}, &stored)
	if readErr == nil && stored.String() != key {
		readErr = errors.New("it returned other bytes than were written")
	}
	deleteErr := b.client.RemoveObject(ctx, b.name, key, minio.RemoveObjectOptions{})
	if readErr != nil {
		return fmt.Errorf("cannot read from the bucket: %w", readErr)
	} else if deleteErr != nil {
		return fmt.Errorf("cannot delete from the bucket: %w", deleteErr)
	}
	return nil
}

func (b *Bucket) read(ctx context.Context, key string, options minio.GetObjectOptions, to io.Writer) error {
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, key, options)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(to, body)
	return err
}

func (b *Bucket) holdsAny(ctx context.Context, prefix string) (bool, error) {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true, MaxKeys: 1}) {
		return object.Err == nil, object.Err
	}
	return false, ctx.Err()
}

func (b *Bucket) eachObject(ctx context.Context, visit func(minio.ObjectInfo)) error {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix, Recursive: true}) {
		if object.Err != nil {
			return object.Err
		}
		visit(object)
	}
	return ctx.Err() // A cancelled listing just ends, and must not pass for a whole one.
}

// Purge deletes every object.
func (b *Bucket) Purge(ctx context.Context) error {
	var folders []string
	deletes, deleting := errgroup.WithContext(ctx)
	deletes.SetLimit(parallelDeletes)
	err := b.eachObject(deleting, func(object minio.ObjectInfo) {
		if strings.HasSuffix(object.Key, "/") {
			folders = append(folders, object.Key)
			return
		}
		deletes.Go(func() error { return b.client.RemoveObject(deleting, b.name, object.Key, minio.RemoveObjectOptions{}) })
	})
	if err := cmp.Or(deletes.Wait(), err); err != nil {
		return err
	}
	// Some servers delete a folder only when it is empty, so each goes after those within it.
	slices.Sort(folders)
	for _, key := range slices.Backward(folders) {
		if err := b.client.RemoveObject(ctx, b.name, key, minio.RemoveObjectOptions{}); err != nil {
			return err
		}
	}
	return nil
}
