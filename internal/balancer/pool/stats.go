package pool

import (
	"cmp"
	"time"

	"drover/internal/api"
)

// Stats returns the pool's counters. The caller adds what only it knows.
func (p *Pool) Stats() api.PoolStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := api.PoolStats{
		Balance: string(p.balance), Traffic: p.departed, Backends: make([]api.BackendStats, 0, len(p.backends)),
		Queue: api.QueueStats{Current: p.queue.waiters.Len(), Peak: p.queue.peak, Limit: p.policy.Limits.Queue, Refused: p.queue.refused},
	}
	stats.Traffic.Peak = p.peak
	for _, b := range p.backends {
		stats.Backends = append(stats.Backends, b.stats())
		addTraffic(&stats.Traffic, b.traffic())
	}
	return stats
}

func (b *Backend) stats() api.BackendStats {
	stats := api.BackendStats{
		Name: b.member.Name, Address: b.addr, Backup: b.member.Backup, Removed: b.removed, Ejected: b.ejected != "",
		Health: cmp.Or(string(b.result.State), StateUnchecked), Reason: cmp.Or(b.result.Reason, b.ejected), BadStatus: b.result.BadStatus, Since: b.since,
		Admin: cmp.Or(b.override.state, api.AdminReady), Weight: b.weight(), ConfiguredWeight: b.member.Weight,
		Throttle: b.throttle() % fullShare, Connections: b.active, Limit: b.limit(), Traffic: b.traffic(), ConnectTime: b.connectTime,
		Check: string(b.check.Kind), Rise: b.check.Rise, Fall: b.check.Fall, Silent: b.result.Silent, Downs: b.downs, Downtime: b.downtime,
		LastCheck: b.lastCheck.Load(),
	}
	if isFault(b.result.State) {
		stats.Downtime += time.Since(b.since)
	}
	return stats
}

func (b *Backend) traffic() api.Traffic {
	c := &b.counters
	t := api.Traffic{
		Peak: b.peak, Total: b.total, ConnectErrors: c.connectErrors.Load(),
		BytesIn: c.bytesIn.Load(), BytesOut: c.bytesOut.Load(), AnswerErrors: c.answerErrors.Load(),
	}
	for i := range t.Responses {
		t.Responses[i] = c.responses[i].Load()
	}
	return t
}

func addTraffic(sum *api.Traffic, t api.Traffic) {
	sum.Total += t.Total
	sum.BytesIn += t.BytesIn
	sum.BytesOut += t.BytesOut
	sum.ConnectErrors += t.ConnectErrors
	sum.AnswerErrors += t.AnswerErrors
	for i, n := range t.Responses {
		sum.Responses[i] += n
	}
}
