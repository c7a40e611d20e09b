package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/processpb"
	"torpor/internal/host/gvisor"
	"torpor/internal/web/apiv1"
)

// sdkCommand sends what E2B's SDKs send for commands.run("true"), to one guest by two ways. Two guests can
// differ by more than the server adds.
func sdkCommand(r *run) {
	id := r.create(alwaysAwake)
	instance := r.record(id).Host.Instance
	agent := gvisor.NewAgentDialer(&gvisor.Container{ID: instance, Dir: r.server.data.Run("guests", instance)}, nil)
	straight := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return agent.Dial(ctx) }}
	defer straight.CloseIdleConnections()
	step := func(process processpb.ProcessClient, into *samples) func() {
		return func() {
			r.sleep(gap)
			into.time(func() { r.ok(runTrue(r.ctx, process)) })
		}
	}
	var through, direct samples
	steps := []func(){
		step(r.sdkClient(id), &through),
		step(processpb.NewProcessClient(&http.Client{Transport: straight}, "http://agent", connect.WithProtoJSON()), &direct),
	}
	for round := range r.rounds(200) {
		inTurn(round, steps...)
	}
	r.compare("added by the server, at p50", r.series("through the server", through), r.series("straight to the agent", direct), difference(50), 2, "ms")
}

// sdkClient reaches a sandbox as E2B's SDKs do.
func (r *run) sdkClient(id string) processpb.ProcessClient {
	secrets, err := apiv1.Decode[apiv1.SandboxSecrets](r.server.api.GetSandboxSecrets(r.ctx, id))
	r.ok(err)
	headers := map[string]string{"E2b-Sandbox-Id": id, "E2b-Sandbox-Port": "49983", "X-Access-Token": secrets.AccessToken}
	return processpb.NewProcessClient(withHeaders{r.server.http, headers}, r.server.url, connect.WithProtoJSON())
}

func runTrue(ctx context.Context, process processpb.ProcessClient) error {
	stream, err := process.Start(ctx, &processpb.StartRequest{
		Process: &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", "true"}}, Stdin: new(false),
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	succeeded := false
	for stream.Receive() {
		if end := stream.Msg().GetEvent().GetEnd(); end != nil {
			succeeded = end.GetExitCode() == 0
		}
	}
	if !succeeded {
		return errors.Join(errors.New("a command did not succeed"), stream.Err())
	}
	return stream.Err()
}

func transfer(r *run) {
	id, content := r.create(alwaysAwake), newNoise()
	before, err := r.server.residentBytes()
	r.ok(err)
	watching, stop := context.WithCancel(r.ctx)
	peak := make(chan int64)
	go func() {
		most := before
		for ; watching.Err() == nil; time.Sleep(50 * time.Millisecond) {
			now, _ := r.server.residentBytes()
			most = max(most, now)
		}
		peak <- most
	}()
	var uploads, downloads, copies samples
	step := func(into *samples, work func()) {
		r.exec(id, "sync")
		r.sleep(2 * time.Second)
		into.time(work)
	}
	for range r.rounds(3) {
		step(&uploads, func() {
			r.ok(apiv1.Check(r.server.api.WriteFileWithBody(r.ctx, id, &apiv1.WriteFileParams{Path: "big"}, "application/octet-stream",
				io.LimitReader(content, large))))
		})
		r.exec(id, "sync big")
		step(&downloads, func() { r.ok(r.download(id, "big", large)) })
		step(&copies, func() { r.exec(id, "cp big copy") })
		r.exec(id, "rm big copy")
	}
	stop()
	inside := r.series("cp inside", copies)
	r.ratio(r.series("upload 1GiB", uploads), inside, 2)
	r.ratio(r.series("download 1GiB", downloads), inside, 2)
	r.figure("growth of the server's memory", mebibytes(<-peak-before), "MiB")
}

func (r *run) download(id, path string, want int64) error {
	body, err := apiv1.Open(r.server.api.ReadFile(r.ctx, id, &apiv1.ReadFileParams{Path: path}))
	if err != nil {
		return err
	}
	defer body.Close()
	// Hiding Discard's ReadFrom makes the copy use this buffer, not a small one of its own.
	got, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, body, make([]byte, pieceBytes))
	if err == nil && got != want {
		return fmt.Errorf("downloaded %d bytes of %d", got, want)
	}
	return err
}
