package loop

import (
	"sync"

	"golang.org/x/sys/unix"
)

// BufferSize is the most that one Receive returns.
const BufferSize = 32 << 10

type buffer [BufferSize]byte

// backlog is what a socket has been given and the kernel has not yet taken:
// either bytes or a pipe.
type backlog struct {
	bytes []byte
	store []byte // what bytes is a part of, for reuse
	pipe  *pipe
}

// bufferStock reuses backlogs, and lets the garbage collector have idle ones.
type bufferStock struct{ pool sync.Pool }

func (b *bufferStock) take() *backlog {
	if reused, ok := b.pool.Get().(*backlog); ok {
		return reused
	}
	return &backlog{}
}

// Send writes p, and keeps a copy of what the kernel does not take. To bound that
// copy, wait for Flush to return true before more data is fetched.
func (s *Socket) Send(p []byte) {
	if t := s.tls(); t != nil {
		t.send(s, p)
	} else {
		s.sendRaw(p)
	}
}

func (s *Socket) sendRaw(p []byte) {
	if b := s.backlog; b != nil {
		b.store = append(append(b.store[:0], b.bytes...), p...)
		b.bytes = b.store
	} else if rest := s.write(p); len(rest) > 0 && !s.failed {
		b := s.loop.buffers.take()
		b.store = append(b.store[:0], rest...)
		b.bytes = b.store
		s.backlog = b
	}
}

// Flush writes what Send or SpliceTo has left over, and reports whether the
// socket can be given more. If not, an event follows, or it has Failed.
func (s *Socket) Flush() bool {
	if b := s.backlog; b != nil {
		if b.pipe != nil {
			s.writePipe(b.pipe)
		} else {
			b.bytes = s.write(b.bytes)
		}
		if len(b.bytes) > 0 || (b.pipe != nil && b.pipe.filled > 0) {
			return false
		}
		s.dropBacklog()
		if s.shutting {
			s.CloseWrite()
		}
	}
	return !s.failed
}

// SpliceTo moves data to another socket without copying it, under the same rule
// as Send, and only after Flush has returned true. If it reports false, the caller
// must go on with Receive: no pipe may be free, TLS may be in the way, and splice
// cannot tell the end of the data from an urgent mark.
func (s *Socket) SpliceTo(to *Socket) bool {
	if s.tls() != nil || to.tls() != nil || s.extra.buffered() {
		return false
	}
	l := s.loop
	p := l.takePipe()
	if p == nil {
		return false
	}
	n, errno := splice(s.fd, p.in, pipeSize)
	if errno != 0 || n == 0 {
		if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR && !lacksMemory(errno) {
			s.fail()
		}
		l.returnPipe(p)
		return false
	}
	p.filled = n
	s.arrived += uint64(n)
	to.writePipe(p)
	if p.filled == 0 {
		l.returnPipe(p)
	} else {
		to.backlog = l.buffers.take()
		to.backlog.pipe = p
	}
	return true
}

func (s *Socket) write(p []byte) (rest []byte) {
	for len(p) > 0 && s.writable && !s.failed {
		p = p[s.wrote(send(s.fd, p, s.closing)):]
	}
	return p
}

func (s *Socket) writePipe(p *pipe) {
	for p.filled > 0 && s.writable && !s.failed {
		p.filled -= s.wrote(splice(p.out, s.fd, p.filled))
	}
}

// wrote records the outcome of a write, and returns how many bytes it took.
func (s *Socket) wrote(n int, errno unix.Errno) int {
	switch {
	case errno == 0:
		return n
	case errno == unix.EAGAIN:
		s.writable = false
	case errno == unix.EINTR:
	case lacksMemory(errno):
		s.writable = false
		s.retryLater()
	default:
		s.fail()
	}
	return 0
}

func (s *Socket) dropBacklog() {
	b := s.backlog
	if b == nil {
		return
	}
	if b.pipe != nil {
		s.loop.returnPipe(b.pipe)
	}
	s.backlog, b.pipe, b.bytes = nil, nil, nil
	s.loop.buffers.pool.Put(b)
}
