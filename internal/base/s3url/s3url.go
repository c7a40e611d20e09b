// Package s3url reads addresses of the form s3://BUCKET/PREFIX?endpoint=URL&region=REGION. The archive and
// the volumes reach S3 through different clients, so each checks for itself which values it can use.
package s3url

import (
	"cmp"
	"net/url"
	"os"
)

// Address is a place in S3.
type Address struct {
	Bucket, Path string
	// Endpoint and Region come from the AWS variables if the URL has none, and may be empty.
	Endpoint, Region string
	// Options are the rest of the query.
	Options url.Values
}

// Parse fails only if the query is malformed.
func Parse(location *url.URL) (Address, error) {
	query, err := url.ParseQuery(location.RawQuery)
	address := Address{
		Bucket: location.Host, Path: location.Path, Options: query,
		Endpoint: cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")),
		Region:   cmp.Or(query.Get("region"), os.Getenv("AWS_REGION")),
	}
	query.Del("endpoint")
	query.Del("region")
	return address, err
}
