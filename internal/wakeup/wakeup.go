// Package wakeup has the ways in which one goroutine wakes another, or waits to be woken.
package wakeup

import (
	"context"
	"math"
	"sync"
	"time"
)

// Offer sends a value, or drops it if the channel has no room.
func Offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// Raise wakes the loop that reads a channel with room for one. Twice is the same as once.
func Raise(c chan<- struct{}) { Offer(c, struct{}{}) }

// Never is a time for Wait that does not pass.
const Never time.Duration = math.MaxInt64

// Wait returns once c is raised or d has passed, and reports false if ctx has ended.
func Wait(ctx context.Context, c <-chan struct{}, d time.Duration) bool {
	select {
	case <-c:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Next is Wait with no limit.
func Next[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep is Wait with nothing to cut it short but ctx.
func Sleep(ctx context.Context, d time.Duration) bool { return Wait(ctx, nil, d) }

// Closed reports whether a channel that only ever closes has done so.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// All calls do for every item at once, and waits for them all.
func All[T any](items []T, do func(i int, item T)) {
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { do(i, item) })
	}
	calls.Wait()
}
