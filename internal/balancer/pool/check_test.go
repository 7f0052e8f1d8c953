package pool

import (
	"net/netip"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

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
