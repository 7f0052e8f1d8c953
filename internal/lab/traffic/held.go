package traffic

import (
	"fmt"
	"sync"
	"time"
)

// Held is a set of streams that are kept busy, to see whether any breaks.
type Held struct {
	stop    func()
	running sync.WaitGroup

	mu     sync.Mutex
	broken []error
}

// Hold opens n streams and pings each at the given pace until Release.
func (c Client) Hold(n int, every time.Duration) (*Held, error) {
	stopped := make(chan struct{})
	h := &Held{stop: sync.OnceFunc(func() { close(stopped) })}
	for i := range n {
		s, err := c.Stream()
		if err != nil {
			h.Release()
			return nil, fmt.Errorf("open stream %d of %d: %w", i+1, n, err)
		}
		h.running.Go(func() {
			defer s.Close()
			if err := keepBusy(s, every, stopped); err != nil {
				h.mu.Lock()
				defer h.mu.Unlock()
				h.broken = append(h.broken, fmt.Errorf("stream from %s by way of %s: %w", c.From, s.Peer, err))
			}
		})
	}
	return h, nil
}

func keepBusy(s *Stream, every time.Duration, stopped <-chan struct{}) error {
	for {
		select {
		case <-time.After(every):
			if err := s.Ping(); err != nil {
				return err
			}
		case <-stopped:
			return s.Ping()
		}
	}
}

// Release pings every stream once more and closes it. It returns an error for
// each stream that broke at any time.
func (h *Held) Release() []error {
	h.stop()
	h.running.Wait()
	return h.broken
}
