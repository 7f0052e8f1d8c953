package agent

import (
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/notice"
)

// notifier wakes everyone who waits for a change.
type notifier struct {
	mu   sync.Mutex
	wake chan struct{}
	rest atomic.Int64 // the least time between two looks of one loop
}

// next returns a channel that the next change closes. Take it before looking.
func (n *notifier) next() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.wake == nil {
		n.wake = make(chan struct{})
	}
	return n.wake
}

func (n *notifier) notify() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.wake != nil {
		close(n.wake)
		n.wake = nil
	}
}

// until calls done now, after each change and at each multiple of period, and
// reports whether it returned true before ctx ended. Idle loops thus wake
// together, which costs less than waking apart.
func (n *notifier) until(ctx context.Context, period time.Duration, done func() bool) bool {
	for ctx.Err() == nil {
		changed := n.next()
		if done() {
			return true
		}
		looked := time.Now()
		select {
		case <-changed:
			time.Sleep(time.Duration(n.rest.Load()) - time.Since(looked))
		case <-time.After(time.Until(time.Now().Truncate(period).Add(period))):
		case <-ctx.Done():
		}
	}
	return false
}

// repeat is until without an end.
func (n *notifier) repeat(ctx context.Context, period time.Duration, step func()) {
	n.until(ctx, period, func() bool { step(); return false })
}

// within is until with a time limit.
func (n *notifier) within(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return n.until(ctx, 250*time.Millisecond, done)
}

// restAmong is a pause in which changes add up. Every node takes in every other's, so
// it grows with the pairs of nodes.
func restAmong(nodes int) time.Duration {
	return min(time.Duration(nodes*nodes)*500*time.Microsecond, 500*time.Millisecond)
}

// latest holds a value that one loop sets and others read.
type latest[T any] struct {
	mu    sync.Mutex
	value T
}

func (l *latest[T]) set(value T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.value = value
}

func (l *latest[T]) get() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}

// faults are what is wrong with the store on this node.
type faults struct {
	mu     sync.Mutex
	byCode notice.Faults
}

func (f *faults) all() notice.Faults {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.byCode
}

// setFault raises a warning about this node, or clears it if err is nil.
func (a *Agent) setFault(code notice.Code, err error) {
	f := &a.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	if next := f.byCode.With(code, err); !maps.Equal(next, f.byCode) {
		f.byCode = next
		a.changed.notify()
	}
}

func random() string { return strings.ToLower(rand.Text()[:16]) }
