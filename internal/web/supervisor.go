package web

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/child"
	"drover/internal/inbox"
	"drover/internal/notice"
	"drover/internal/wakeup"
	"drover/internal/web/access"
	"drover/internal/web/metrics"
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
	Log      *slog.Logger
	Stderr   io.Writer // for the child
	Args     []string  // flags for the child
	Event    notice.Recorder
	Settings func() Settings
	Confine  func() child.Confinement

	// These answer the child's calls.
	Routes    func() *http.ServeMux // the control API
	Condition func(context.Context, api.None) (api.Condition, error)
	Logout    func(context.Context, access.Session) (api.None, error)
	// Events returns those after the first n, the number of the last, and a
	// channel that the next one closes.
	Events func(n uint64) ([]notice.Event, uint64, <-chan struct{})
}

// Supervisor keeps a web process running for as long as the config wants one.
type Supervisor struct {
	opts  Options
	wake  chan struct{}
	child *child.Supervisor[news]

	mu       sync.Mutex
	order    order
	inEffect uint64        // the serial of an order
	progress chan struct{} // closed when that changes
	warnings notice.Warnings
	posted   uint64 // how many events the webhook is done with
}

// NewSupervisor returns a supervisor. Nothing runs yet.
func NewSupervisor(opts Options) *Supervisor {
	s := &Supervisor{opts: opts, wake: make(chan struct{}, 1), progress: make(chan struct{})}
	s.child = child.NewSupervisor(child.Options[news]{
		Args:    append([]string{ChildCommand}, opts.Args...),
		Env:     append(child.ProxyVariables(), "GOMAXPROCS=1"), // that leaves the other cores to the traffic
		Confine: opts.Confine, Stderr: opts.Stderr,
		// It lingers, since the call that removes the dashboard may have come through it.
		Silence: killAfter, Grace: briefGrace, Linger: longGrace,
		Talk: s.talk, Hear: s.hear, Ended: s.ended,
	})
	s.give(opts.Settings())
	return s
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
	s.give(next)
}

// give makes the next order. The caller holds mu.
func (s *Supervisor) give(settings Settings) {
	s.order = order{s.order.Serial + 1, settings}
	s.child.Want(settings.wanted())
	if !settings.wanted() {
		s.note(s.order.Serial)
	}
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
		wakeup.Next(ctx, progress)
	}
}

// Warnings lists what an operator should look at.
func (s *Supervisor) Warnings() notice.Warnings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.warnings
}

// Without stops the child, calls during, and starts a new one.
func (s *Supervisor) Without(ctx context.Context, during func() error) error {
	return s.child.Without(ctx, during)
}

// Run supervises until ctx ends. It never fails: the node serves without a child.
func (s *Supervisor) Run(ctx context.Context) error {
	s.child.Run(ctx)
	return nil
}

// note takes an order for dealt with. The caller holds mu.
func (s *Supervisor) note(serial uint64, warnings ...notice.Warning) {
	s.inEffect, s.warnings = serial, warnings
	close(s.progress)
	s.progress = make(chan struct{})
}

func (s *Supervisor) talk(ctx context.Context, orders *json.Encoder, calls *net.UnixConn) {
	defer s.serve(calls)()
	for ctx.Err() == nil {
		s.mu.Lock()
		now := s.order
		s.mu.Unlock()
		if now.Settings.wanted() {
			_ = orders.Encode(now) // a child that is stopping takes none, but may still call
		}
		wakeup.Next(ctx, s.wake)
	}
}

func (s *Supervisor) hear(_ context.Context, n news) {
	if n.Event != nil {
		s.opts.Event(n.Event.Kind, n.Event.Subject, n.Event.Message)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.order.Settings.wanted() {
		s.note(n.Serial, n.Warnings...)
	}
}

func (s *Supervisor) ended(end child.End) {
	if end.Asked {
		return
	}
	message := "the web process ended, and starts again: " + end.Reason
	s.opts.Event(notice.WebRestarted, "", message)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.order.Settings.wanted() {
		s.note(s.order.Serial, notice.WebDown.Warn("%s", message))
	}
}

func (s *Supervisor) settings() Settings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.order.Settings
}

// serve answers the child's calls until stop is called.
func (s *Supervisor) serve(calls *net.UnixConn) (stop func()) {
	near, far, err := child.Pair()
	_ = child.Give(calls, far, err) // a child that gets none ends, and says why
	if err != nil {
		return func() {}
	}
	far.Close()
	go giveListeners(calls, s.settings)

	mux := s.opts.Routes()
	getCondition.Serve(mux, s.opts.Condition)
	getProcesses.Serve(mux, func(context.Context, api.None) ([]metrics.Process, error) { return metrics.Family(), nil })
	postLogout.Serve(mux, s.opts.Logout)
	postNextEvent.Serve(mux, s.nextEvent)
	server := &http.Server{
		Handler: granted(s.settings, mux), Protocols: overHTTP2(),
		ErrorLog: slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelDebug),
	}
	queue := inbox.New()
	go func() { _ = server.Serve(queue) }() // it ends only by Close
	queue.Put(near)
	return func() {
		server.Close()
		near.Close()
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
		if !wakeup.Next(ctx, grown) {
			return webhook.Numbered{}, ctx.Err()
		}
	}
}
