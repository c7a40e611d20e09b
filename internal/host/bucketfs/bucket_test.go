package bucketfs

import (
	"io/fs"
	"strings"
	"testing"

	"torpor/internal/sandbox"
)

func TestOpen(t *testing.T) {
	b, err := Open("s3://my-bucket/a/../b/?endpoint=http://127.0.0.1:9000&region=here")
	check(t, err)
	want(t, "the place", b.name+" "+b.prefix+" "+b.client.EndpointURL().Host, "my-bucket b/ 127.0.0.1:9000")
	for _, address := range []string{
		"bucket", "s3://", "s3://key:secret@bucket", "s3://a,b=c", "s3://bucket?acl=public", "s3://bucket?endpoint=host", "s3://bucket?access=x",
	} {
		_, err := Open(address)
		want(t, address, sandbox.KindOf(err), sandbox.Invalid)
	}
}

func FuzzOpen(f *testing.F) {
	for _, address := range []string{"s3://bucket", "s3://bucket/a/../b/?endpoint=http://127.0.0.1:9000&region=here", "s3://bucket/%2e%2e/%00?region=%00", "s3://a:b@c", "s3://bucket?x;y"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		b, err := Open(address)
		if err != nil {
			if sandbox.KindOf(err) != sandbox.Invalid {
				t.Fatalf("the refusal is not for users: %v", err)
			}
			return
		}
		if !bucketPattern.MatchString(b.name) || !fs.ValidPath(strings.TrimSuffix(b.name+"/"+b.prefix, "/")) {
			t.Errorf("the place is %q in %q", b.prefix, b.name)
		}
	})
}
