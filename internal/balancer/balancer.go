package balancer

import (
	"fmt"
	"slices"
	"sync/atomic"

	"drover/internal/api"
	"drover/internal/balancer/accept"
	"drover/internal/balancer/discovery"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/tcp"
	"drover/internal/config"
	"drover/internal/health"
)

// balancer is what outlasts the reloads of one named balancer.
type balancer struct {
	set         *Set
	name        string
	config      config.Balancer // guarded by set.mu
	pool        *pool.Pool
	connections atomic.Int64
	warnings    atomic.Pointer[[]api.Warning] // of discovery
}

func newBalancer(set *Set, name string) *balancer {
	b := &balancer{set: set, name: name}
	b.warnings.Store(new([]api.Warning))
	b.pool = pool.New(pool.Hooks{Checked: b.checked, Cut: b.cut})
	return b
}

// service is what speaks to new clients under the current config.
func (b *balancer) service() accept.Service {
	return &tcp.Proxy{Pool: b.pool, Timeouts: b.config.Timeouts, Connections: &b.connections}
}

func (b *balancer) update(found discovery.Found) {
	known := *b.warnings.Swap(&found.Warnings)
	b.pool.Update(pool.Spec{
		Members: found.Members, Pending: found.Pending, Balance: b.config.Balance, Check: b.config.Check,
	})
	for _, warning := range found.Warnings {
		if !slices.Contains(known, warning) {
			b.set.options.Event(warning.Code, b.name, warning.Message)
		}
	}
}

func (b *balancer) checked(change pool.Change) {
	was, now := change.Was, change.Now
	if expected := was.State == "" && now.State == health.Up; !expected && was.State != now.State {
		message := fmt.Sprintf("backend %s is %s", describe(change.Member), now.State)
		if now.Reason != "" {
			message += ": " + now.Reason
		}
		b.set.options.Event("backend-"+string(now.State), b.name, message)
	}
	b.set.options.Changed()
}

func (b *balancer) cut(backend *pool.Backend) {
	if count := b.set.reset(func(c accept.Conn) bool { return c.Uses(backend) }); count > 0 {
		b.set.options.Event("backend-cut", b.name,
			fmt.Sprintf("the host of backend %s does not answer; connections reset: %d", backend.Addr(), count))
	}
}

func describe(member pool.Member) string {
	if member.Name == member.Addr.String() {
		return member.Name
	}
	return fmt.Sprintf("%s (%s)", member.Name, member.Addr.Addr())
}
