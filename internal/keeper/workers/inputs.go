package workers

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"

	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// Set gives an input to the workers, present and future. It does not wait for them.
// Until the first call, a worker that was inherited keeps what it knows.
func Set[T any](s *Supervisor, input protocol.Input[T], value T) {
	encoded, _ := json.Marshal(value) // inputs are plain data
	s.mu.Lock()
	defer s.mu.Unlock()
	if !bytes.Equal(encoded, s.setup.Inputs[input.Name]) {
		s.setup.Inputs = maps.Clone(s.setup.Inputs) // the old map may be on its way to a worker
		s.setup.Inputs[input.Name] = encoded
		wakeup.Raise(s.wake)
	}
}

// Flush returns once the workers have their inputs. If the current one cannot be told
// now, the error says so and Run keeps trying.
func (s *Supervisor) Flush(ctx context.Context) error {
	s.work.Lock()
	defer s.work.Unlock()
	if s.cfg == nil {
		return nil // the first Configure brings them
	}
	return s.tellInputs(ctx)
}

// tellInputs passes on what has changed, also to retired workers, which still balance
// the requests on their connections. The caller holds s.work.
func (s *Supervisor) tellInputs(ctx context.Context) error {
	s.mu.Lock()
	current, inputs := s.current, s.setup.Inputs
	s.mu.Unlock()
	for _, p := range s.workers() {
		for name, value := range inputs {
			if bytes.Equal(value, p.told[name]) {
				continue
			}
			_, err := call(ctx, p, protocol.Change(name), value)
			if err != nil && p == current { // a retired one may have ended, or be too old for it
				p.told = nil
				return err
			}
		}
		p.told = inputs
	}
	return nil
}
