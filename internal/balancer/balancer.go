package balancer

import (
	"fmt"
	"sync/atomic"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/discovery"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/udp"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
)

// balancer is what outlasts the reloads of one named balancer.
type balancer struct {
	set         *Set
	name        string
	config      config.Balancer // guarded by set.mu
	pool        *pool.Pool
	limit       accept.Limit
	relay       *udp.Relay
	connections atomic.Int64
	warnings    atomic.Pointer[notice.Warnings] // of discovery
	routeOf     string                          // the balancer whose route this is the pool of, if any
	// poolless is set if routes or own responses take the place of backends.
	poolless atomic.Bool
	protocols
}

func newBalancer(set *Set, name string) *balancer {
	b := &balancer{set: set, name: name}
	b.warnings.Store(new(notice.Warnings))
	b.pool = pool.New(pool.Hooks{Checked: b.checked, Cut: b.cut, Silent: b.cutIfDead, Ejected: b.ejected, Shortage: set.shortages.Note})
	b.relay = udp.NewRelay(b.pool)
	return b
}

func (b *balancer) update(found discovery.Found) {
	known := *b.warnings.Swap(&found.Warnings)
	b.pool.Update(pool.Spec{
		Members: found.Members, Pending: found.Pending, Balance: b.config.Balance, Check: b.config.Check,
		Protocol: b.config.Protocol(), Policy: b.config.Policy, Overrides: b.set.overridesOf(b.name), Vetoes: b.set.vetoes[b.name],
		Unattended: found.Unattended,
	})
	for _, warning := range found.Warnings.Since(known) {
		b.set.options.Event(warning.Code.Kind(), b.name, warning.Message)
	}
}

var backendEvents = map[health.State]notice.Kind{
	health.Up: notice.BackendUp, health.NotReady: notice.BackendNotReady, health.Unreachable: notice.BackendUnreachable,
	health.OtherRole: notice.BackendOtherRole,
}

func (b *balancer) checked(change pool.Change) {
	was, now := change.Was, change.Now
	if now.State == health.Unreachable && change.Member.Host != "" {
		b.set.names.Doubt(change.Member.Host)
	}
	if expected := was.State == "" && (now.State == health.Up || now.State == health.OtherRole); !expected && was.State != now.State {
		message := fmt.Sprintf("backend %s is %s", describe(change.Member), now.State)
		if now.Reason != "" {
			message += ": " + now.Reason
		}
		b.set.options.Event(backendEvents[now.State], b.name, message)
	}
	b.set.kernel.Refresh()
	b.set.options.Changed()
}

func describe(member pool.Member) string {
	if member.Name == member.Addr.String() {
		return member.Name
	}
	return fmt.Sprintf("%s (%s)", member.Name, member.Addr.Addr())
}
