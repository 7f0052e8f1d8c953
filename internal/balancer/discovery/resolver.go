package discovery

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"drover/internal/shortage"
)

// Resolver looks names up. Each answer comes with its TTL, or 0 if it has none.
type Resolver struct {
	// Addrs has the arguments of net.Resolver.LookupNetIP.
	Addrs   func(ctx context.Context, network, host string) ([]netip.Addr, time.Duration, error)
	Records func(ctx context.Context, name string) ([]*net.SRV, time.Duration, error)
}

// SystemResolver follows /etc/hosts and /etc/resolv.conf.
func SystemResolver() Resolver { return resolverOver(shortage.Dialer{}.Dial) }

func resolverOver(dial shortage.DialFunc) Resolver {
	return Resolver{
		Addrs: func(ctx context.Context, network, host string) ([]netip.Addr, time.Duration, error) {
			var t tap
			addrs, err := t.resolver(dial).LookupNetIP(ctx, network, host)
			return addrs, t.lastTTL(), t.Explain(err)
		},
		Records: func(ctx context.Context, name string) ([]*net.SRV, time.Duration, error) {
			var t tap
			_, records, err := t.resolver(dial).LookupSRV(ctx, "", "", name)
			if len(records) > 0 {
				err = nil // it only says that malformed records were left out
			}
			return records, t.lastTTL(), t.Explain(err)
		},
	}
}

// tap reads along with Go's resolver, which knows the hosts file, the search list
// and the order of servers, but does not tell TTLs.
type tap struct {
	shortage.Witness
	mu  sync.Mutex
	ttl time.Duration
}

// resolver has StrictErrors, so that an outage on one entry of the search list
// cannot pass for "no such host" from the next.
func (t *tap) resolver(dial shortage.DialFunc) *net.Resolver {
	dial = t.Watch(dial)
	return &net.Resolver{PreferGo: true, StrictErrors: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if udp, ok := conn.(*net.UDPConn); ok {
			return tappedPackets{udp, t}, nil
		}
		return &tappedStream{Conn: conn, tap: t}, nil
	}}
}

func (t *tap) lastTTL() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ttl
}

// hear notes the shortest TTL of an answer, its CNAMEs included. That a name has
// no record of a type lasts as its SOA says (RFC 2308), but that it does not
// exist is given no TTL: a server that is being installed should be found soon.
func (t *tap) hear(packet []byte) {
	var answer dns.Msg
	if answer.Unpack(packet) != nil || answer.Rcode != dns.RcodeSuccess {
		return
	}
	var ttls []time.Duration
	for _, record := range answer.Answer {
		ttls = append(ttls, time.Duration(record.Header().Ttl)*time.Second)
	}
	for _, record := range answer.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			ttls = append(ttls, min(time.Duration(min(soa.Hdr.Ttl, soa.Minttl))*time.Second, maxNegativeTTL))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ttl = 0
	if len(ttls) > 0 {
		t.ttl = max(slices.Min(ttls), minTTL)
	}
}

// tappedPackets stays a net.PacketConn, by which the resolver knows UDP.
type tappedPackets struct {
	*net.UDPConn
	tap *tap
}

func (c tappedPackets) Read(p []byte) (int, error) {
	n, err := c.UDPConn.Read(p)
	c.tap.hear(p[:n])
	return n, err
}

// tappedStream carries one answer, behind its length.
type tappedStream struct {
	net.Conn
	tap  *tap
	seen []byte
}

func (c *tappedStream) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.seen = append(c.seen, p[:n]...); len(c.seen) > 2 && len(c.seen)-2 >= int(binary.BigEndian.Uint16(c.seen)) {
		c.tap.hear(c.seen[2:])
	}
	return n, err
}
