package shortage

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// overAfter is how long after its last sign a shortage is over.
const overAfter = 10 * time.Second

// Monitor knows which shortages are going on. It is safe for concurrent use.
type Monitor struct {
	began func(Kind)
	ended func()

	mu   sync.Mutex
	last map[Kind]time.Time
}

// NewMonitor returns a Monitor that calls began and ended on goroutines of its own.
func NewMonitor(began func(Kind), ended func()) *Monitor {
	return &Monitor{began: began, ended: ended, last: map[Kind]time.Time{}}
}

// Note records that something has failed for a shortage. It does not block.
func (m *Monitor) Note(kind Kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, ongoing := m.last[kind]; !ongoing {
		go m.follow(kind)
	}
	m.last[kind] = time.Now()
}

// Ongoing lists the shortages, always in the same order.
func (m *Monitor) Ongoing() []Kind {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.last))
}

func (m *Monitor) follow(kind Kind) {
	m.began(kind)
	for left := overAfter; left > 0; left = m.expire(kind) {
		time.Sleep(left)
	}
	m.ended()
}

// expire forgets a shortage that is over, or else returns the time that it has left.
func (m *Monitor) expire(kind Kind) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	left := overAfter - time.Since(m.last[kind])
	if left <= 0 {
		delete(m.last, kind)
	}
	return left
}
