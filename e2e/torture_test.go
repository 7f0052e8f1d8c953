package e2e

import (
	"testing"

	"drover/internal/lab/labtest"
	"drover/internal/lab/torture"
)

// The slack leaves the bounds to catch only an outage that does not end. The
// checker is tried after the faults, as a cluster takes long to start.
func TestTorture(t *testing.T) {
	t.Parallel()
	labtest.New(t) // which skips the test where there can be no lab
	c, err := torture.Start(t.Context(), torture.Options{Drover: binary(), Dir: t.TempDir(), Seed: 1, Faults: 5, Slack: 8, Log: t.Output()})
	must(t, err)
	defer c.Close()
	record, err := c.Torture(t.Context())
	must(t, err)
	if len(record) != 5 {
		t.Errorf("%d faults were dealt, want 5", len(record))
	}
	must(t, c.ProveChecker(t.Context()))
}
