package agent

import (
	"io"
	"os"
	"runtime"

	"github.com/pkg/sftp"
)

// ServeSFTP serves one client on the standard streams. It runs in a process of its own, so that it has
// only the rights of the session's user.
func ServeSFTP() error {
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxThreads))
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
	if err != nil {
		return err
	}
	return server.Serve()
}
