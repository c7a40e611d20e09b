package dataplane_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"torpor/test/harness"
)

// http2Servers is the name under which this test program, in a sandbox, runs serveHTTP2.
const http2Servers = "./http2-servers"

// serveHTTP2 serves gRPC on port 50051, HTTP/2 alone on 8002, and both versions of HTTP on 8003.
func serveHTTP2() {
	listen := func(port string) net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			panic(err)
		}
		return listener
	}
	for port, alsoHTTP1 := range map[string]bool{"8002": false, "8003": true} {
		server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/crash" {
				_ = os.Mkdir("crash-"+rand.Text(), 0o700)
				panic(http.ErrAbortHandler)
			}
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%s %s %d %.5s", r.Proto, r.RequestURI, len(body), body)
		})}
		server.Protocols.SetUnencryptedHTTP2(true)
		server.Protocols.SetHTTP1(alsoHTTP1)
		go func(listener net.Listener) { panic(server.Serve(listener)) }(listen(port))
	}
	server, listener := grpc.NewServer(), listen("50051")
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	fmt.Println("listening")
	panic(server.Serve(listener))
}

func TestHTTP2AndGRPC(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	self, err := os.Executable()
	must(t, err)
	b.server.CLI(t, "cp", self, b.id+":"+http2Servers)
	b.start(http2Servers).await("listening")
	dial := func(authority string) *grpc.ClientConn {
		conn, err := grpc.NewClient(strings.TrimPrefix(b.server.URL, "http://"),
			grpc.WithAuthority(authority), grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	conn := dial(b.urlHost(50051))
	check := func(conn *grpc.ClientConn, service string) error {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(b.ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
		return err
	}

	b.torpor("hibernate")
	equal(t, "a call without the secret", status.Code(check(dial(b.host(50051)), "")), codes.PermissionDenied)
	b.server.WantState(t, b.id, "hibernated")
	must(t, check(conn, ""))
	for range 50 { // An error comes with no message, and a proxy can lose it to a race.
		equal(t, "an error", fmt.Sprint(check(conn, "missing")), "rpc error: code = NotFound desc = unknown service")
	}

	// A stream in both directions lets its sandbox pause, and its next message wakes it.
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	must(t, err)
	b.torpor("update", "--auto-pause", "500ms")
	for range 2 {
		must(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
		answer, err := stream.Recv()
		must(t, err)
		equal(t, "a service", answer.GetListServicesResponse().GetService()[0].GetName(), "grpc.health.v1.Health")
		b.waitState("paused")
	}
	must(t, stream.CloseSend())
	_, err = stream.Recv()
	equal(t, "the end", err, io.EOF)

	post := func(port int, path, body string) harness.Response {
		request := b.request(http.MethodPost, path, strings.NewReader(body))
		request.Host = b.urlHost(port)
		return harness.Do(t, request)
	}
	b.torpor("hibernate")
	wantStatus(t, post(8002, "/a?b=|", "first"), http.StatusOK, "HTTP/2.0 /a?b=| 5 first")
	wantStatus(t, post(8002, "/", strings.Repeat("x", 4*mib)), http.StatusOK, "HTTP/2.0 / 4194304 xxxxx")
	wantStatus(t, b.visit(8002, "/"), http.StatusOK, "HTTP/2.0 / 0")
	wantStatus(t, b.visit(8003, "/"), http.StatusOK, "HTTP/1.1 / 0")
	wantStatus(t, post(8003, "/crash", "once"), http.StatusBadGateway, "no proper HTTP answer")
	equal(t, "times that the request ran", b.exec("ls -d crash-* | wc -l"), "1")
}
