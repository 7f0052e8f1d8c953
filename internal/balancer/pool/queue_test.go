package pool

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/health"
)

func TestFullBackendsQueueInOrderAndSpareTheBackup(t *testing.T) {
	p := testPool(config.RoundRobin, 1, 1, 1)
	p.policy.Limits = config.Limits{PerBackend: 1, Queue: 3}
	a, b := p.backends[1], p.backends[2]
	p.backends[0].member.Backup, b.member.MaxConnections = true, 2
	if got := picks(p, 3); got != "bcc" || p.Pick(client(0), nil, nil) != nil {
		t.Fatalf("got %s, and then one more", got)
	}
	var granted []string
	waiters := make([]*Waiter, 4)
	for i := range waiters {
		waiters[i] = &Waiter{Grant: func(b *Backend) { granted = append(granted, fmt.Sprint(i, b.member.Name)) }}
		if p.Wait(waiters[i]) != (i < 3) {
			t.Errorf("waiter %d, in a queue of 3", i)
		}
	}
	p.Leave(waiters[0], true)
	b.Release()
	if p.Pick(client(0), nil, nil) != nil || p.Leave(waiters[1], true) {
		t.Error("a place that had been granted was given out again")
	}
	a.result.State, b.result.State = health.NotReady, health.NotReady
	a.Release()
	if got := strings.Join(granted, " "); got != "1c 2a" || p.Stats().Queue != (api.QueueStats{Peak: 3, Limit: 3, Refused: 2}) {
		t.Errorf("granted %s, with %+v", got, p.Stats().Queue)
	}
}

func TestSlowStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testPool(config.RoundRobin, 1, 1)
		p.policy.SlowStart = 100 * time.Second
		p.backends[0].noteVerdict("", health.Up)
		p.backends[1].noteVerdict(health.NotReady, health.Up)
		for _, percent := range []int{25, 50, 75, 100, 100} {
			time.Sleep(25 * time.Second)
			if got := strings.Count(picks(p, 100+percent), "b"); got != percent {
				t.Errorf("got %d beside the other's 100, want %d", got, percent)
			}
		}
	})
}

func TestErrorsInARowEjectForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testPool(config.RoundRobin, 1, 1)
		p.ctx, p.policy.Passive = t.Context(), config.Passive{Errors: 3, Pause: time.Minute}
		a := p.backends[0]
		for _, status := range []int{500, 503, 404, 500, 501, 502, 100, 503} {
			a.Responded(status)
		}
		if got := picks(p, 4); got != "abab" {
			t.Errorf("after two errors in a row: %s", got)
		}
		a.BrokeOff()
		if got := picks(p, 4); got != "bbbb" || p.Pick(client(0), p.backends[1:], nil) != a {
			t.Errorf("after three: %s, or it is not even a last resort", got)
		}
		time.Sleep(time.Minute + time.Second)
		if got := picks(p, 4); got != "abab" {
			t.Errorf("after the pause: %s", got)
		}
	})
}

func TestLatestOverrideCounts(t *testing.T) {
	member := Member{Name: "a", Addr: netip.MustParseAddrPort("192.0.2.1:80")}
	for want, words := range map[override][]api.Override{
		{}:                      {{Backend: "a", State: api.AdminReady, Version: 2}, {Backend: "192.0.2.1:80", State: api.AdminDrain, Version: 1}, {Backend: "b", State: api.AdminMaint, Version: 3}},
		{state: api.AdminDrain}: {{Backend: "a", State: api.AdminDrain, Version: 2}, {Backend: "192.0.2.1:80", State: api.AdminReady, Version: 2}},
		{hasWeight: true}:       {{Backend: "a", Version: 2}, {Backend: "a", State: api.AdminReady, Version: 3}},
	} {
		for range 2 {
			if got := overrideOf(member, words); got != want {
				t.Errorf("%v gives %+v", words, got)
			}
			slices.Reverse(words)
		}
	}
}
