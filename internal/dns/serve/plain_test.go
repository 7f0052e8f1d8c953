package serve

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func seeds(t testing.TB) (packets [][]byte) {
	for _, name := range []string{"a.", "Host-1._x.example.", strings.Repeat(strings.Repeat("a", 62)+".", 4) + "b."} {
		plain := new(dns.Msg).SetQuestion(name, dns.TypeA)
		plain.Id = 7
		edns := plain.Copy().SetEdns0(1400, true)
		cookie := plain.Copy().SetEdns0(100, false)
		cookie.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}}
		for _, m := range []*dns.Msg{plain, edns, cookie} {
			packet, err := m.Pack()
			if err != nil {
				t.Fatal(err)
			}
			packets = append(packets, packet)
		}
	}
	return packets
}

// lastDenial outlasts a packet, as that of a socket does.
var lastDenial denials

// sameEitherWay holds that the short cut, if it takes a packet, changes no byte
// of the reply.
func sameEitherWay(t *testing.T, packet []byte, answers uint8) (taken bool) {
	short, long := &Query{limit: dns.MinMsgSize}, &Query{limit: dns.MinMsgSize}
	if len(packet) < headerSize || !short.parsePlain(packet) {
		return false
	}
	rcode := long.parse(packet)
	for _, q := range []*Query{short, long} {
		q.Reply.Authoritative, q.Reply.RecursionAvailable, q.Reply.AuthenticatedData = answers&1 != 0, answers&2 != 0, q.WantsAD
		if answers%4 == 0 { // a denial, short or long
			mailbox := strings.Repeat("root.", int(answers)%48) + "example."
			q.Reply.Ns = []dns.RR{&dns.SOA{Hdr: dns.RR_Header{Name: "example.", Rrtype: dns.TypeSOA, Class: dns.ClassINET}, Ns: "ns.example.", Mbox: mailbox}}
			q.Reply.Rcode = int(answers) / 4 % 2 * dns.RcodeNameError
			continue
		}
		for i := range answers {
			h := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 70000}
			var rr dns.RR = &dns.A{Hdr: h, A: net.IPv4(192, 0, 2, i)}
			h.Rrtype = dns.TypeAAAA
			if i%2 == 1 {
				rr = &dns.AAAA{Hdr: h, AAAA: net.IPv6loopback}
			}
			q.Reply.Answer = append(q.Reply.Answer, rr)
		}
	}
	if got, want := short.packAfter(nil, &lastDenial), long.pack(nil); rcode != dns.RcodeSuccess || short.Question != long.Question || !bytes.Equal(got, want) {
		t.Fatalf("%x, with code %d the long way:\n got %x\nwant %x", packet, rcode, got, want)
	}
	return true
}

func TestShortCutChangesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, seed := range seeds(t) {
		if !sameEitherWay(t, seed, 1) {
			t.Errorf("%x goes the long way", seed)
		}
		for range 3000 {
			packet := slices.Clone(seed)
			packet[random.IntN(len(packet))] = byte(random.Uint32())
			if random.IntN(8) == 0 {
				packet = packet[:random.IntN(len(packet))]
			}
			sameEitherWay(t, packet, uint8(random.IntN(64)))
		}
	}
}

func FuzzShortCut(f *testing.F) {
	for _, packet := range seeds(f) {
		f.Add(packet, uint8(2))
	}
	f.Fuzz(func(t *testing.T, packet []byte, answers uint8) { sameEitherWay(t, packet, answers) })
}
