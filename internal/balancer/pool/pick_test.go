package pool

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

// testPool has backends a, b, c, ... that are up, and runs no checks.
func testPool(balance config.Balance, weights ...int) *Pool {
	p := &Pool{balance: balance}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for i, weight := range weights {
		b := newBackend(p, netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}), 80))
		b.member, b.result, b.ctx = Member{Name: string(rune('a' + i)), Weight: weight}, health.Result{State: health.Up}, ended
		p.backends = append(p.backends, b)
	}
	return p
}

func client(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}) }

// picks connects n clients, who stay.
func picks(p *Pool, n int) string {
	var names strings.Builder
	for i := range n {
		names.WriteString(p.Pick(client(i), nil, nil).member.Name)
	}
	return names.String()
}

func TestRoundRobinIsSmooth(t *testing.T) {
	if got := picks(testPool(config.RoundRobin, 5, 1, 1, 0), 14); got != "aabacaaaabacaa" {
		t.Errorf("got %s", got)
	}
	got := picks(testPool(config.RoundRobin, 1, 1, 1), 300)
	if got != strings.Repeat("abc", 100) {
		t.Errorf("got %s", got)
	}
}

func TestLeastConnections(t *testing.T) {
	p := testPool(config.LeastConnections, 1, 1, 2)
	p.backends[0].active = 10
	if got := picks(p, 30); strings.Count(got, "b") != 10 || strings.Count(got, "c") != 20 {
		t.Errorf("got %s", got)
	}

	// Connections that end at once are spread by weight too.
	p, counts := testPool(config.LeastConnections, 1, 3), map[string]int{}
	for range 40 {
		b := p.Pick(client(0), nil, nil)
		counts[b.member.Name]++
		b.Release()
	}
	if !maps.Equal(counts, map[string]int{"a": 10, "b": 30}) {
		t.Errorf("got %v", counts)
	}
}

func TestSource(t *testing.T) {
	const clients = 8000
	p := testPool(config.Source, 1, 1, 2)
	before := picks(p, clients)
	if want := "cccacaacbacbcbcccccbccbbbcbbacac"; before[:len(want)] != want {
		t.Errorf("nodes of another version would disagree: got %s", before[:32])
	}
	for name, share := range map[string]int{"a": 2000, "b": 2000, "c": 4000} {
		if got := strings.Count(before, name); got < share*9/10 || got > share*11/10 {
			t.Errorf("%s has %d clients", name, got)
		}
	}
	p.backends[0].result.State = health.NotReady
	slices.Reverse(p.backends)
	for i, now := range picks(p, clients) {
		if was := rune(before[i]); now == 'a' || (was != 'a' && now != was) {
			t.Fatalf("client %d went from %c to %c", i, was, now)
		}
	}
}

func TestOrderOfResort(t *testing.T) {
	p := testPool(config.RoundRobin, 0, 1, 1, 1, 1, 1, 1, 1, 1)
	b := p.backends
	b[1].removed = true
	b[2].result.State = health.Unreachable
	b[3].result = health.Result{State: health.NotReady, Unanswered: true}
	b[4].Failed(context.DeadlineExceeded)
	b[5].member.Backup = true
	b[6].Overdue()
	b[7].result.State = ""
	var tried []*Backend
	var got string
	for next := p.Pick(client(0), tried, nil); next != nil; next = p.Pick(client(0), tried, nil) {
		tried, got = append(tried, next), got+next.member.Name
	}
	if got != "ihgfedc" {
		t.Errorf("got %s", got)
	}
}

func TestOneSlowConnectIsNoReasonForABackup(t *testing.T) {
	p := testPool(config.RoundRobin, 1, 1)
	main, spare := p.backends[0], p.backends[1]
	spare.member.Backup = true
	waiting := []*Backend{main}
	main.Overdue()
	if p.Pick(client(0), waiting, waiting) != nil || p.Pick(client(1), nil, nil) != main {
		t.Error("the backup was used")
	}
	main.Failed(context.DeadlineExceeded)
	if p.Pick(client(0), waiting, waiting) != spare {
		t.Error("the backup was not used")
	}
}

func TestPatienceFollowsDistanceAndNotOutliers(t *testing.T) {
	b := testPool(config.RoundRobin, 1).backends[0]
	b.Connected(time.Millisecond)
	b.Connected(time.Second)
	if got := b.Patience(); got != minPatience {
		t.Errorf("near: %s", got)
	}
	for range 50 {
		b.Connected(200 * time.Millisecond)
	}
	if got := b.Patience(); got < 400*time.Millisecond || got > 600*time.Millisecond {
		t.Errorf("far: %s", got)
	}
}
