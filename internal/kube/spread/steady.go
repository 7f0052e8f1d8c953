package spread

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	flapMemory  = 10 * time.Minute
	maxFlapWait = 5 * time.Minute
)

// steadiness knows for how long each node has taken pods.
type steadiness map[string]presence

type presence struct {
	open     bool
	since    time.Time // when open last changed
	absences int       // each within flapMemory of the one before
}

func (s steadiness) observe(now time.Time, nodes map[string]*corev1.Node) {
	for name, node := range nodes {
		if _, known := s[name]; !known {
			s[name] = presence{open: nodeOpen(node), since: now}
		}
	}
	for name, p := range s {
		switch open, long := nodeOpen(nodes[name]), now.Sub(p.since) > flapMemory; {
		case nodes[name] == nil && !p.open && long:
			delete(s, name)
		case open == p.open:
		case open:
			s[name] = presence{true, now, p.absences}
		case long:
			s[name] = presence{false, now, 1}
		default:
			s[name] = presence{false, now, p.absences + 1}
		}
	}
}

// steady reports whether a node has been open for settle, doubled for each
// recent absence after the first.
func (s steadiness) steady(name string, now time.Time, settle time.Duration) bool {
	p := s[name]
	return p.open && now.Sub(p.since) >= doubled(settle, p.absences-1, maxFlapWait)
}

// doubled is wait doubled so many times, but not to beyond limit.
func doubled(wait time.Duration, times int, limit time.Duration) time.Duration {
	for ; times > 0 && wait < limit; times-- {
		wait = min(2*wait, limit)
	}
	return wait
}
