// Package journal records what happens on a node: events that commands can ask
// for, and the log.
package journal

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"drover/internal/notice"
)

// capacity is how many events a node remembers.
const capacity = 1000

// Journal is a node's latest events. It is safe for concurrent use.
type Journal struct {
	log    *slog.Logger
	mu     sync.Mutex
	events []notice.Event
	total  uint64                 // how many this process has recorded
	counts map[notice.Kind]uint64 // likewise, by kind
	grown  chan struct{}          // closed at the next event
}

// New returns a journal that continues the given events.
func New(log *slog.Logger, past []notice.Event) *Journal {
	return &Journal{log: log, events: past, counts: map[notice.Kind]uint64{}, grown: make(chan struct{})}
}

// Record logs and remembers an event.
func (j *Journal) Record(kind notice.Kind, subject, message string) {
	j.log.Info(message, "event", kind, "subject", subject)
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.events) >= capacity {
		j.events = slices.Delete(j.events, 0, len(j.events)-capacity+1)
	}
	j.events = append(j.events, notice.Event{Time: time.Now(), Kind: kind, Subject: subject, Message: message}.Explained())
	j.total++
	j.counts[kind]++
	close(j.grown)
	j.grown = make(chan struct{})
}

// Counts says how many events of each kind this process has recorded.
func (j *Journal) Counts() map[notice.Kind]uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.counts)
}

// After returns what it remembers of the events that follow the first n of this
// process, how many there have been in all, and a channel that the next one closes.
func (j *Journal) After(n uint64) (events []notice.Event, total uint64, grown <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	kept := uint64(len(j.events))
	return slices.Clone(j.events[kept-min(kept, j.total-min(n, j.total)):]), j.total, j.grown
}

// Events lists the events, oldest first, as those of the named node.
func (j *Journal) Events(node string) []notice.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	events := slices.Clone(j.events)
	for i := range events {
		events[i].Node = node
	}
	return events
}
