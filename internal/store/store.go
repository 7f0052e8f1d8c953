// Package store is the cluster's embedded etcd, as the keeper sees it. etcd and
// all that manages it run in a child process, so this package does no more than
// keep that process alive and talk to it. Only the methods that take a context
// wait for the child.
package store

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/child"
	"drover/internal/notice"
	"drover/internal/store/agent"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

// ChildCommand is the hidden command that must run Child.
const ChildCommand = "store-process"

// stalledAfter is the silence after which the child's last report no longer counts.
const stalledAfter = 5 * time.Second

// Options configure a Store. The callbacks are called one at a time, only
// while Run runs, and must not wait for the store.
type Options struct {
	Log     *slog.Logger
	Head    func(api.Revision) // the current revision; number 0 if there is none yet
	Records func(wire.Records)
	Changed func() // follows a change of Report
	Event   notice.Recorder
}

// Store supervises the store process.
type Store struct {
	opts    Options
	updated chan struct{}
	child   *child.Supervisor[wire.Message]

	mu        sync.Mutex
	inputs    wire.Inputs
	conn      *http.ClientConn // nil while no child answers
	dialled   *http.ClientConn // the same from the start of a child
	report    wire.Report
	heard     time.Time
	crashes   int // in a row
	lastCrash string
}

// New makes a Store that is to run in this world.
func New(opts Options, inputs wire.Inputs) *Store {
	s := &Store{opts: opts, inputs: inputs, updated: make(chan struct{}, 1)}
	s.child = s.newSupervisor()
	return s
}

// Update tells the store of a change. It never waits.
func (s *Store) Update(inputs wire.Inputs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(inputs, s.inputs) {
		return
	}
	s.inputs = inputs
	wakeup.Raise(s.updated)
}

// Report is the store as this node sees it. Its maps and slices are read-only.
func (s *Store) Report() wire.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil && time.Since(s.heard) < stalledAfter && s.report.Store.Summary != "" {
		return s.report
	}
	report := wire.Report{Roles: s.report.Roles}
	report.Store.ID, report.Store.Generation = s.report.Store.ID, s.report.Store.Generation
	report.Store.Summary = "unknown: this node's store process is starting"
	warn := func(code notice.Code, message string) {
		report.Store.Summary = "unknown: this node's store process does not answer"
		report.Warnings = notice.Warnings{code.Warn("the store process %s", message).On(s.inputs.Self.Name)}
	}
	if s.conn != nil && time.Since(s.heard) >= stalledAfter {
		warn(notice.StoreStalled, "does not answer, and is restarted if that lasts")
	} else if s.crashes > 0 {
		warn(notice.StoreCrashed, "ended and is being restarted: "+s.lastCrash)
	}
	return report
}

// ReportWithout is Report for a keeper that takes the nodes with these IDs for down.
func (s *Store) ReportWithout(down []string) wire.Report { return agent.Discount(s.Report(), down) }

// Child is the main function of the store process.
func Child(ctx context.Context) error {
	calls, err := child.Keeper()
	if err != nil {
		return err
	}
	return agent.Serve(ctx, os.Stdin, os.Stdout, calls, os.Stderr)
}
