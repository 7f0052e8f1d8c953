package loop

import "slices"

// extra is what only some sockets need.
type extra struct {
	tls      *secure
	returned []byte // by Unreceive
}

func (s *Socket) extend() *extra {
	if s.extra == nil {
		s.extra = &extra{}
	}
	return s.extra
}

// Unreceive gives back data, which the next Receive or handshake gets first.
func (s *Socket) Unreceive(p []byte) {
	if len(p) > 0 {
		e := s.extend()
		e.returned = slices.Insert(e.returned, 0, p...)
	}
}

// buffered reports whether data may wait outside the kernel.
func (e *extra) buffered() bool {
	return e != nil && (len(e.returned) > 0 || e.tls != nil && e.tls.more)
}

func (e *extra) take(p []byte) int {
	n := copy(p, e.returned)
	if e.returned = e.returned[n:]; len(e.returned) == 0 {
		e.returned = nil
	}
	return n
}
