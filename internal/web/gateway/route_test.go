package gateway

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func routed(host, id, port string) (address, error) {
	return route(&http.Request{Host: host, URL: &url.URL{Path: "/"}, Header: http.Header{idHeader: {id}, portHeader: {port}}}, "boxes.test")
}

func TestRoute(t *testing.T) {
	for _, c := range []struct {
		host, id, port string
		want           address
		refusal        string
	}{
		{host: "boxes.test"},
		{host: "api.boxes.test"},
		{host: "my-app.boxes.test"},
		{host: "80-abc.elsewhere.test"},
		{host: "80-abc.boxes.test", want: address{"abc", 80, true, ""}},
		{host: "80-ABC.Boxes.Test.:7700", want: address{"abc", 80, true, ""}},
		{host: "80-abc.boxes.test", id: "abc", port: "81", want: address{"abc", 80, true, ""}},
		{host: "80-abc-XYZ.boxes.test", want: address{"abc", 80, true, "xyz"}},
		{host: "80--xyz.boxes.test", refusal: "not found"},
		{host: "127.0.0.1:7700", id: "abc", want: address{"abc", 49983, false, ""}},
		{host: "127.0.0.1:7700", id: "abc", port: "80", want: address{"abc", 80, false, ""}},
		{host: "80-abc.boxes.test", id: "other", refusal: "different sandboxes"},
		{host: "0-abc.boxes.test", refusal: "1 to 65535"},
		{host: "boxes.test", id: "abc", port: "65536", refusal: "1 to 65535"},
	} {
		got, err := routed(c.host, c.id, c.port)
		if c.refusal != "" {
			if err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%+v: got the error %v", c, err)
			}
		} else if err != nil || got != c.want {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func FuzzRoute(f *testing.F) {
	f.Add("80-abc.boxes.test:7700", "", "")
	f.Add("80-abc.boxes.test", "other", "81")
	f.Add("[::1]:7700", "abc", "+80")
	f.Fuzz(func(t *testing.T, host, id, port string) {
		to, err := routed(host, id, port)
		if err != nil {
			return
		}
		if to.id != "" && (to.port < 1 || to.port > 65535) {
			t.Errorf("routed to the port %d", to.port)
		}
		if named, _ := routed(host, "", ""); named.id != "" && to != named {
			t.Errorf("headers moved a request for %+v to %+v", named, to)
		}
	})
}

func FuzzCookiesKeepToTheirHost(f *testing.F) {
	f.Add("session=1; Domain=boxes.test; Path=/")
	f.Add("a=b;\tDOMAIN =.boxes.test;domain=test;")
	f.Add("domain=value")
	f.Fuzz(func(t *testing.T, line string) {
		before, err := http.ParseSetCookie(line)
		if err != nil {
			return
		}
		after, err := http.ParseSetCookie(withoutDomain(line))
		if err != nil || after.Domain != "" || after.Name != before.Name || after.Value != before.Value || after.Path != before.Path {
			t.Errorf("%q became %+v, %v", line, after, err)
		}
	})
}
