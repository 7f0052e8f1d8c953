package balancer

import (
	"sync"
	"time"

	"drover/internal/notice"
)

const (
	// shortageMemory is how long after the last refusal a shortage is over.
	shortageMemory  = 10 * time.Second
	shortageMessage = "new connections are refused for lack of file descriptors; " +
		"each needs two, so raise the limit (LimitNOFILE, ulimit -n)"
)

// shortage is whether clients have lately been refused for lack of descriptors.
type shortage struct {
	mu   sync.Mutex
	last time.Time
}

// note records a refusal, and reports whether it begins a shortage.
func (s *shortage) note() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	begins := time.Since(s.last) >= shortageMemory
	s.last = time.Now()
	return begins
}

func (s *shortage) ongoing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.last) < shortageMemory
}

// noteShortage runs on a loop, which must not wait for the Set's owner.
func (s *Set) noteShortage() {
	if s.shortage.note() {
		go func() {
			s.options.Event(notice.OutOfDescriptors.Kind(), "", shortageMessage)
			s.options.Changed()
		}()
	}
}
