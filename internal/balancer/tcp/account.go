package tcp

import (
	"log/slog"
	"net/netip"
	"time"
)

// visit is what the access log needs of a session.
type visit struct {
	log    *slog.Logger
	client netip.AddrPort
	began  time.Duration
}

// logVisit leaves out a client that has sent nothing to a backend that has said
// nothing, which is how ports are checked.
func (s *session) logVisit() {
	log := s.visit.log.With("client", s.visit.client.String(), "ms", (s.ticket.Loop().Now() - s.visit.began).Milliseconds())
	if s.backend == nil {
		log.Info("connection", "error", "no backend took it")
	} else if in, out := s.client.Arrived(), s.server.Arrived(); in+out > 0 {
		log.Info("connection", "backend", s.backend.Addr().String(), "bytes_in", in, "bytes_out", out)
	}
}

// account tells the backend how a session went, before its sockets are closed.
func (s *session) account() {
	if s.visit != nil {
		s.logVisit()
	}
	if s.backend == nil {
		return
	}
	answered := s.server.Arrived()
	s.backend.Carried(s.client.Arrived(), answered)
	if answered > 0 || s.tunnel {
		s.backend.Worked()
	} else if s.server.Failed() && !s.client.Failed() {
		s.backend.BrokeOff()
	}
}
