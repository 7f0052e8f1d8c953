package pool

import (
	"strings"
	"testing"
	"time"

	"drover/internal/config"
)

func TestAffinityKeepsClientsWhenABackendJoins(t *testing.T) {
	p := testPool(config.Source, 1, 1, 1)
	p.policy.Affinity = time.Hour
	a, c := p.backends[0], p.backends[2]
	c.removed = true
	first := picks(p, 90)
	c.removed = false
	if got := picks(p, 180); got[:90] != first || !strings.Contains(got[90:], "c") {
		t.Errorf("with a third backend, %s became %s", first, got)
	}
	a.trouble = slow
	picks(p, 90)
	a.trouble = untroubled
	if got := picks(p, 90); got != first {
		t.Errorf("after a slow connect, %s became %s", first, got)
	}
	a.trouble = failing
	moved := picks(p, 90)
	a.trouble = untroubled
	if got := picks(p, 90); got != moved || strings.Contains(got, "a") {
		t.Errorf("after a failure, %s became %s", moved, got)
	}
	p.affinity.since = p.affinity.since.Add(-2 * time.Hour)
	if got := picks(p, 90); got != picks(testPool(config.Source, 1, 1, 1), 90) {
		t.Errorf("long after, the clients are still at %s", got)
	}
}
