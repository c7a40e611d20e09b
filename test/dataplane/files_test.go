package dataplane_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/filesystempb"
	"torpor/test/harness"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func TestTransfersKeepEveryByteInFlatMemory(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--memory", "256MiB")
	defer watchMemory(t, b.server, 128*mib)()
	largest := int64(256 * mib)
	if os.Getenv("TORPOR_TEST_LONG") != "" {
		largest = 1024 * mib
	}
	for _, size := range []int64{0, 20_000, 128 << 10, 512 << 10, 33 * mib, largest} {
		sent, received := crc32.NewIEEE(), crc32.NewIEEE()
		b.write("data", io.TeeReader(noise(size), sent))
		equal(t, "size inside", b.exec("stat -c %s data"), fmt.Sprint(size))
		if size <= 33*mib {
			sum := sha256.New()
			_, _ = io.Copy(sum, noise(size))
			equal(t, "hash inside", b.exec("sha256sum < data"), fmt.Sprintf("%x  -", sum.Sum(nil)))
		}

		response, err := b.Do(b.request(http.MethodGet, filesPath("data"), nil))
		must(t, err)
		got, err := io.Copy(received, response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		equal(t, "size downloaded", got, size)
		equal(t, fmt.Sprint("checksum of ", size, " bytes"), received.Sum32(), sent.Sum32())
	}
}

// readerFunc is the part of an upload at which something happens.
type readerFunc func() error

func (f readerFunc) Read([]byte) (int, error) { return 0, f() }

func TestSlowUploadKeepsItsSandboxAwake(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--auto-pause", "1s", "--hibernate-after", "2s")
	b.write("slow", io.MultiReader(noise(32*mib), readerFunc(func() error {
		// So much cannot be buffered on the way, so the upload has begun.
		mark := b.lastEvent()
		time.Sleep(4 * time.Second)
		b.wantAwakeSince(mark)
		return io.EOF
	}), strings.NewReader("the end")))
	equal(t, "file", b.exec("stat -c %s slow; tail -c 7 slow"), fmt.Sprint(32*mib+7, "\nthe end"))
}

func TestFailedUploadLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--disk", "64MiB")
	b.write("dir/file", strings.NewReader("old"))
	wantOld := func() {
		t.Helper()
		harness.Until(t, "the partial file is gone", func() bool { return b.exec("ls -A dir") == "file" })
		equal(t, "file", b.exec("cat dir/file"), "old")
	}

	for _, size := range []int64{10_000, 20 * mib} {
		aborted := io.MultiReader(noise(size), iotest.ErrReader(errors.New("the client gave up")))
		if _, err := b.Do(b.request(http.MethodPost, filesPath("dir/file"), aborted)); err == nil {
			t.Fatal("the aborted upload succeeded")
		}
		wantOld()
	}

	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.Copy(packer, noise(2*mib))
	must(t, packer.Close())
	wantStatus(t, b.send(b.request(http.MethodPost, filesPath("dir/file"), io.LimitReader(&packed, mib), "Content-Encoding", "gzip")), http.StatusBadRequest, "cut short")
	wantOld()

	wantStatus(t, b.send(b.request(http.MethodPost, filesPath("dir/file"), noise(80*mib))), http.StatusInsufficientStorage, "not enough disk space")
	wantOld()
	wantStatus(t, b.send(b.request(http.MethodPost, filesPath("dir"), noise(8*mib))), http.StatusBadRequest, "is a directory")
}

func TestFileCalls(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	for _, name := range []string{"a/one.txt", "/tmp/b/two é.txt"} {
		part, err := parts.CreateFormFile("file", name)
		must(t, err)
		_, _ = io.WriteString(part, "0123456789")
	}
	must(t, parts.Close())
	wantStatus(t, b.send(b.request(http.MethodPost, "/files", &form, "Content-Type", parts.FormDataContentType(), "X-Metadata-Kind", "note")),
		http.StatusOK, `"path":"/home/user/a/one.txt"`)
	equal(t, "owners", b.exec(`stat -c '%U %a' a a/one.txt '/tmp/b/two é.txt'`), "user 755\nuser 644\nuser 644")

	b.torpor("hibernate")
	stat, err := b.files.Stat(b.ctx, &filesystempb.StatRequest{Path: "~/a/one.txt"})
	must(t, err)
	equal(t, "metadata", stat.GetEntry().GetMetadata()["kind"], "note")

	get := func(path string, headers ...string) harness.Response {
		return b.send(b.request(http.MethodGet, filesPath(path), nil, headers...))
	}
	part := get("a/one.txt", "Range", "bytes=2-4")
	equal(t, "range", fmt.Sprint(part.Status, " ", part.Body, " ", part.Header.Get("Content-Range")), "206 234 bytes 2-4/10")
	wantStatus(t, get("a/one.txt", "Range", "bytes=20-"), http.StatusRequestedRangeNotSatisfiable, "range")
	unpacker, err := gzip.NewReader(strings.NewReader(get("a/one.txt", "Accept-Encoding", "gzip").Body))
	must(t, err)
	unpacked, err := io.ReadAll(unpacker)
	must(t, err)
	equal(t, "unpacked", string(unpacked), "0123456789")
	wantStatus(t, get("/proc/meminfo"), http.StatusOK, "MemTotal")
	wantStatus(t, get("missing"), http.StatusNotFound, "does not exist")
	wantStatus(t, get("/dev/zero"), http.StatusBadRequest, "not a regular file")

	b.exec("chmod 700 a/one.txt; ln -s a/one.txt link")
	b.write("link", strings.NewReader("new"))
	equal(t, "a file written through a link", b.exec("stat -c %a a/one.txt; readlink link; cat a/one.txt"), "700\na/one.txt\nnew")

	_, err = b.files.Move(b.ctx, &filesystempb.MoveRequest{Source: "a", Destination: "c/d"})
	must(t, err)
	list, err := b.files.ListDir(b.ctx, &filesystempb.ListDirRequest{Path: "c", Depth: 2})
	must(t, err)
	var paths []string
	for _, entry := range list.GetEntries() {
		paths = append(paths, entry.GetPath())
	}
	equal(t, "listing", strings.Join(paths, " "), "/home/user/c/d /home/user/c/d/one.txt")
	_, err = b.files.MakeDir(b.ctx, &filesystempb.MakeDirRequest{Path: "c"})
	wantCode(t, err, connect.CodeAlreadyExists, "")
	_, err = b.files.Remove(b.ctx, &filesystempb.RemoveRequest{Path: ""})
	wantCode(t, err, connect.CodeInvalidArgument, "refusing")
	_, err = b.files.Remove(b.ctx, &filesystempb.RemoveRequest{Path: "c"})
	must(t, err)
	equal(t, "what is left", b.exec("ls"), "link")
}

// signedURL is a path and query as E2B's clients make them, which does not name the sandbox.
func (b *box) signedURL(path, operation string, expiry time.Time) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s:%s::%s:%d", path, operation, b.token, expiry.Unix()))
	return "/files?" + url.Values{
		"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}, "signature_expiration": {fmt.Sprint(expiry.Unix())},
	}.Encode()
}

func TestTokensAndSignaturesOpenOneSandbox(t *testing.T) {
	t.Parallel()
	mine, other := newBox(t), newBox(t, "--private-ports")
	other.write("note", strings.NewReader("theirs"))
	other.torpor("hibernate")
	plain := func(method, path, body string, headers ...string) harness.Response {
		return harness.Do(t, mine.request(method, path, strings.NewReader(body), headers...))
	}
	later := time.Now().Add(time.Hour)

	wantStatus(t, plain(http.MethodPost, mine.signedURL("note", "write", later), "mine"), http.StatusOK, "")
	mine.torpor("hibernate")
	readable := mine.signedURL("note", "read", later)
	wantStatus(t, plain(http.MethodGet, readable, ""), http.StatusOK, "mine")
	wantStatus(t, plain(http.MethodPost, readable, "changed"), http.StatusUnauthorized, "invalid signature")
	wantStatus(t, plain(http.MethodGet, strings.Replace(readable, "note", ".profile", 1), ""), http.StatusUnauthorized, "invalid signature")
	wantStatus(t, plain(http.MethodGet, mine.signedURL("note", "read", time.Now().Add(-time.Minute)), ""), http.StatusUnauthorized, "signature is already expired")
	wantStatus(t, plain(http.MethodGet, readable, "", "E2b-Sandbox-Id", other.id), http.StatusUnauthorized, "invalid signature")

	for _, token := range []string{"", mine.token, mine.trafficToken, mine.server.Key} {
		headers := []string{"E2b-Sandbox-Id", other.id, "X-Access-Token", token, "E2b-Traffic-Access-Token", token}
		for _, path := range []string{filesPath("note"), "/envs"} {
			wantStatus(t, plain(http.MethodGet, path, "", headers...), http.StatusUnauthorized, "invalid access token")
		}
		wantStatus(t, plain(http.MethodPost, "/process.Process/List", "{}", append(headers, "Content-Type", "application/json")...), http.StatusUnauthorized, "")
		for _, port := range []string{"8000", "49999"} {
			wantStatus(t, plain(http.MethodGet, "/", "", append(headers, "E2b-Sandbox-Port", port)...), http.StatusForbidden, "private")
		}
	}
	// With no routing headers, the access token alone picks the sandbox.
	wantStatus(t, plain(http.MethodGet, filesPath("note"), "", "X-Access-Token", mine.token), http.StatusOK, "mine")
	wantStatus(t, plain(http.MethodGet, filesPath("note"), "", "X-Access-Token", other.trafficToken), http.StatusBadGateway, "not found")
	// A traffic token is for visitors, so it opens neither its own sandbox's files nor the API.
	wantStatus(t, plain(http.MethodGet, filesPath("note"), "", "E2b-Sandbox-Id", other.id, "X-Access-Token", other.trafficToken), http.StatusUnauthorized, "")
	wantStatus(t, plain(http.MethodGet, "/torpor/v1/sandboxes", "", "X-Api-Key", mine.token), http.StatusUnauthorized, "")
	equal(t, "state after the refusals", other.server.Inspect(t, other.id).String("state"), "hibernated")
	wantStatus(t, plain(http.MethodGet, other.signedURL("note", "read", later), ""), http.StatusOK, "theirs")
}
