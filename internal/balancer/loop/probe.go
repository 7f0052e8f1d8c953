package loop

import (
	"time"

	"golang.org/x/sys/unix"
)

// ProbeIdle is how long a connection must have been silent for Probe to send anything.
const ProbeIdle = time.Second

// Peer is what the kernel knows of the host at the other end of a connection.
type Peer struct {
	Silence time.Duration // since its last segment
	// Full means that it takes no more data, and answers the kernel's window probes.
	// Those come ever more rarely, so its Silence says nothing.
	Full bool
}

// Peer asks the kernel. It returns the zero value if that fails.
func (s *Socket) Peer() Peer {
	info, err := unix.GetsockoptTCPInfo(int(s.fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return Peer{}
	}
	return Peer{
		Silence: time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond,
		Full:    info.Notsent_bytes > 0 && info.Unacked == 0 && info.Probes <= 1, // one may be on its way
	}
}

// Probe has the kernel send a keepalive now, which the peer's kernel answers even
// while its process stands still. It never sends the last one that the connection
// is allowed. TuneForLongLife restores the usual pace.
func (s *Socket) Probe() {
	info, err := unix.GetsockoptTCPInfo(int(s.fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Probes >= keepaliveProbes-1 {
		return
	}
	s.TuneForLongLife()
	// Linux sets the keepalive timer anew, counting from the last segment.
	_ = unix.SetsockoptInt(int(s.fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(ProbeIdle.Seconds())) // valid on TCP
}
