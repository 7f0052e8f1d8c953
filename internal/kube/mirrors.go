package kube

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// AnyMirror is a Mirror of any resource.
type AnyMirror interface {
	Run(context.Context)
	Synced() bool
	Err() error
}

// Mirrors are those that one controller reads together.
type Mirrors []AnyMirror

// Run keeps them all current until ctx ends.
func (all Mirrors) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, m := range all {
		running.Go(func() { m.Run(ctx) })
	}
	running.Wait()
}

// Err is why one of them may be out of date.
func (all Mirrors) Err() (err error) {
	for _, m := range all {
		err = cmp.Or(err, m.Err())
	}
	return err
}

// Current reports whether each has had a complete list, and is being watched.
func (all Mirrors) Current() bool {
	return !slices.ContainsFunc(all, func(m AnyMirror) bool { return !m.Synced() || m.Err() != nil })
}
