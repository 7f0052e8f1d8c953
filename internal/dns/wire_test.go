package dns

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const sizes = `zones:
  lab.example:
    records: |
      one A 192.0.2.1
      $GENERATE 1-50 fifty A 192.0.2.$
      $GENERATE 1-200 many A 192.0.2.$
      $GENERATE 1-5000 huge TXT text-number-$
      mail MX 10 many
      child NS many
      loop.*.x CNAME loop.y.x
      d DNAME lab.example.
`

func TestTruncation(t *testing.T) {
	r := serving(t, sizes)
	for _, c := range []struct {
		network, question string
		size              uint16 // 0: no EDNS
		answers           int    // -1: truncated
	}{
		{"udp", "fifty.lab.example A", 0, -1},
		{"udp", "fifty.lab.example A", 100, -1},
		{"udp", "fifty.lab.example A", 1232, 50},
		{"udp", "many.lab.example A", 4096, -1},
		{"tcp", "many.lab.example A", 0, 200},
		{"udp", "mail.lab.example MX", 0, 1},    // without its additional records
		{"udp", "a.child.lab.example A", 0, -1}, // glue is not optional
		{"tcp", "huge.lab.example TXT", 0, 0},
	} {
		query := question(c.question)
		if c.size > 0 {
			query.SetEdns0(c.size, false)
		}
		reply := r.exchange(c.network, query)
		reply.Compress = true
		if reply.Truncated != (c.answers < 0) || c.answers >= 0 && len(reply.Answer) != c.answers ||
			(reply.IsEdns0() != nil) != (c.size > 0) || c.network == "udp" && reply.Len() > min(max(int(c.size), 512), 1232) {
			t.Errorf("%+v: truncated %v, %d answers, %d bytes", c, reply.Truncated, len(reply.Answer), reply.Len())
		}
	}
}

func TestOddQueries(t *testing.T) {
	r := serving(t, sizes)
	for what, c := range map[string]struct {
		change func(*dns.Msg)
		rcode  int
	}{
		"EDNS version 1":    {func(m *dns.Msg) { m.SetEdns0(1232, false).IsEdns0().SetVersion(1) }, dns.RcodeBadVers},
		"two OPT records":   {func(m *dns.Msg) { m.SetEdns0(1232, false).SetEdns0(1232, false) }, dns.RcodeFormatError},
		"no question":       {func(m *dns.Msg) { m.Question = nil }, dns.RcodeFormatError},
		"two questions":     {func(m *dns.Msg) { m.Question = append(m.Question, m.Question...) }, dns.RcodeFormatError},
		"an update":         {func(m *dns.Msg) { m.Opcode = dns.OpcodeUpdate }, dns.RcodeNotImplemented},
		"the class CH":      {func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }, dns.RcodeRefused},
		"an unknown option": {func(m *dns.Msg) { m.SetEdns0(1232, true).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001}} }, 0},
	} {
		for _, network := range []string{"udp", "tcp"} {
			query := question("one.lab.example A")
			c.change(query)
			if r.exchange(network, query).Rcode != c.rcode {
				t.Errorf("%s, by %s: %v", what, network, r.exchange(network, query))
			}
		}
	}
	if reply := r.exchange("udp", question("oNe.LAb.example A")); reply.Question[0].Name != "oNe.LAb.example." {
		t.Errorf("the question comes back as %v", reply.Question)
	}
}

func packed(t testing.TB, m *dns.Msg) []byte {
	packet, err := m.Pack()
	must(t, err)
	return packet
}

// checkPacket holds that any packet gets a well-formed reply of a bounded size,
// or none if it is no query, and that the server goes on.
func checkPacket(t *testing.T, conn net.Conn, packet []byte) {
	marker := question("one.lab.example A")
	isQuery := len(packet) >= 12 && packet[2]&0x80 == 0
	if isQuery {
		marker.Id = ^(uint16(packet[0])<<8 | uint16(packet[1]))
	}
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	for _, p := range [][]byte{packet, packed(t, marker)} {
		_, err := conn.Write(p)
		must(t, err)
	}
	buf := make([]byte, 4096)
	for replies := 0; ; replies++ {
		n, err := conn.Read(buf)
		must(t, err)
		var reply dns.Msg
		if err := reply.Unpack(buf[:n]); err != nil || n > 1232 || !reply.Response {
			t.Fatalf("%x gets %x: %v", packet, buf[:n], err)
		}
		if reply.Id == marker.Id {
			if (replies == 1) != isQuery || len(reply.Answer) != 1 {
				t.Fatalf("%x gets %d replies, and the next query %v", packet, replies, &reply)
			}
			return
		}
	}
}

func seedPackets(t testing.TB) (packets [][]byte) {
	for _, text := range []string{"one.d.d.lab.example A", "many.lab.example ANY", "a.child.lab.example DS", "lab.example IXFR", ptr("192.0.2.1"), ptr("2001:db8::1")} {
		packets = append(packets, packed(t, question(text)), packed(t, question(text).SetEdns0(4096, true)))
	}
	return packets
}

func (r *rig) dial(network string) net.Conn {
	conn, err := net.Dial(network, r.addr.String())
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func TestDamagedPackets(t *testing.T) {
	conn, seeds, random := serving(t, sizes).dial("udp"), seedPackets(t), rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		packet := slices.Clone(seeds[random.IntN(len(seeds))])
		for range random.IntN(4) {
			packet[random.IntN(len(packet))] = byte(random.Uint32())
		}
		if random.IntN(4) == 0 {
			packet = packet[:random.IntN(len(packet))]
		}
		checkPacket(t, conn, packet)
	}
}

func FuzzPacket(f *testing.F) {
	for _, packet := range seedPackets(f) {
		f.Add(packet)
	}
	conn := serving(f, sizes).dial("udp")
	f.Fuzz(func(t *testing.T, packet []byte) { checkPacket(t, conn, packet[:min(len(packet), 4096)]) })
}

func TestIdleConnectionsLockNobodyOut(t *testing.T) {
	r := serving(t, sizes)
	for range 1100 {
		r.dial("tcp")
	}
	if got := brief(r.exchange("tcp", question("one.lab.example A"))); got != "NOERROR aa 192.0.2.1" {
		t.Error(got)
	}
}

func TestReloadsAndSuccessorsLoseNoQuery(t *testing.T) {
	slow := newUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		time.Sleep(20 * time.Millisecond)
		answerWith("A 203.0.113.1")(w, query)
	})
	keys := "zones: {lab.example: {names: {one: api}}}\nforward: {.: " + slow.addr + "}"
	r := serving(t, keys)
	var (
		clients  sync.WaitGroup
		stop     atomic.Bool
		answered = make(chan struct{})
	)
	for _, network := range []string{"udp", "tcp"} {
		for _, name := range []string{"one.lab.example A", "n%d.outside.example A"} {
			clients.Go(func() {
				for i := 0; !stop.Load(); i++ {
					text := name
					if name[0] == 'n' {
						text = fmt.Sprintf(name, i)
					}
					if reply, err := r.try(network, question(text)); err != nil || len(reply.Answer) != 1 {
						t.Errorf("%s by %s: %v %v", text, network, reply, err)
					}
					select {
					case answered <- struct{}{}:
					case <-time.After(time.Millisecond):
					}
				}
			})
		}
	}
	for current, round := r, 0; round < 20; round++ {
		current.apply(keys, nil)
		next := current.successor()
		next.apply(keys, nil)
		current.Drain(t.Context())
		current = next
		for range 10 {
			<-answered
		}
	}
	stop.Store(true)
	clients.Wait()
}

func TestSelfCheckTellsWhoAnswers(t *testing.T) {
	r := serving(t, sizes)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, CheckUDP(ctx, r.addr.Addr(), r.addr, []byte("token")))
	if err := CheckUDP(ctx, r.addr.Addr(), r.addr, []byte("other")); err == nil || err.Error() != "another program answers" {
		t.Errorf("with another token: %v", err)
	}
	r.Drain(ctx)
	short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if CheckUDP(short, r.addr.Addr(), r.addr, []byte("token")) == nil {
		t.Error("a socket that nobody reads passes")
	}
}
