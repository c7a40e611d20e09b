package volume

import (
	"cmp"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"torpor/internal/base/s3url"
	"torpor/internal/sandbox"
)

const maxAddressLen = 1024

var bucketPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,62}$`)

// bucket is a parsed s3://BUCKET/PREFIX?endpoint=URL&region=REGION.
type bucket struct{ path, endpoint, region string }

func parseBucket(address string) (bucket, error) {
	invalid := sandbox.Errorf(sandbox.Invalid,
		"the S3 address is not valid: write s3://BUCKET/PREFIX, and add ?endpoint=URL&region=REGION if needed; "+
			"credentials come from the server's environment")
	parsed, err := url.Parse(address)
	if err != nil || len(address) > maxAddressLen || parsed.Scheme != "s3" || parsed.User != nil || !bucketPattern.MatchString(parsed.Host) {
		return bucket{}, invalid
	}
	s3, err := s3url.Parse(parsed)
	if err != nil || parsed.Fragment != "" || len(s3.Options) > 0 {
		return bucket{}, invalid
	}
	b := bucket{
		path:     s3.Bucket + strings.TrimSuffix(path.Clean("/"+s3.Path), "/"),
		endpoint: s3.Endpoint,
		region:   cmp.Or(s3.Region, os.Getenv("AWS_DEFAULT_REGION")),
	}
	if text := b.path + b.region + b.endpoint; !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return bucket{}, invalid
	}
	if endpoint, err := url.Parse(b.endpoint); b.endpoint != "" && (err != nil || endpoint.Host == "" || endpoint.User != nil) {
		return bucket{}, invalid
	}
	return b, nil
}

// remote is rclone's name for the bucket. It names the cache's folder too, so it must not change.
func (b bucket) remote() string { return "volume:" + b.path }

// environment configures the remote. Of the server's own variables, it passes on only what rclone needs to connect.
func (b bucket) environment() []string {
	provider := "AWS"
	if b.endpoint != "" {
		provider = "Other"
	}
	const prefix = "RCLONE_CONFIG_VOLUME_"
	env := []string{
		"RCLONE_CONFIG=/dev/null", prefix + "TYPE=s3", prefix + "ENV_AUTH=true", prefix + "NO_CHECK_BUCKET=true",
		prefix + "PROVIDER=" + provider, prefix + "ENDPOINT=" + b.endpoint, prefix + "REGION=" + b.region,
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		// rclone refuses to start with AWS_CA_BUNDLE, and takes SSL_CERT_FILE in its place.
		if strings.HasPrefix(name, "AWS_") && name != "AWS_CA_BUNDLE" || strings.HasPrefix(name, "SSL_CERT_") ||
			strings.HasSuffix(name, "_PROXY") || name == "HOME" || name == "PATH" {
			env = append(env, variable)
		}
	}
	return env
}
