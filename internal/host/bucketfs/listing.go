package bucketfs

import (
	"bytes"
	"context"
	"encoding/xml"
	"io"
	"net/http"
	"strings"
)

// listing is what s3fs reads of the answer to ListObjectsV2.
type listing struct {
	XMLName               xml.Name
	Prefix                string
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []listedObject
	CommonPrefixes        []struct{ Prefix string }
}

type listedObject struct{ Key, ETag, Size, LastModified string }

// list takes the volume's prefix off every key, and shows each folderObject as its folder.
func (g *gateway) list(ctx context.Context, call request) (*http.Response, error) {
	asked := call.query.Get("prefix")
	call.key = ""
	call.query.Set("prefix", g.bucket.prefix+asked)
	// s3fs asks for two keys to learn whether a folder is empty. Real folders that hold no object must not count.
	if call.query.Get("max-keys") == "2" {
		call.query.Del("delimiter")
	}
	response, err := g.bucket.send(ctx, call)
	if err != nil {
		return nil, err
	} else if response.StatusCode != http.StatusOK {
		return nil, refusalIn(response)
	}
	defer response.Body.Close()
	var page listing
	if err := xml.NewDecoder(response.Body).Decode(&page); err != nil {
		return nil, err
	}
	objects := page.Contents
	page.XMLName, page.Prefix, page.Contents = xml.Name{Space: "http://s3.amazonaws.com/doc/2006-03-01/", Local: "ListBucketResult"}, asked, nil
	for _, object := range objects {
		if strings.HasSuffix(object.Key, "/"+g.folderObject) {
			object.Key = strings.TrimSuffix(object.Key, g.folderObject)
		}
		if object.Key = strings.TrimPrefix(object.Key, g.bucket.prefix); object.Key != "" {
			page.Contents = append(page.Contents, object)
		}
	}
	for i, folder := range page.CommonPrefixes {
		page.CommonPrefixes[i].Prefix = strings.TrimPrefix(folder.Prefix, g.bucket.prefix)
	}
	text, err := xml.Marshal(page)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(append([]byte(xml.Header), text...)))}, err
}
