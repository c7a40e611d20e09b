package dataplane_test

import (
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"torpor/test/grpctest"
	"torpor/test/harness"
)

func TestHTTP2AndGRPC(t *testing.T) {
	t.Parallel()
	b := newBox(t, "--auto-pause", "500ms")
	grpctest.Start(t, b.server, b.id)

	b.torpor("hibernate")
	equal(t, "a call without the secret", status.Code(grpctest.Dial(t, b.server.URL, b.host(grpctest.Port)).Check("")), codes.PermissionDenied)
	b.server.WantState(t, b.id, "hibernated")
	// An open stream lets its sandbox pause, and its next message wakes it.
	grpctest.Dial(t, b.server.URL, b.urlHost(grpctest.Port)).WantAllKindsOfCall(func() { b.waitState("paused") })

	post := func(port int, path, body string) harness.Response {
		request := b.request(http.MethodPost, path, strings.NewReader(body))
		request.Host = b.urlHost(port)
		return harness.Do(t, request)
	}
	b.torpor("hibernate")
	wantStatus(t, post(grpctest.HTTP2OnlyPort, "/a?b=|", "first"), http.StatusOK, "HTTP/2.0 /a?b=| 5 first")
	wantStatus(t, post(grpctest.HTTP2OnlyPort, "/", strings.Repeat("x", 4*mib)), http.StatusOK, "HTTP/2.0 / 4194304 xxxxx")
	wantStatus(t, b.visit(grpctest.HTTP2OnlyPort, "/"), http.StatusOK, "HTTP/2.0 / 0")
	wantStatus(t, b.visit(grpctest.BothHTTPsPort, "/"), http.StatusOK, "HTTP/1.1 / 0")
	wantStatus(t, post(grpctest.BothHTTPsPort, "/crash", "once"), http.StatusBadGateway, "no proper HTTP answer")
	equal(t, "times that the request ran", b.exec("ls -d crash-* | wc -l"), "1")
}
