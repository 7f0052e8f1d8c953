package workers

import (
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// openSockets opens what the config wants and sets aside what it does not.
func (s *Supervisor) openSockets() {
	s.mu.Lock()
	cfg, old, failed := s.cfg, slices.Clone(s.sockets), s.unbound
	s.mu.Unlock()
	var sockets []Socket
	unbound := map[config.Listen]error{}
	listens, follows := spread(cfg, old)
	if s.setup.WindDown {
		listens = slices.DeleteFunc(slices.Clone(listens), func(l config.Listen) bool { return closesEarly(cfg, l) })
	}
	for _, l := range listens {
		if i := slices.IndexFunc(old, func(o Socket) bool { return o.Listen.Endpoint == l.Endpoint && (o.Private.IsValid() || !l.Shared) }); i >= 0 {
			old[i].Listen = l
			sockets = append(sockets, old[i])
			old = slices.Delete(old, i, i+1)
			continue
		}
		// The port may be taken by a socket that this config drops. The next try
		// comes when that one is closed.
		ours := slices.ContainsFunc(slices.Concat(old, s.spare), func(o Socket) bool {
			return o.Listen.Addr.Port() == l.Addr.Port() && !slices.ContainsFunc(listens, func(w config.Listen) bool { return w.Endpoint == o.Listen.Endpoint })
		})
		if socket, err := openBeside(l, old); err == nil {
			socket.Occupied = socket.Occupied && !ours
			sockets, s.synced = append(sockets, socket), false
		} else if !ours {
			unbound[l] = err
			if failed[l] == nil {
				s.opts.Log.Error("a listener is missing", "error", err)
			}
		}
	}
	for _, socket := range sockets {
		if !s.synced && socket.Listen.Protocol == config.UDP {
			tuneUDP(socket.FD, cfg.DNS.Serves(socket.Listen.Endpoint))
		}
	}
	s.spare, s.synced = append(s.spare, old...), s.synced && len(old) == 0
	lookupFailure := s.lookup.add(sockets)
	s.mu.Lock()
	s.lookupFailure = lookupFailure
	changed := !s.synced || len(unbound)+len(failed) > 0 || !slices.Equal(listens, s.listens)
	s.sockets, s.unbound = sockets, unbound
	s.listens, s.follows = listens, follows
	s.mu.Unlock()
	if changed {
		s.opts.Changed()
	}
}

func (s *Supervisor) closeSpare() (closed bool) {
	for _, socket := range s.spare {
		unix.Close(socket.FD)
	}
	closed, s.spare = len(s.spare) > 0, nil
	return closed
}
