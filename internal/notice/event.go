package notice

import (
	"cmp"
	"fmt"
	"time"
)

// Event is something that happened, with its reason. No event hides another.
type Event struct {
	Time     time.Time `json:"time"`
	Node     string    `json:"node"`
	Kind     Kind      `json:"kind"`
	Subject  string    `json:"subject,omitempty"` // an address, balancer or node
	Message  string    `json:"message"`
	Severity Severity  `json:"severity,omitempty"`
	Remedy   string    `json:"remedy,omitempty"`
}

// Explained returns the event with its severity and remedy, unless it came with them.
func (e Event) Explained() Event {
	if e.Severity == "" {
		e.Severity, e.Remedy = cmp.Or(kinds[e.Kind].severity, SeverityNote), kinds[e.Kind].advice()
	}
	return e
}

// Recorder is what a part tells of its events.
type Recorder func(kind Kind, subject, message string)

// Events are those that deciding code leaves for its caller to record.
type Events []Event

// Add appends an event.
func (es *Events) Add(kind Kind, subject, format string, args ...any) {
	*es = append(*es, Event{Kind: kind, Subject: subject, Message: fmt.Sprintf(format, args...)})
}

// Record passes events on. A nil Recorder drops them.
func (r Recorder) Record(events ...Event) {
	for _, e := range events {
		if r != nil {
			r(e.Kind, e.Subject, e.Message)
		}
	}
}
