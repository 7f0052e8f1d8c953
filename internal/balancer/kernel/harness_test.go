package kernel

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/socket"
)

// What a program does with a packet.
const (
	passed     = 1<<32 - 1
	discarded  = 2
	redirected = 7
)

const (
	flagFIN = 0x01
	flagSYN = 0x02
)

// ends are the addresses of one IP version.
type ends struct{ client, front, backend netip.AddrPort }

var families = map[string]ends{
	"IPv4": {netip.MustParseAddrPort("203.0.113.5:40000"), netip.MustParseAddrPort("198.51.100.100:80"), netip.MustParseAddrPort("198.51.100.20:8080")},
	"IPv6": {netip.MustParseAddrPort("[2001:db8:1::5]:40000"), netip.MustParseAddrPort("[2001:db8::100]:80"), netip.MustParseAddrPort("[2001:db8::20]:8080")},
}

// A bench runs the programs on packets that a test makes, as if they had come in on
// a lab host's interface. Nothing is attached, and nothing is sent.
type bench struct {
	*Path
	ends
	t      *testing.T
	host   *labtest.Host
	loader *Loader
}

const benchLink = 2 // eth0

func eachFamily(t *testing.T, test func(*testing.T, *bench)) {
	for name, e := range families {
		t.Run(name, func(t *testing.T) { test(t, newBench(t, e)) })
	}
}

func newBench(t *testing.T, e ends) *bench {
	t.Helper()
	b := &bench{Path: New(Options{}), ends: e, t: t, host: labtest.New(t).AddHost("node")}
	locker, err := NewLocker()
	b.must(err)
	b.load(locker)
	b.Path.host = &host{floating: map[netip.Addr]config.Address{e.front.Addr(): {}}}
	b.leaseUntil(clock() + time.Hour)
	for _, protocol := range []config.Protocol{config.TCP, config.UDP} {
		b.offer(protocol, service{Idle: time.Minute}, slot{e.backend.Addr().As16(), portOf(e.backend.Port()), 1})
		b.must(b.program.backends.put(endpointOf(e.backend, protocol), 0))
	}
	return b
}

// load does it on the lab host, where the raw sockets then are.
func (b *bench) load(locker Locker) {
	b.t.Helper()
	b.loader = NewLoader(locker)
	b.t.Cleanup(b.loader.Close)
	var equipment Equipment
	b.host.Do(func() (err error) {
		equipment, err = b.loader.Load(OwnBuild())
		return err
	})
	if equipment.Refusal != "" {
		labtest.Unavailable(b.t, equipment.Refusal)
	}
	var err error
	b.program, err = newProgram(equipment)
	b.must(err)
	b.t.Cleanup(b.program.close)
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) leaseUntil(until time.Duration) {
	f := front{Until: until, Link: benchLink, FirstPort: firstPort, Ports: lastPort - firstPort + 1, MTU: 1500, Floating: true}
	b.must(b.program.fronts.put(b.front.Addr().As16(), f))
}

func (b *bench) offer(protocol config.Protocol, s service, slots ...slot) {
	s.Count = uint16(copy(s.Slots[:], slots))
	b.must(b.program.services.put(endpointOf(b.front, protocol), s))
}

// run gives a program an IP packet, and returns its verdict and the packet.
func (b *bench) run(name string, packet []byte) (verdict uint32, after []byte) {
	b.t.Helper()
	header := make([]byte, 14)
	binary.BigEndian.PutUint16(header[12:], unix.ETH_P_IP)
	if b.front.Addr().Is6() {
		binary.BigEndian.PutUint16(header[12:], unix.ETH_P_IPV6)
	}
	copy(header, b.host.MAC())
	var context [11]uint32 // of struct __sk_buff, up to ifindex
	context[10] = benchLink
	options := ebpf.RunOptions{Data: append(header, packet...), DataOut: make([]byte, len(header)+len(packet)+256), Context: context}
	b.host.Do(func() (err error) { verdict, err = b.loader.loaded.Programs[name].Run(&options); return err })
	return verdict, options.DataOut[len(header):]
}

func (b *bench) expect(want uint32, packet []byte) []byte {
	b.t.Helper()
	verdict, after := b.run("forward", packet)
	if verdict != want {
		b.t.Fatalf("the verdict is %d, not %d", verdict, want)
	}
	return after
}

// becomes checks that a packet is forwarded as another, with one hop less.
func (b *bench) becomes(packet, want []byte) {
	b.t.Helper()
	if want = slices.Clone(want); want[0]>>4 == 6 {
		want[7]--
	} else {
		want[8], want[10], want[11] = want[8]-1, 0, 0
		binary.BigEndian.PutUint16(want[10:], socket.Checksum(want[:20]))
	}
	if got := b.expect(redirected, packet); !slices.Equal(got, want) {
		b.t.Fatalf("forwarded\n%x, not\n%x", got, want)
	}
}

func (b *bench) tupleOf(client netip.AddrPort, protocol uint8) tuple {
	return tuple{
		Peer: client.Addr().As16(), Front: b.front.Addr().As16(),
		PeerPort: portOf(client.Port()), FrontPort: portOf(b.front.Port()), Protocol: protocol,
	}
}

func (b *bench) flowOf(client netip.AddrPort, protocol uint8) (f flow, found bool) {
	key := b.tupleOf(client, protocol)
	return f, b.program.flows.Lookup(&key, &f) == nil
}

// open sends a SYN, and returns the source that the backend sees.
func (b *bench) open(client netip.AddrPort) netip.AddrPort {
	b.t.Helper()
	b.expect(redirected, tcpPacket(client, b.front, 100, 0, flagSYN))
	f, _ := b.flowOf(client, unix.IPPROTO_TCP)
	return netip.AddrPortFrom(b.front.Addr(), f.Mapping.SourcePort.number())
}

// establish goes through a handshake, after which the client sends from 101 and the
// backend from 501.
func (b *bench) establish() (source netip.AddrPort) {
	b.t.Helper()
	source = b.open(b.client)
	b.becomes(tcpPacket(b.backend, source, 500, 101, flagSYN|flagACK), tcpPacket(b.front, b.client, 500, 101, flagSYN|flagACK))
	b.becomes(tcpPacket(b.client, b.front, 101, 501, flagACK), tcpPacket(source, b.backend, 101, 501, flagACK))
	return source
}

func udpPacket(from, to netip.AddrPort, payload []byte) []byte {
	source, dest, length := portOf(from.Port()), portOf(to.Port()), portOf(uint16(8+len(payload)))
	return ipPacket(from.Addr(), to.Addr(), unix.IPPROTO_UDP, slices.Concat(source[:], dest[:], length[:], []byte{0, 0}, payload), 6)
}
