package config

import "time"

// Policy is how much a balancer takes on, and how it treats its backends. The
// counts are those of one node.
type Policy struct {
	Limits    Limits
	SlowStart time.Duration // how long a backend takes to reach its full share
	// CutWhenDown resets a backend's connections whenever its check fails, and
	// not only when its host is gone.
	CutWhenDown bool
	Passive     Passive

	// No key sets the rest, which is for Kubernetes.

	// Redial tries the backends for a client again and again, until the connect timeout. Pods
	// end before their successors are listed, and a node port leads to another pod each time.
	Redial bool
	// Affinity is how long balancing by source remembers a client's backend.
	Affinity time.Duration
}

// Limits bound a balancer's connections.
type Limits struct {
	Connections  int // clients, or UDP sessions; 0: no limit
	PerBackend   int // unless the backend has its own; 0: no limit
	Queue        int // how many clients may wait at each limit
	QueueTimeout time.Duration
}

// Passive takes a backend out for the errors that clients meet.
type Passive struct {
	Errors int // in a row; 0: never
	Pause  time.Duration
}

const (
	maxConnections     = 10_000_000
	defaultQueue       = 1024
	defaultUDPSessions = 8192
	defaultUDPIdle     = 30 * time.Second
)

// policy reads the keys of a balancer that make up its Policy.
func (f *fields) policy(protocol Protocol) Policy {
	p := Policy{
		Limits:      f.get("limits").limits(protocol),
		SlowStart:   f.get("slow_start").duration(0, 0, time.Hour),
		CutWhenDown: choice(f.get("when_down"), "keep", "cut") == "cut",
	}
	if at := f.get("passive"); at.given() {
		passive := at.fields("a map such as {errors: 5, pause: 10s}")
		p.Passive = Passive{
			Errors: passive.get("errors").integer(5, 1, 1000),
			Pause:  passive.get("pause").duration(10*time.Second, 10*time.Millisecond, time.Hour),
		}
		passive.done()
		if protocol == UDP {
			at.errorf("does not apply to mode udp")
		}
	}
	return p
}

func (v value) limits(protocol Protocol) Limits {
	f := v.optional().fields("a map such as {connections: 4000, per_backend: 100}")
	connectionsAt := f.get("connections")
	const noQueue = "does not apply to mode udp: datagrams do not wait"
	queueAt, timeoutAt := f.get("queue").only(protocol != UDP, noQueue), f.get("queue_timeout").only(protocol != UDP, noQueue)
	l := Limits{PerBackend: f.get("per_backend").integer(0, 1, maxConnections)}
	f.done()
	if protocol == UDP {
		l.Connections = connectionsAt.integer(defaultUDPSessions, 1, maxConnections)
		return l
	}
	l.Connections = connectionsAt.integer(0, 1, maxConnections)
	l.Queue = queueAt.integer(defaultQueue, 0, 100_000)
	l.QueueTimeout = timeoutAt.duration(30*time.Second, time.Millisecond, time.Hour)
	return l
}
