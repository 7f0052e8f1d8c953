package accept

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/loop"
	"drover/internal/shortage"
	"drover/internal/socket"
)

const (
	// batch is how many connections a loop takes before it serves the others.
	batch = 32
	// pause is how long a loop leaves a listener alone when it cannot accept.
	pause = 50 * time.Millisecond
)

// Listener accepts from a socket that other processes may hold and accept from
// too. It works on a duplicate, and never shuts the socket down.
type Listener struct {
	fd      int
	inode   uint64
	service atomic.Pointer[Service]
	gates   []*gate
}

// gate is a listener on one loop.
type gate struct {
	listener *Listener
	shard    *shard
	slot     loop.Slot
	watching bool
	timer    loop.Timer
}

// Listen starts to accept from a listening TCP socket. The file stays the
// caller's.
func (s *Server) Listen(file *os.File, service Service) (*Listener, error) {
	l := &Listener{}
	l.SetService(service)
	err := socket.Use(file, func(fd int) (err error) {
		if l.inode, err = inodeOf(fd); err != nil {
			return err
		}
		if err := prepare(fd); err != nil {
			return err
		}
		l.fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("dup", err)
	})
	if err != nil {
		return nil, err
	}
	for _, shard := range s.shards {
		g := &gate{listener: l, shard: shard}
		l.gates = append(l.gates, g)
		shard.loop.Call(func() { err = g.watch() })
		if err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

func prepare(fd int) error {
	if listening, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); err != nil || listening == 0 {
		return errors.New("not a listening socket")
	}
	// Accepted connections inherit this.
	if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil {
		return errors.New("not a TCP socket")
	}
	return os.NewSyscallError("fcntl", unix.SetNonblock(fd, true))
}

// Has reports whether file is the socket that the listener accepts from.
func (l *Listener) Has(file *os.File) bool {
	var inode uint64
	err := socket.Use(file, func(fd int) (err error) {
		inode, err = inodeOf(fd)
		return err
	})
	return err == nil && inode == l.inode
}

// SetService changes who serves further connections.
func (l *Listener) SetService(service Service) { l.service.Store(&service) }

// Retire serves the connections that wait in the socket's queue, and closes the
// listener. The kernel woke only one acceptor for each of them, perhaps this one.
func (l *Listener) Retire() {
	l.unwatch()
	last := l.gates[0]
	last.shard.loop.Call(func() { last.accept(unix.SOMAXCONN) })
	unix.Close(l.fd)
}

// Close stops accepting.
func (l *Listener) Close() {
	l.unwatch()
	unix.Close(l.fd)
}

func (l *Listener) unwatch() {
	for _, g := range l.gates {
		g.shard.loop.Call(g.unwatch)
	}
}

func (g *gate) watch() (err error) {
	g.slot, err = g.shard.loop.Watch(g.listener.fd, unix.EPOLLIN|unix.EPOLLEXCLUSIVE, g)
	g.watching = err == nil
	return err
}

func (g *gate) unwatch() {
	g.shard.loop.Cancel(&g.timer)
	if g.watching {
		g.watching = false
		g.shard.loop.Unwatch(g.listener.fd, g.slot)
	}
}

// Ready accepts. The listener is level-triggered, so it must be put aside for a
// while when accepting fails, or the loop would spin.
func (g *gate) Ready(loop.Events) {
	if !g.accept(batch) {
		g.unwatch()
		g.shard.loop.Schedule(&g.timer, pause, g)
	}
}

// Expire ends a pause.
func (g *gate) Expire() {
	if g.watch() != nil {
		g.shard.loop.Schedule(&g.timer, pause, g)
	}
}

// accept takes up to limit connections, and reports false if it cannot accept.
func (g *gate) accept(limit int) bool {
	for range limit {
		switch fd, peer, errno := loop.Accept(g.listener.fd); errno {
		case 0:
			g.shard.server.admit(g.shard, fd, peer, *g.listener.service.Load())
		case unix.EAGAIN:
			return true
		case unix.EINTR, unix.ECONNABORTED: // only that connection is affected
		case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
			g.shard.loop.ReportShortage(shortage.Of(errno))
			return false
		default:
			return false
		}
	}
	return true
}

func inodeOf(fd int) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return stat.Ino, os.NewSyscallError("fstat", err)
}
