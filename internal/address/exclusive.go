package address

import (
	"time"

	"drover/internal/lease"
)

// retryLeased is how soon a renewal is tried again for which the lease was too short.
const retryLeased = 20 * time.Millisecond

// Extend says when the leases of the exclusive addresses end, by Stage.Fence.
// The caller must not change the map afterwards.
func (m *Manager) Extend(leases map[uint64]lease.End) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leases = leases
}

func (m *Manager) leaseOf(f *float) lease.End {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leases[f.want.Fence]
}

// outOfLease reports whether an exclusive address must go: its lease is over, or a new one has followed.
func (m *Manager) outOfLease(f *float) bool {
	return f.want.Exclusive && (f.applied.Fence != f.want.Fence || !m.leaseOf(f).Serves(m.opts.Clock()))
}

// leavesUnplaced reports whether an exclusive address is let go that this process has never renewed.
// The keeper before an upgrade may have put it there, and only a scan finds it.
func (f *float) leavesUnplaced(next Want) bool {
	return f.want.Exclusive && f.want.Mode != Released && next.Mode == Released && len(f.placed) == 0
}

// renewLeased is renew for an address that may be exclusive, and whose lifetime must then fit into its lease.
func (m *Manager) renewLeased(now time.Time, f *float) bool {
	if !f.want.Exclusive {
		return m.renew(now, f)
	}
	end := m.leaseOf(f)
	if !end.Renews(m.opts.Clock()) {
		f.mend = true
		m.stepAt(now.Add(retryLeased))
		return false
	}
	renewed := m.renew(now, f)
	// The kernel counts from when it takes the request, which a freeze or its own lock may delay.
	if !m.leaseOf(f).Renews(m.opts.Clock().Add(-retryLeased)) {
		m.withdraw(f, nil, f.want.IPs)
		m.stepAt(now)
		return false
	}
	return renewed
}
