package address

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"drover/internal/socket"
	"drover/internal/wakeup"
)

// solicitation is a node's attempt, while it hears no peer, to find out whether it
// hears anyone. An ARP reply shows that the link works; the answer to a ping
// shows that the host's firewall lets packets in too.
type solicitation struct {
	began, next  time.Time
	pause        time.Duration
	ping4, ping6 net.PacketConn
	swept        time.Time
}

const (
	firstSolicitPause = 25 * time.Millisecond
	lastSolicitPause  = 2 * time.Second
	sweepAfter        = 150 * time.Millisecond
	sweepEvery        = time.Minute
)

// solicit does what is due. Echo replies arrive as the link's index on heard.
func (w *wire) solicit(now time.Time, h *netlink.Handle, isFloating func(netip.Addr) bool, heard chan<- int) {
	if w.began.IsZero() {
		w.began, w.next, w.pause = now, now, firstSolicitPause
		w.ping4 = listenForEchoes(w.link, "ip4:icmp", byte(ipv4.ICMPTypeEchoReply), heard)
		w.ping6 = listenForEchoes(w.link, "ip6:ipv6-icmp", byte(ipv6.ICMPTypeEchoReply), heard)
	}
	if now.Before(w.next) {
		return
	}
	w.next, w.pause = now.Add(w.pause), min(2*w.pause, lastSolicitPause)
	hosts := w.neighbours(h)
	if len(w.unheeded) > 0 { // in a crowd, a few at a time will do
		rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		hosts = hosts[:min(len(hosts), int(2*w.pause/firstSolicitPause))]
	}
	for _, n := range hosts {
		if own := w.link.source(n.ip); (own.IsValid() || n.ip.Is4()) && !isFloating(n.ip) {
			w.send(question(n.mac, w.link.mac, own, n.ip)) // a broadcast would wake every node
			w.ping(n.ip)
		}
	}
	if w.ndp != nil {
		w.ping(netip.IPv6LinkLocalAllNodes())
	}
	if now.Sub(w.began) >= sweepAfter && w.frame.Before(w.began) {
		w.sweep(now)
	}
}

// neighbours lists the hosts most likely to answer.
func (w *wire) neighbours(h *netlink.Handle) []neighbour {
	hosts := slices.Clone(w.witnesses)
	cached, _ := h.NeighList(w.link.index, netlink.FAMILY_ALL) // the witnesses alone may do
	for _, n := range cached {
		ip, _ := netip.AddrFromSlice(n.IP)
		listed := func(host neighbour) bool { return host.ip == ip.Unmap() }
		if len(hosts) < 2*maxWitnesses && len(n.HardwareAddr) == 6 && n.State&netlink.NUD_NOARP == 0 && !slices.ContainsFunc(hosts, listed) {
			hosts = append(hosts, neighbour{ip.Unmap(), [6]byte(n.HardwareAddr)})
		}
	}
	return hosts
}

// sweep asks for the addresses around the host's own, 256 at most. It is the
// last resort of a node that finds no other host.
func (w *wire) sweep(now time.Time) {
	subnets := slices.Concat(w.link.own, w.link.given)
	i := slices.IndexFunc(subnets, func(p netip.Prefix) bool { return p.Addr().Is4() })
	if i < 0 || now.Sub(w.swept) < sweepEvery {
		return
	}
	w.swept = now
	own := w.link.source(subnets[i].Addr())
	near := netip.PrefixFrom(subnets[i].Addr(), max(subnets[i].Bits(), 24)).Masked()
	for ip := near.Addr(); near.Contains(ip); ip = ip.Next() {
		if ip != own {
			w.send(question(broadcast, w.link.mac, own, ip))
		}
	}
}

func (w *wire) ping(ip netip.Addr) {
	conn, message := w.ping4, icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{Data: []byte("drover")}}
	if ip.Is6() {
		conn, message.Type = w.ping6, ipv6.ICMPTypeEchoRequest
	}
	if data, err := message.Marshal(nil); err == nil && conn != nil {
		_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
		_, _ = conn.WriteTo(data, &net.IPAddr{IP: ip.AsSlice()}) // no answer is an answer too
	}
}

// listenForEchoes returns nil on a host without that IP family.
func listenForEchoes(l *hostInterface, network string, echoReply byte, heard chan<- int) net.PacketConn {
	settings := net.ListenConfig{Control: socket.Control(func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0) // fails for IPv4
		return unix.BindToDevice(fd, l.name)
	})}
	conn, err := settings.ListenPacket(context.Background(), network, "")
	if err != nil {
		return nil
	}
	go func() {
		buf := make([]byte, 128)
		for {
			n, _, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if n > 0 && buf[0] == echoReply {
				wakeup.Offer(heard, l.index)
			}
		}
	}()
	return conn
}

// endSolicitation ends the solicitation.
func (w *wire) endSolicitation() {
	for _, conn := range []net.PacketConn{w.ping4, w.ping6} {
		if conn != nil {
			conn.Close()
		}
	}
	w.solicitation = solicitation{swept: w.swept}
}
