package address

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/netfilter"
	"drover/internal/socket"
)

// Connection is a client's TCP connection to a floating IP.
type Connection = netfilter.Flow

// admitFor outlasts the rounds in which one client is provoked.
const admitFor = 10 * time.Second

// Connections lists those that any process of this host serves on the IPs.
func Connections(ips []netip.Addr) (list []Connection, err error) {
	sockets, err := openSockets()
	for _, s := range servedOn(sockets, ips) {
		list = append(list, Connection{Server: s.local, Client: s.remote})
	}
	return list, err
}

// ProvokeResets makes clients find out that their connections to ip, which this host now
// has, were lost with another host. Only a reset with the right sequence number
// counts, and nobody but the client knows that. So it is sent a segment with a wrong
// one, which it must answer with an ACK (RFC 9293, 3.10.7.4), and this host's kernel
// answers that with the reset. A connection that is alive takes no harm.
func ProvokeResets(ip netip.Addr, connections []Connection) error {
	network := "ip4:tcp"
	if ip.Is6() {
		network = "ip6:tcp"
	}
	conn, err := net.ListenIP(network, &net.IPAddr{IP: ip.AsSlice()})
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = netfilter.Admit(connections, admitFor) // fails on a host that tracks no connections, and so needs none of this
	for _, c := range connections {
		// A client that is gone must not hold up the rest.
		_ = conn.SetWriteDeadline(time.Now().Add(time.Millisecond))
		_, _ = conn.WriteToIP(strayACK(c, rand.Uint32()), &net.IPAddr{IP: c.Client.Addr().AsSlice()})
	}
	return nil
}

func strayACK(c Connection, sequence uint32) []byte {
	const headerSize, ack, window = 20, 0x10, 1024
	segment := make([]byte, headerSize)
	binary.BigEndian.PutUint16(segment, c.Server.Port())
	binary.BigEndian.PutUint16(segment[2:], c.Client.Port())
	binary.BigEndian.PutUint32(segment[4:], sequence)
	segment[12], segment[13] = headerSize/4<<4, ack
	binary.BigEndian.PutUint16(segment[14:], window)

	// The pseudo-headers of IPv4 and IPv6 have the same sum.
	pseudo := slices.Concat(c.Server.Addr().AsSlice(), c.Client.Addr().AsSlice(), []byte{0, unix.IPPROTO_TCP, 0, headerSize})
	binary.BigEndian.PutUint16(segment[16:], socket.Checksum(append(pseudo, segment...)))
	return segment
}
