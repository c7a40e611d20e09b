//go:build dashboard

package dashboard_test

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"torpor/test/clients"
	"torpor/test/harness"
	"torpor/test/postgres"
)

var (
	sandboxes   = flag.Int("sandboxes", 500, "how many sandboxes the crowd has")
	screenshots = flag.String("screenshots", "", "the folder that takes a picture of every page")
)

func TestManaging(t *testing.T) {
	t.Log(clients.Run(t, clients.Newest.TypeScript(t, harness.Start(t), "manage.test.ts")))
}

func TestCrowdOverHTTPS(t *testing.T) {
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	if made := harness.Run(exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
		"-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-out", cert, "-keyout", key)); made.Code != 0 {
		t.Fatal(made)
	}
	t.Setenv("SSL_CERT_FILE", cert)
	const address = "127.0.0.1:17443"
	s := harness.New(t, harness.Options{Flags: []string{"--listen", address, "--tls-cert", cert, "--tls-key", key}})
	s.URL = "https://" + address
	s.Start(t)

	var group errgroup.Group
	group.SetLimit(4)
	for i := range *sandboxes {
		group.Go(func() error { return join(s, i) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Log(clients.Run(t, clients.Newest.TypeScript(t, s, "crowd.test.ts", *screenshots, strconv.Itoa(*sandboxes))))
}

// join makes the crowd's sandbox of that number. The newest few stay live, and the rest keep only their files.
func join(s *harness.Server, i int) error {
	project := []string{"checkout", "billing", "research", "website", "search"}[i%5]
	name := fmt.Sprintf("%s-%03d", project, i)
	steps := [][]string{{
		"create", "--name", name, "--cpus", "1", "--memory", fmt.Sprint(256<<(i%3), "MiB"), "--auto-pause", "never", "--hibernate-after", "never",
		"--auto-delete", []string{"never", "30d"}[i%2], "--label", "project=" + project, "--label", fmt.Sprint("run=", i),
	}}
	if newer := *sandboxes - i; newer > 5 {
		steps = append(steps, []string{"hibernate", name, "--files-only"})
	} else if newer > 2 {
		steps = append(steps, []string{"pause", name})
	}
	for _, step := range steps {
		if result := s.Try(step...); result.Code != 0 {
			return fmt.Errorf("torpor %s: %s", step[0], result)
		}
	}
	return nil
}

func TestWorkersPage(t *testing.T) {
	bucket, operatorKey := harness.S3(t), "e2b_"+strings.Repeat("0", 40)
	s := harness.StartWith(t, harness.Options{
		Flags: []string{"--database", postgres.NewDatabase(t), "--archive", bucket.URL, "--peer-address", "127.0.0.1:17601", "--worker-name", "worker-0"},
		Env:   append(bucket.Env, "TORPOR_OPERATOR_KEY="+operatorKey),
	})
	t.Log(clients.Run(t, clients.Newest.TypeScript(t, harness.Remote(s.URL, operatorKey), "workers.test.ts", *screenshots)))
}
