package pool

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

func TestConnectionsAreProbedBeforeTheVerdict(t *testing.T) {
	probes := 0
	b := newBackend(New(Hooks{Silent: func(context.Context, *Backend) { probes++ }}), netip.MustParseAddrPort("192.0.2.1:80"))
	b.check.Kind, b.result.State = config.CheckTCP, health.Up
	for connections := range 2 {
		b.active = connections
		b.recordTry(t.Context(), health.Result{State: health.Unreachable, Silent: true}, time.Hour)
		b.pool.workers.Wait()
		if probes != connections {
			t.Errorf("%d connections were probed %d times", connections, probes)
		}
	}
}

func TestSilenceDoesNotCountIfAClientGotThrough(t *testing.T) {
	b := newBackend(New(Hooks{}), netip.MustParseAddrPort("192.0.2.1:80"))
	counts := func() bool {
		return b.recordTry(t.Context(), health.Result{State: health.Unreachable, Silent: true}, time.Hour)
	}
	b.check.Kind = config.CheckTCP
	if !counts() {
		t.Error("it does not count though no client got through")
	}
	b.Connected(time.Millisecond)
	if counts() {
		t.Error("it counts though a client got through")
	}
	b.check.Port = 8008
	if !counts() {
		t.Error("a client speaks for another port")
	}
}
