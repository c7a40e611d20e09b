// Package grpctest runs gRPC's own server in a sandbox, and calls it with gRPC's own client.
package grpctest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"torpor/test/harness"
)

// The ports that Start serves. The last two describe each request that they get, and drop one for /crash.
const (
	Port          = 50051
	HTTP2OnlyPort = 8002
	BothHTTPsPort = 8003
)

// program is the name of the test's own program in a sandbox.
const program = "./http2-servers"

// Start runs the servers in a sandbox. The test's TestMain must begin with ServeIfAsked.
func Start(t *testing.T, s *harness.Server, id string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	s.CLI(t, "cp", self, id+":"+program)
	s.Exec(t, id, program+" &> servers.log & until [ -s servers.log ]; do sleep 0.1; done")
}

// ServeIfAsked never returns if this process is the one that Start runs.
func ServeIfAsked() {
	if os.Args[0] != program {
		return
	}
	for port, alsoHTTP1 := range map[int]bool{HTTP2OnlyPort: false, BothHTTPsPort: true} {
		server, listener := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(describe)}, listen(port)
		server.Protocols.SetUnencryptedHTTP2(true)
		server.Protocols.SetHTTP1(alsoHTTP1)
		go func() { panic(server.Serve(listener)) }()
	}
	server, listener := grpc.NewServer(), listen(Port)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	fmt.Println("listening")
	panic(server.Serve(listener))
}

func listen(port int) net.Listener {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		panic(err)
	}
	return listener
}

func describe(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/crash" {
		_ = os.Mkdir("crash-"+rand.Text(), 0o700)
		panic(http.ErrAbortHandler)
	}
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %d %.5s", r.Proto, r.RequestURI, len(body), body)
}

// Client calls the gRPC server.
type Client struct {
	t    *testing.T
	conn *grpc.ClientConn
}

// Dial connects to Torpor at its URL, and asks for a port by the host name of that port's URL.
func Dial(t *testing.T, serverURL, portURL string) Client {
	t.Helper()
	conn, err := grpc.NewClient(strings.TrimPrefix(serverURL, "http://"),
		grpc.WithAuthority(strings.TrimPrefix(portURL, "http://")), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return Client{t, conn}
}

// Check asks for the health of a service. The server knows only the empty name.
func (c Client) Check(service string) error {
	_, err := grpc_health_v1.NewHealthClient(c.conn).Check(c.t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service})
	return err
}

// WantAllKindsOfCall makes a call, calls that fail, and one that streams both ways. It runs between after each message of that.
func (c Client) WantAllKindsOfCall(between func()) {
	t := c.t
	t.Helper()
	if err := c.Check(""); err != nil {
		t.Fatal(err)
	}
	for range 20 { // An error comes with no message, and a proxy can lose it to a race.
		if err := c.Check("missing"); fmt.Sprint(err) != "rpc error: code = NotFound desc = unknown service" {
			t.Fatalf("a call that fails gave %v", err)
		}
	}
	stream, err := grpc_reflection_v1.NewServerReflectionClient(c.conn).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(harness.Patience, func() { c.conn.Close() }).Stop()
	question := &grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}
	for range 2 {
		_ = stream.Send(question) // Recv reports why a stream has ended.
		if answer, err := stream.Recv(); err != nil || len(answer.GetListServicesResponse().GetService()) == 0 {
			t.Fatalf("the stream gave %v, %v", answer, err)
		}
		between()
	}
	_ = stream.CloseSend()
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("the stream ended with %v", err)
	}
}
