// Package journal records what happens on a node: events that commands can ask
// for, and the log.
package journal

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
)

// capacity is how many events a node remembers.
const capacity = 1000

// Journal is a node's latest events. It is safe for concurrent use.
type Journal struct {
	log    *slog.Logger
	mu     sync.Mutex
	events []api.Event
}

// New returns a journal that continues the given events.
func New(log *slog.Logger, past []api.Event) *Journal { return &Journal{log: log, events: past} }

// Record logs and remembers an event.
func (j *Journal) Record(kind, subject, message string) {
	j.log.Info(message, "event", kind, "subject", subject)
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.events) >= capacity {
		j.events = slices.Delete(j.events, 0, len(j.events)-capacity+1)
	}
	j.events = append(j.events, api.Event{Time: time.Now(), Kind: kind, Subject: subject, Message: message})
}

// Events lists the events, oldest first, as those of the named node.
func (j *Journal) Events(node string) []api.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	events := slices.Clone(j.events)
	for i := range events {
		events[i].Node = node
	}
	return events
}
