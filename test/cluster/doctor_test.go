package cluster

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"torpor/internal/host/doctor"
	"torpor/test/harness"
)

func doctorWritesToBothServices(t *testing.T, f *fleet) {
	withOption := func(option string) string {
		address, err := url.Parse(f.database)
		must(t, err)
		query := address.Query()
		name, value, _ := strings.Cut(option, "=")
		query.Set(name, value)
		address.RawQuery = query.Encode()
		return "--database=" + address.String()
	}
	const services = "KUBERNETES_SERVICE_HOST="
	archive := "--archive=" + f.bucket.URL
	for _, c := range []struct {
		flag, variable, check, detail string
		fails                         bool
	}{
		{archive, "", "bucket", "written", false},
		{archive, "AWS_SECRET_ACCESS_KEY=wrong", "bucket", "credentials must allow", true},
		{"--database=" + f.database, "", "database", "committed a write", false},
		{withOption("default_transaction_read_only=on"), "", "database", "read-only", true},
		{withOption("search_path=nowhere"), "", "database", "cannot make and fill a table", true},
		{"--guard=198.51.100.0/24", services + "203.0.113.1", "cluster's ranges", "--guard", true},
		{"--guard=203.0.113.0/24", services + "203.0.113.1", "cluster's ranges", "203.0.113.1", false},
		{"--guard=203.0.113.0/24", services + "10.96.0.1 NODE_IP=198.51.100.1", "cluster's ranges", "nodes", true},
	} {
		cmd := f.Command("doctor", "--json", "--data", t.TempDir(), c.flag)
		cmd.Env = append(append(cmd.Env, f.bucket.Env...), strings.Fields(c.variable)...)
		result := harness.Run(cmd)
		var findings []doctor.Finding
		must(t, json.Unmarshal([]byte(result.Stdout), &findings))
		got := findings[len(findings)-1]
		if got.Check != c.check || !strings.Contains(got.Detail, c.detail) || (got.Status == doctor.Failed) != c.fails || (result.Code == 1) != c.fails {
			t.Errorf("with %s %s: %+v, and the exit status %d", c.flag, c.variable, got, result.Code)
		}
	}

	err := harness.New(t, harness.Options{Env: []string{services + "203.0.113.1"}}).TryStart()
	if err == nil || !strings.Contains(err.Error(), "--guard") {
		t.Errorf("a server among Services that look public: %v", err)
	}
}
