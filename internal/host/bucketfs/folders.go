package bucketfs

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// s3fs keeps a folder's mode and owner on an empty object whose key ends in a slash. Servers that have
// real folders, such as SeaweedFS, drop the metadata of such a key. So in a place that is Torpor's own,
// the gateway stores that object as folderObject within the folder.
const (
	folderObject = ".torpor-folder"
	folderType   = "application/x-directory"
)

// describeFile answers a HEAD of a key that does not end in a slash.
func (g *gateway) describeFile(ctx context.Context, call request) (*http.Response, error) {
	response, err := g.bucket.send(ctx, call)
	if err != nil {
		return nil, err
	}
	// A server that has real folders answers for them under this key too.
	if response.Header.Get("Content-Type") == folderType || strings.Trim(response.Header.Get("ETag"), `"`) == "" {
		return answer(http.StatusNotFound), response.Body.Close()
	}
	return withDefaults(response), nil
}

// describeFolder also finds a folder that has no object of its own.
func (g *gateway) describeFolder(ctx context.Context, call request) (*http.Response, error) {
	folder := call.key
	call.key += g.folderObject
	response, err := g.bucket.send(ctx, call)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusNotFound {
		if found, err := g.bucket.holdsAny(ctx, folder); err != nil || !found {
			return response, err
		}
		return bareFolder(), nil
	}
	response.Header.Set("Content-Type", folderType)
	return withDefaults(response), nil
}

// bareFolder describes a folder that has no object.
func bareFolder() *http.Response {
	response := answer(http.StatusOK)
	response.Header.Set("Content-Type", folderType)
	response.Header.Set("Content-Length", "0")
	response.Header.Set("Last-Modified", time.Unix(1, 0).UTC().Format(http.TimeFormat))
	return withDefaults(response)
}

// withDefaults opens to all of a guest's users what another program stored, which has no owner or mode.
func withDefaults(response *http.Response) *http.Response {
	kind := syscall.S_IFREG
	if response.Header.Get("Content-Type") == folderType {
		kind = syscall.S_IFDIR
	}
	for name, value := range map[string]int{"Mode": kind | openMode, "Uid": DefaultOwner, "Gid": DefaultOwner} {
		if response.Header.Get(metadataPrefix+name) == "" {
			response.Header.Set(metadataPrefix+name, strconv.Itoa(value))
		}
	}
	return response
}

func (g *gateway) changeFolder(ctx context.Context, call request) (*http.Response, error) {
	// A folder's object is empty, and may not exist yet, so it is written and never copied.
	call.header.Del(copySourceHeader)
	call.header.Del(directiveHeader)
	if g.folderObject == "" {
		return g.bucket.send(ctx, call)
	}
	folder := call
	call.key += g.folderObject
	call.header.Del("Content-Type")
	response, err := g.bucket.send(ctx, call)
	if err != nil || call.method != http.MethodDelete {
		return response, err
	}
	_ = response.Body.Close()
	return g.bucket.send(ctx, folder)
}
