package tcp

// account tells the backend how a session went, before its sockets are closed.
func (s *session) account() {
	if s.backend == nil {
		return
	}
	answered := s.server.Arrived()
	s.backend.Carried(s.client.Arrived(), answered)
	if answered > 0 {
		s.backend.Worked()
	} else if s.server.Failed() && !s.client.Failed() {
		s.backend.BrokeOff()
	}
}
