package kubelink

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"drover/internal/health"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

const (
	machinesEvery = 400 * time.Millisecond
	// A machine is dead once it has left this many connects unanswered, for this long each.
	knocks, knockFor = 2, 250 * time.Millisecond
)

// watchMachines keeps the list of dead machines current until ctx ends. The election
// says only that a node's drover is gone, and pods outlive that.
func (l *Integration) watchMachines(ctx context.Context) {
	for wakeup.Sleep(ctx, machinesEvery) {
		cfg, _ := l.opts.Config()
		if cfg.Kubernetes == nil {
			continue
		}
		down := l.opts.Down(ctx)
		wakeup.All(down, func(i int, ip netip.Addr) {
			if answers(ctx, netip.AddrPortFrom(ip, cfg.Ports.Peer())) {
				down[i] = netip.Addr{}
			}
		})
		dead := slices.DeleteFunc(down, func(ip netip.Addr) bool { return !ip.IsValid() })
		if !slices.Equal(dead, l.deadMachines()) {
			l.dead.Store(&dead)
			l.Changed()
		}
	}
}

func (l *Integration) deadMachines() []netip.Addr {
	if dead := l.dead.Load(); dead != nil {
		return *dead
	}
	return nil
}

// answers reports whether a machine's kernel takes or refuses a connection.
func answers(ctx context.Context, at netip.AddrPort) bool {
	for range knocks {
		attempt, cancel := context.WithTimeout(ctx, knockFor)
		err := health.Knock(attempt, at.String())
		cancel()
		if err == nil || errors.Is(err, syscall.ECONNREFUSED) || shortage.Of(err) != shortage.None {
			return true
		}
	}
	return false
}
