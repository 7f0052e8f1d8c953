package shortage

import (
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Use is what a descriptor is for. Each use leaves some to those that matter more, and
// all leave some to the self-check, reloads and the process's own work. That needs no
// count: the kernel gives out the lowest free number, so a high one shows that all
// below it are taken.
type Use uint8

// The uses.
const (
	Upkeep Use = iota // health checks, name lookups and the operator's commands
	Client            // whatever others can cause
)

// maxReserve is the most descriptors that are kept from clients.
const maxReserve = 256

// Ceiling is the first descriptor that this use may not keep.
func (u Use) Ceiling() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || limit.Cur >= math.MaxInt32 {
		return math.MaxInt32
	}
	reserve := min(limit.Cur/4, maxReserve)
	if u == Upkeep {
		reserve /= 4
	}
	return int(limit.Cur - reserve)
}

// Affords reports whether a connection that was just accepted may be kept.
func (u Use) Affords(conn net.Conn) (ok bool) {
	socket, isSocket := conn.(syscall.Conn)
	if !isSocket {
		return true
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { ok = int(fd) < u.Ceiling() }) == nil && ok
}

// Guard returns a listener that closes the connections which this use cannot afford.
func (u Use) Guard(l net.Listener) net.Listener { return guarded{l, u} }

type guarded struct {
	net.Listener
	use Use
}

func (g guarded) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil || g.use.Affords(conn) {
			return conn, err
		}
		conn.Close()
	}
}
