package runner_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/runner"
)

func TestARemovedServiceLeavesOnlyItsData(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	program := script("echo rows >${DATA_DIR}/rows; echo written; exec sleep 600")
	cfg := n.config("services:\n  app:\n    " + program + "\n  db:\n    data: true\n    " + program)
	db := runner.Wanted{Key: runner.Key{Service: "db", Version: cfg.Services[1].Version}, Workload: &cfg.Services[1].Workload}
	n.Set([]runner.Wanted{wanted(cfg), db})
	find := func(pattern string) []string {
		paths, err := filepath.Glob(filepath.Join(n.dir, "data", pattern))
		must(t, err)
		return paths
	}
	labtest.Eventually(t, "both to write", func() bool {
		return len(find("replica-data/db/0/rows")) == 1 && len(find("replicas/app*/data/rows")) == 1
	})
	users := len(find("replica-users/*")) // none where there are no spare IDs
	age := func() {
		for _, path := range find("replica-logs/*/*") {
			must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
		}
	}
	hasLogs := func(want int, when string) {
		t.Helper()
		if logs := find("replica-logs/*"); len(logs) != want {
			t.Fatalf("%s, the logs are %q", when, logs)
		}
	}
	age()
	must(t, n.Prune(nil))
	hasLogs(2, "while the replicas run")
	n.Set(nil)
	n.awaitNone()
	age()
	must(t, n.Prune(cfg.Services))
	hasLogs(2, "while the services are in the config")
	must(t, n.Prune(nil))
	hasLogs(0, "in the end")
	if left := find("replica-users/*"); len(left) != users/2 || len(find("replica-data/db/0/rows")) != 1 {
		t.Errorf("of %d users, %q are left; the data is %q", users, left, find("replica-data/*/*/*"))
	}
}
