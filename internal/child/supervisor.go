package child

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"runtime"
	"sync"
	"time"

	"drover/internal/wakeup"
)

const (
	// A child that keeps ending waits twice as long each time, up to a limit.
	firstPause   = 200 * time.Millisecond
	longestPause = 32 * firstPause
	// steadyAfter is the life after which a child's end starts a new row.
	steadyAfter = time.Minute
)

// Options describe a child whose news are of one type.
type Options[News any] struct {
	Args []string // the hidden command, and its flags
	Env  []string // beside what it gets of the keeper's
	// Confine, if set, says how each new child is confined.
	Confine func() Confinement
	// Silence is how long the child may send no news before it counts as frozen.
	Silence time.Duration
	// Grace is how long it has to stop before it is killed. Linger takes its place
	// when the child is merely no longer wanted, and nothing else waits for its end.
	Grace, Linger time.Duration

	// Talk gives one child its orders, and makes or answers its calls, until ctx ends.
	Talk func(ctx context.Context, orders *json.Encoder, calls *net.UnixConn)
	// Hear takes its news, one at a time.
	Hear func(context.Context, News)
	// Ended follows each child's end, once Talk and Hear have returned.
	Ended func(End)
	// Stderr gets the child's standard error, and must not block: a child that crashes
	// ends only once it has written its stack.
	Stderr io.Writer
	// ReadLog, if set, reads that in its place, and returns why the child died if that is in there.
	ReadLog func(io.Reader) (lastWords string)
}

// End is how a child ended.
type End struct {
	Asked  bool   // it was told to stop
	Reason string // if it was not
	// Crashes counts the children in a row that soon ended by their own fault. A kill
	// from outside is none.
	Crashes int
}

// Supervisor keeps one child running for as long as it is wanted.
type Supervisor[News any] struct {
	opts    Options[News]
	changed chan struct{}
	pauses  chan func()

	mu     sync.Mutex
	wanted bool
}

// NewSupervisor returns a supervisor whose child is not wanted yet.
func NewSupervisor[News any](opts Options[News]) *Supervisor[News] {
	return &Supervisor[News]{opts: opts, changed: make(chan struct{}, 1), pauses: make(chan func())}
}

// Want says whether the child is to run. It does not wait.
func (s *Supervisor[News]) Want(wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if wanted != s.wanted {
		s.wanted = wanted
		wakeup.Raise(s.changed)
	}
}

func (s *Supervisor[News]) isWanted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wanted
}

// Without stops the child, calls during, and lets a new one start.
func (s *Supervisor[News]) Without(ctx context.Context, during func() error) error {
	done := make(chan error)
	select {
	case s.pauses <- func() { done <- during() }:
		return <-done
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Run supervises until ctx ends, and returns when the child has.
func (s *Supervisor[News]) Run(ctx context.Context) {
	runtime.LockOSThread() // see Command
	defer runtime.UnlockOSThread()
	var row row
	for ctx.Err() == nil {
		var restart <-chan time.Time
		if s.isWanted() {
			began := time.Now()
			how, during := s.runChild(ctx)
			s.opts.Ended(row.add(how, time.Since(began)))
			if during != nil {
				during()
			}
			if how.asked {
				continue
			}
			restart = time.After(row.pause)
		}
		select {
		case <-ctx.Done():
		case <-s.changed:
		case <-restart:
		case during := <-s.pauses:
			during()
		}
	}
}

// row is the children that have ended soon after each other.
type row struct {
	pause   time.Duration
	crashes int
}

func (r *row) add(how ending, lived time.Duration) End {
	if how.asked {
		return End{Asked: true, Crashes: r.crashes}
	}
	if lived > steadyAfter {
		*r = row{}
	}
	r.pause = min(max(2*r.pause, firstPause), longestPause)
	if how.crashed {
		r.crashes++
	} else {
		r.crashes = 0
	}
	return End{Reason: how.reason, Crashes: r.crashes}
}

// runChild runs one child to its end. It returns the pause that it was stopped for, if any.
func (s *Supervisor[News]) runChild(ctx context.Context) (how ending, during func()) {
	p, err := start(ctx, s.opts)
	if err != nil {
		return ending{reason: err.Error()}, nil
	}
	defer p.close()
	var lingered <-chan time.Time
	changed := s.changed
	for stopping := false; !stopping; {
		select {
		case how = <-p.ended:
			how.asked = lingered != nil
			return how, nil
		case <-p.silent:
			p.kill(ctx, s.opts.Grace)
			return ending{reason: "it did not answer for " + s.opts.Silence.String()}, nil
		case <-changed:
			if !s.isWanted() {
				p.askToStop()
				changed, lingered = nil, time.After(s.opts.Linger)
			}
		case <-lingered:
			stopping = true
		case during = <-s.pauses:
			stopping = true
		case <-ctx.Done():
			stopping = true
		}
	}
	p.askToStop()
	select {
	case <-p.ended:
	case <-time.After(s.opts.Grace):
		p.kill(ctx, s.opts.Grace)
	}
	return ending{asked: true}, during
}
