package workers

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// TryListeners reports the listeners that a config would add and that cannot be opened.
// It leaves none open.
func (s *Supervisor) TryListeners(cfg *config.Config) error {
	s.work.Lock() // so that the trial is in the way of no real socket
	defer s.work.Unlock()
	s.mu.Lock()
	open, wanted := slices.Clone(s.sockets), s.listens
	s.mu.Unlock()
	listens, _ := spread(cfg, open)
	var failures []error
	for _, l := range listens {
		isWanted := slices.ContainsFunc(wanted, func(w config.Listen) bool { return w.Endpoint == l.Endpoint })
		portIsOurs := slices.ContainsFunc(open, func(o Socket) bool {
			return o.Listen.Protocol == l.Protocol && o.Listen.Addr.Port() == l.Addr.Port()
		})
		if isWanted || portIsOurs {
			continue
		}
		socket, err := openSocket(l)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		unix.Close(socket.FD)
	}
	return errors.Join(failures...)
}
