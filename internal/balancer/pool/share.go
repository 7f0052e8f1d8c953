package pool

import (
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/health"
)

// fullShare is the share of a backend that is not in slow start, in percent.
const fullShare = 100

// override is what operators have said of a backend. The zero value is nothing.
type override struct {
	state     api.AdminState // empty for ready
	weight    int
	hasWeight bool
}

// overrideOf takes the latest word on each matter, whether it names the member or
// its address.
func overrideOf(member Member, all []api.Override) (o override) {
	var stateVersion, weightVersion int64
	address := member.Addr.String()
	for _, word := range all {
		if word.State == api.AdminReady && word.Version == stateVersion || word.Weight < 0 && word.Version == weightVersion {
			continue // it was said in one breath with a word under the other key
		}
		switch {
		case word.Backend != member.Name && word.Backend != address:
		case word.State != "" && word.Version >= stateVersion:
			if o.state, stateVersion = word.State, word.Version; o.state == api.AdminReady {
				o.state = ""
			}
		case word.State == "" && word.Version >= weightVersion:
			o.weight, o.hasWeight, weightVersion = word.Weight, word.Weight >= 0, word.Version
		}
	}
	return o
}

func (b *Backend) weight() int {
	if b.override.hasWeight {
		return b.override.weight
	}
	return b.member.Weight
}

// wanted reports whether the backend may be given new clients, health aside.
func (b *Backend) wanted() bool { return !b.removed && b.override.state == "" && b.weight() > 0 }

// Serving reports whether the backend should keep the clients that stick to it.
// One that is drained, or has weight 0, does.
func (b *Backend) Serving() bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.serving()
}

func (b *Backend) serving() bool { return !b.withdrawn() && b.tier() <= tierBackup }

// KeepsFlows reports whether the backend should keep its UDP sessions, which may never
// end by themselves. A backup keeps them only until a main backend can take them.
func (b *Backend) KeepsFlows() bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	relieves := func(main *Backend) bool {
		return main.tier() == tierPrimary && main.wanted() && main.sound() && !main.full()
	}
	relieved := b.member.Backup && slices.ContainsFunc(b.pool.backends, relieves)
	return b.serving() && !relieved
}

// Withdrawn reports whether the backend must not be used even as a last resort.
func (b *Backend) Withdrawn() bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.withdrawn()
}

func (b *Backend) withdrawn() bool {
	return b.removed || b.override.state == api.AdminMaint || b.vetoed()
}

// warmUp begins a slow start. The caller holds the pool's lock.
func (b *Backend) warmUp() {
	if b.pool.policy.SlowStart > 0 {
		b.warmingSince = time.Now()
	}
}

// throttle is the percentage of its weight that the backend has now.
func (b *Backend) throttle() int {
	if b.warmingSince.IsZero() {
		return fullShare
	}
	passed, whole := time.Since(b.warmingSince), b.pool.policy.SlowStart
	if passed >= whole {
		b.warmingSince = time.Time{}
		return fullShare
	}
	return max(1, int(passed*fullShare/whole))
}

// noteVerdict follows a change of state. A backend that the pool began with and
// that is up at once is not new to its clients, and starts at its full share.
func (b *Backend) noteVerdict(was, now health.State) {
	if isFault(was) {
		b.downtime += time.Since(b.since)
	} else if isFault(now) {
		b.downs++
	}
	if now == health.Up && (was != "" || b.newcomer) {
		b.warmUp()
	}
	b.since = time.Now()
}

func isFault(state health.State) bool { return state == health.NotReady || state == health.Unreachable }
