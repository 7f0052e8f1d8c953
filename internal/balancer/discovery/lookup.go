package discovery

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"drover/internal/shortage"
	"drover/internal/wakeup"
)

const (
	// lookupInterval is for answers with no TTL, such as those of /etc/hosts, for
	// failures, and for answers in doubt.
	lookupInterval = 2 * time.Second
	lookupTimeout  = 15 * time.Second

	minTTL         = time.Second
	maxTTL         = 5 * time.Minute
	maxNegativeTTL = 30 * time.Second

	// doubtTime is how long after a host has gone it is looked for more often.
	doubtTime = time.Minute
)

// lookup is one question that is asked again and again.
type lookup[T comparable] struct {
	stop context.CancelFunc
	wake chan struct{}

	// Names.mu guards the rest.
	asked   bool
	values  []T // the last good ones
	failure string
	doubted time.Time
}

func startLookup[T comparable](n *Names, ask func(context.Context) ([]T, time.Duration, error)) *lookup[T] {
	ctx, stop := context.WithCancel(n.ctx)
	l := &lookup[T]{stop: stop, wake: make(chan struct{}, 1)}
	n.workers.Go(func() {
		for {
			limited, cancel := context.WithTimeout(ctx, lookupTimeout)
			values, ttl, err := ask(limited)
			cancel()
			if ctx.Err() != nil {
				return
			}
			n.mu.Lock()
			changed, pause := l.record(values, ttl, describeFailure(err))
			n.mu.Unlock()
			if changed {
				n.changed()
			}
			if !wakeup.Wait(ctx, l.wake, pause) {
				return
			}
		}
	})
	return l
}

func (l *lookup[T]) record(values []T, ttl time.Duration, failure string) (changed bool, pause time.Duration) {
	if failure != "" {
		values, ttl = l.values, 0
	}
	changed = !l.asked || failure != l.failure || !slices.Equal(values, l.values)
	l.asked, l.values, l.failure = true, values, failure
	switch {
	case ttl == 0:
		return changed, lookupInterval
	case time.Since(l.doubted) < doubtTime:
		return changed, min(ttl, lookupInterval)
	}
	return changed, min(ttl, maxTTL)
}

func (l *lookup[T]) doubt() {
	if time.Since(l.doubted) >= doubtTime {
		wakeup.Raise(l.wake)
	}
	l.doubted = time.Now()
}

// describeFailure is empty for a resolver's word that there is no such record,
// which is an answer.
func describeFailure(err error) string {
	dnsErr, fromDNS := errors.AsType[*net.DNSError](err)
	_, otherFamilyOnly := errors.AsType[*net.AddrError](err)
	switch {
	case err == nil, otherFamilyOnly, fromDNS && dnsErr.IsNotFound:
		return ""
	case shortage.Of(err) != shortage.None:
		return err.Error()
	case fromDNS && dnsErr.IsTimeout:
		return "the resolver does not answer"
	}
	return "the resolver is down or reports a failure"
}
