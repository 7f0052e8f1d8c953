package services

import (
	"context"
	"maps"
	"slices"

	"drover/internal/scheduler"
	"drover/internal/wakeup"
)

// A lookout notices the changes that come with no signal: those of the nodes, of the
// quorum and of time. It is cheap, so that the loops that are not can rest.
type lookout struct {
	*Services
	last scheduler.View
}

func (l *lookout) look(ctx context.Context) error {
	v, _, err := l.setting(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	waits := l.waits
	l.mu.Unlock()
	if waits || v.Quorum != l.last.Quorum || v.Era != l.last.Era || !slices.EqualFunc(v.Members, l.last.Members, sameMember) {
		wakeup.Raise(l.following)
	} else if l.scheduler.Due() {
		wakeup.Raise(l.leading)
	}
	l.last = v
	return nil
}

func sameMember(a, b scheduler.Member) bool {
	return a.Host == b.Host && a.Addr == b.Addr && a.Heard == b.Heard && a.Alive == b.Alive && a.OffStore == b.OffStore && maps.Equal(a.Labels, b.Labels)
}
