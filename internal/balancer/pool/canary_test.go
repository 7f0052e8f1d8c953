package pool

import (
	"slices"
	"strings"
	"testing"

	"drover/internal/config"
	"drover/internal/health"
)

// canaryPool has replicas of one service, of which the first are canaries.
func canaryPool(balance config.Balance, canaries, rest, percent int) *Pool {
	p := testPool(balance, slices.Repeat([]int{1}, canaries+rest)...)
	p.hasCanary = true
	for i, b := range p.backends {
		b.member.Service = "web"
		if i < canaries {
			b.member.Canary = percent
		}
	}
	return p
}

func TestCanariesTakeTheirShare(t *testing.T) {
	const clients = 20000
	for _, balance := range []config.Balance{config.RoundRobin, config.LeastConnections, config.Source} {
		for _, c := range []struct{ canaries, rest, percent int }{{1, 1, 10}, {1, 5, 10}, {3, 2, 1}, {2, 20, 50}, {1, 3, 99}} {
			got := picks(canaryPool(balance, c.canaries, c.rest, c.percent), clients)
			for i := range c.canaries + c.rest {
				due := float64(100-c.percent) / float64(c.rest)
				if i < c.canaries {
					due = float64(c.percent) / float64(c.canaries)
				}
				if share := float64(strings.Count(got, string(rune('a'+i)))) * 100 / clients; share < due-1 || share > due+1 || share == 0 {
					t.Errorf("%s, %+v: backend %d has %.2f%%, not %.2f%%", balance, c, i, share, due)
				}
			}
		}
	}
}

func TestCanaryTakesOnlyFromItsOwnService(t *testing.T) {
	p := canaryPool(config.RoundRobin, 1, 2, 20)
	p.backends[2].member.Service = "other"
	got := picks(p, 1000)
	if canary := strings.Count(got, "a"); strings.Count(got, "c") != 500 || canary < 95 || canary > 105 {
		t.Errorf("the canary has %d clients, and the other service %d", canary, strings.Count(got, "c"))
	}
}

func TestEitherSideOfACanaryTakesAllWhenAlone(t *testing.T) {
	for _, balance := range []config.Balance{config.RoundRobin, config.LeastConnections, config.Source} {
		for down, left := range []string{"b", "a"} {
			p := canaryPool(balance, 1, 1, 10)
			p.backends[down].result.State = health.Unreachable
			if got := picks(p, 100); got != strings.Repeat(left, 100) {
				t.Errorf("%s: got %s", balance, got)
			}
		}
	}
}

func TestSourcesMoveOnlyToACanary(t *testing.T) {
	p := canaryPool(config.Source, 1, 4, 10)
	with := picks(p, 2000)
	p.backends[0].removed = true
	for i, without := range []byte(picks(p, 2000)) {
		if with[i] != 'a' && with[i] != without {
			t.Fatalf("client %d moved from %c to %c", i, without, with[i])
		}
	}
}
