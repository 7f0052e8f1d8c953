// Package store is the cluster's embedded etcd, as the keeper sees it. etcd and
// all that manages it run in a child process, so this package does no more than
// keep that process alive and talk to it. Only the methods that take a context
// wait for the child.
package store

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"reflect"
	"sync"
	"syscall"
	"time"

	"drover/internal/api"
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
	Head    func(wire.Revision) // the current revision; number 0 if there is none yet
	Records func(wire.Records)
	Changed func() // follows a change of Report
	Event   func(kind, subject, message string)
}

// Store supervises the store process.
type Store struct {
	opts    Options
	updated chan struct{}
	pauses  chan func()

	mu        sync.Mutex
	world     wire.World
	conn      *http.ClientConn // nil while no child answers
	report    wire.Report
	heard     time.Time
	crashes   int // in a row
	lastCrash string
}

// New makes a Store that is to run in this world.
func New(opts Options, world wire.World) *Store {
	return &Store{opts: opts, world: world, updated: make(chan struct{}, 1), pauses: make(chan func())}
}

// Update tells the store of a change. It never waits.
func (s *Store) Update(world wire.World) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(world, s.world) {
		return
	}
	s.world = world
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
	warn := func(code, message string) {
		report.Store.Summary = "unknown: this node's store process does not answer"
		report.Warnings = []api.Warning{{Code: code, Node: s.world.Self.Name, Message: "the store process " + message}}
	}
	if s.conn != nil && time.Since(s.heard) >= stalledAfter {
		warn("store-stalled", "does not answer, and is restarted if that lasts")
	} else if s.crashes > 0 {
		warn("store-crashed", "ended and is being restarted: "+s.lastCrash)
	}
	return report
}

// ReportWithout is Report for a keeper that takes the nodes with these IDs for down.
func (s *Store) ReportWithout(down []string) wire.Report { return agent.Discount(s.Report(), down) }

// Child is the main function of the store process.
func Child(ctx context.Context) error {
	// A signal to the whole service must not end the store before the keeper has
	// handed over; the keeper's own end closes the socket.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	file := os.NewFile(wire.FD, "keeper")
	conn, err := net.FileConn(file)
	if err != nil {
		return fmt.Errorf("only `drover run` can start the store process: %w", err)
	}
	file.Close()
	return agent.Serve(ctx, conn, os.Stderr)
}
