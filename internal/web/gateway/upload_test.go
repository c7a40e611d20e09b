package gateway

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

// uploaded returns the path and content of each file in a form whose boundary is B.
func uploaded(form string) (files []string, err error) {
	request := &http.Request{URL: &url.URL{}, Header: http.Header{"Content-Type": {"multipart/form-data; boundary=B"}}}
	err = eachUpload(request, strings.NewReader(form), func(file agentclient.File, content io.Reader) error {
		data, err := io.ReadAll(uploadReader{content})
		files = append(files, file.Path, string(data))
		return err
	})
	return files, err
}

func formPart(filename, content string) string {
	return "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"" + filename + "\"\r\n\r\n" + content + "\r\n"
}

const formEnd = "--B--\r\n"

func TestPartsKeepTheirWholePaths(t *testing.T) {
	for sent, want := range map[string]string{
		"/a/b/c.txt": "/a/b/c.txt", "../é ✓": "../é ✓", "say %22hi%22;%0A": "say \"hi\";\n", "100%25": "100%25", `a\b`: `a\b`,
	} {
		got, err := uploaded(formPart(sent, "text") + formEnd)
		if err != nil || len(got) != 2 || got[0] != want || got[1] != "text" {
			t.Errorf("%q: got %q, %v, want %q", sent, got, err, want)
		}
	}
}

func TestFormThatIsCutShortFails(t *testing.T) {
	whole := formPart("a", "one") + formPart("b", "two") + formEnd
	for size := range len(whole) - len("\r\n") {
		if got, err := uploaded(whole[:size]); sandbox.KindOf(err) != sandbox.Invalid {
			t.Fatalf("%q: got %q, %v", whole[:size], got, err)
		}
	}
	if got, err := uploaded(strings.TrimSpace(whole)); err != nil || len(got) != 4 {
		t.Errorf("with no line break at the end: got %q, %v", got, err)
	}
}

func FuzzUploadForm(f *testing.F) {
	f.Add(formPart("a", "one") + formPart("b/c", "") + formEnd)
	f.Add(formPart("", "no name") + formEnd)
	f.Fuzz(func(t *testing.T, form string) {
		files, err := uploaded(form)
		if err != nil && sandbox.KindOf(err) != sandbox.Invalid {
			t.Errorf("the error %v does not blame the form", err)
		}
		for i := 0; i < len(files); i += 2 {
			if files[i] == "" || len(files[i]) > httpx.MaxPathBytes || !strings.Contains(form+"\r\n", files[i+1]) {
				t.Errorf("wrote %q to %q", files[i+1], files[i])
			}
		}
	})
}
