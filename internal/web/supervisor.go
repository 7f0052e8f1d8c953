package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"reflect"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/inbox"
	"drover/internal/wakeup"
	"drover/internal/web/access"
	"drover/internal/web/webhook"
)

const (
	// killAfter is the silence after which a frozen child is replaced.
	killAfter = 6 * newsEvery
	// syncWithin bounds how long a change of the config waits for the child.
	syncWithin = 3 * time.Second
	// briefGrace is for requests under way when the keeper stops or is upgraded.
	briefGrace = 500 * time.Millisecond
)

// Options are what a Supervisor needs.
type Options struct {
	Log  *slog.Logger
	Args []string // flags for the child
	// Spawn starts a child from a thread that lives as long as the keeper.
	Spawn    func(*exec.Cmd) error
	Event    func(kind, subject, message string)
	Settings func() Settings

	// These answer the child's calls.
	Routes    func() *http.ServeMux // the control API
	Condition func(context.Context, api.None) (api.Condition, error)
	Logout    func(context.Context, access.Session) (api.None, error)
	// Events returns those after the first n, the number of the last, and a
	// channel that the next one closes.
	Events func(n uint64) ([]api.Event, uint64, <-chan struct{})
}

// Supervisor keeps a web process running for as long as the config wants one.
type Supervisor struct {
	opts   Options
	wake   chan struct{}
	pauses chan func()

	mu       sync.Mutex
	order    order
	inEffect uint64        // the serial of an order
	progress chan struct{} // closed when that changes
	warnings []api.Warning
	posted   uint64 // how many events the webhook is done with
}

// NewSupervisor returns a supervisor. Nothing runs yet.
func NewSupervisor(opts Options) *Supervisor {
	return &Supervisor{
		opts: opts, wake: make(chan struct{}, 1), pauses: make(chan func()),
		order: order{1, opts.Settings()}, progress: make(chan struct{}),
	}
}

// Update passes on a change of the settings, if there is one.
func (s *Supervisor) Update() {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.opts.Settings()
	if reflect.DeepEqual(next, s.order.Settings) {
		return
	}
	if s.order.Settings.Webhook == nil { // a new webhook is not told the past
		_, s.posted, _ = s.opts.Events(^uint64(0))
	}
	s.order = order{s.order.Serial + 1, next}
	wakeup.Raise(s.wake)
}

// Sync is Update, and waits a moment for the effect.
func (s *Supervisor) Sync(ctx context.Context) {
	s.Update()
	ctx, cancel := context.WithTimeout(ctx, syncWithin)
	defer cancel()
	for ctx.Err() == nil {
		s.mu.Lock()
		done, progress := s.inEffect == s.order.Serial, s.progress
		s.mu.Unlock()
		if done {
			return
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}

// Warnings lists what an operator should look at.
func (s *Supervisor) Warnings() []api.Warning {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.warnings
}

// Without stops the child, calls during, and starts a new one.
func (s *Supervisor) Without(ctx context.Context, during func() error) error {
	done := make(chan error)
	select {
	case s.pauses <- func() { done <- during() }:
		return <-done
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Supervisor) current() order {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.order
}

func (s *Supervisor) note(serial uint64, warnings ...api.Warning) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inEffect, s.warnings = serial, warnings
	close(s.progress)
	s.progress = make(chan struct{})
}

// Run supervises until ctx ends. It never fails: the node serves without a child.
func (s *Supervisor) Run(ctx context.Context) error {
	var pause time.Duration
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if now, began := s.current(), time.Now(); !now.Settings.wanted() {
			s.note(now.Serial)
		} else if during, err := s.runChild(ctx); during != nil {
			during()
			continue
		} else if err == nil {
			continue
		} else {
			if time.Since(began) > time.Minute {
				pause = 0
			}
			pause = min(2*pause+100*time.Millisecond, 30*time.Second)
			retry = time.After(pause)
			message := fmt.Sprintf("the web process ended, and starts again: %v", err)
			s.opts.Event("web-restarted", "", message)
			s.note(s.current().Serial, api.Warning{Code: "web-down", Message: message})
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-retry:
		case during := <-s.pauses:
			during()
		}
	}
	return nil
}

// runChild returns a pause that the child was stopped for, or why it ended unasked.
func (s *Supervisor) runChild(ctx context.Context) (during func(), err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "keeper")
	defer theirs.Close()
	conn, err := connOf(pair[0])
	if err != nil {
		return nil, err
	}
	defer s.serve(conn)()
	cmd := &exec.Cmd{
		// This binary, even if an upgrade has put another at its path.
		Path: "/proc/self/exe", Args: append([]string{os.Args[0], ChildCommand}, s.opts.Args...),
		Env:    append(os.Environ(), "GOMAXPROCS=1"), // leaves the other cores to the traffic
		Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	input, errIn := cmd.StdinPipe()
	output, errOut := cmd.StdoutPipe()
	if err = errors.Join(errIn, errOut); err == nil {
		err = s.opts.Spawn(cmd)
	}
	if err != nil {
		return nil, err
	}
	kill := func() { _ = cmd.Process.Kill() } // fails only if it has ended
	ended, orders := make(chan error, 1), make(chan struct{}, 1)
	defer close(orders)
	go func() { // a frozen child blocks only this
		for encoder := json.NewEncoder(input); ; {
			if now := s.current(); now.Settings.wanted() && encoder.Encode(now) != nil {
				return
			}
			if _, open := <-orders; !open {
				return
			}
		}
	}()
	go func() {
		s.hear(output, kill)
		ended <- cmp.Or(cmd.Wait(), errors.New("it was told to stop"))
	}()

	grace := briefGrace
	for stopping := false; !stopping; {
		select {
		case err := <-ended:
			return nil, err
		case <-s.wake:
			if stopping = !s.current().Settings.wanted(); stopping {
				grace = longGrace // the call that removes the dashboard may have come through it
			}
			wakeup.Raise(orders)
		case during = <-s.pauses:
			stopping = true
		case <-ctx.Done():
			stopping = true
		}
	}
	input.Close()
	if grace == longGrace {
		s.note(s.current().Serial)
		defer context.AfterFunc(ctx, kill)()
	}
	defer time.AfterFunc(grace, kill).Stop()
	s.opts.Log.Debug("the web process has stopped", "how", <-ended)
	return during, nil
}

// hear takes in the child's news, and kills one that has none.
func (s *Supervisor) hear(output io.Reader, kill func()) {
	defer kill()
	silence := time.AfterFunc(killAfter, kill)
	defer silence.Stop()
	for decoder := json.NewDecoder(output); ; silence.Reset(killAfter) {
		var n news
		if decoder.Decode(&n) != nil {
			return
		}
		if n.Event != nil {
			s.opts.Event(n.Event.Kind, n.Event.Subject, n.Event.Message)
		} else {
			s.note(n.Serial, n.Warnings...)
		}
	}
}

// serve answers the child's calls until stop is called.
func (s *Supervisor) serve(conn net.Conn) (stop func()) {
	mux := s.opts.Routes()
	getCondition.Serve(mux, s.opts.Condition)
	postLogout.Serve(mux, s.opts.Logout)
	postNextEvent.Serve(mux, s.nextEvent)
	server := &http.Server{Handler: mux, Protocols: overHTTP2(), ErrorLog: slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelDebug)}
	queue := inbox.New()
	go func() { _ = server.Serve(queue) }() // it ends only by Close
	queue.Put(conn)
	return func() {
		server.Close()
		conn.Close()
	}
}

// nextEvent waits for the event after the one that the webhook is done with. The
// place is kept here, so that a new child goes on where the last one was.
func (s *Supervisor) nextEvent(ctx context.Context, done uint64) (webhook.Numbered, error) {
	s.mu.Lock()
	s.posted = max(s.posted, done)
	done = s.posted
	s.mu.Unlock()
	for {
		events, total, grown := s.opts.Events(done)
		if len(events) > 0 {
			number := total - uint64(len(events)) + 1
			return webhook.Numbered{Event: events[0], Number: number, Lost: number - done - 1}, nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return webhook.Numbered{}, ctx.Err()
		}
	}
}

// connOf takes over a descriptor.
func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}
