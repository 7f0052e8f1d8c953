package dns

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const okd = `zones:
  lab.example:
    names:
      api: api
      api-int: api
      "@": api
      "*.apps": apps
      x.y.apps: 192.0.2.60
      printer: 192.0.2.50
      copier: 192.0.2.50
      www: web.apps.lab.example
      legacy: host.old.example
    records:
      - "@ MX 10 printer"
      - n2 TXT "rack 4"
  old.example:
    live: false
    records: host A 192.0.2.70
`

func ip(text string) netip.Addr { return netip.MustParseAddr(text) }

func ptr(text string) string {
	name, _ := dns.ReverseAddr(text)
	return name + " PTR"
}

func TestNamesAndWildcards(t *testing.T) {
	serving(t, okd).expect(map[string]string{
		"api.lab.example A":             "NOERROR aa 192.0.2.100",
		"ApI.LAB.example A":             "NOERROR aa 192.0.2.100",
		"lab.example A":                 "NOERROR aa 192.0.2.100",
		"lab.example MX":                "NOERROR aa 10 printer.lab.example.",
		"lab.example NS":                "NOERROR aa ns.lab.example.",
		"ns.lab.example A":              "NOERROR aa 192.0.2.100",
		"a.b.apps.lab.example A":        "NOERROR aa 192.0.2.101",
		"a.b.apps.lab.example AAAA":     "NOERROR aa 2001:db8::101",
		"a.b.apps.lab.example HTTPS":    "NOERROR aa +SOA",
		"api.lab.example AAAA":          "NOERROR aa +SOA",
		"api.lab.example TXT":           "NOERROR aa +SOA",
		"apps.lab.example A":            "NOERROR aa +SOA",
		"y.apps.lab.example A":          "NOERROR aa +SOA",
		"z.y.apps.lab.example A":        "NXDOMAIN aa +SOA",
		"example.org.lab.example A":     "NXDOMAIN aa +SOA",
		"www.lab.example A":             "NOERROR aa 192.0.2.101 web.apps.lab.example.",
		"legacy.lab.example A":          "NOERROR aa 192.0.2.70 host.old.example.",
		`api\.lab.example A`:            "REFUSED",
		"example.org A":                 "REFUSED",
		"lab.example MAILB":             "NOTIMP",
		ptr("192.0.2.100"):              "NOERROR aa api-int.lab.example. api.lab.example.",
		ptr("192.0.2.50"):               "NOERROR aa printer.lab.example.",
		ptr("192.0.2.70"):               "NOERROR aa host.old.example.",
		ptr("192.0.2.101"):              "REFUSED", // only a wildcard has it
		"50.2.0.192.in-addr.arpa TXT":   "NOERROR aa +SOA",
		"050.2.0.192.in-addr.arpa PTR":  "REFUSED",
		"x.50.2.0.192.in-addr.arpa PTR": "REFUSED",
	})
}

func TestNodesAreNamedAndFollowed(t *testing.T) {
	r := serving(t, okd)
	r.SetNodes([]Node{
		{Name: "N1", Addr: ip("192.0.2.11")}, {Name: "n2", Addr: ip("192.0.2.12")}, {Name: "n3", Addr: ip("2001:db8::13")},
		{Name: "api", Addr: ip("192.0.2.14")}, {Name: "*", Addr: ip("192.0.2.15")}, {Name: "n6", Addr: ip("192.0.2.50")},
	})
	r.expect(map[string]string{
		"n1.lab.example A":    "NOERROR aa 192.0.2.11",
		"n1.lab.example AAAA": "NOERROR aa +SOA",
		"n1.old.example A":    "NXDOMAIN aa +SOA",
		"n2.lab.example ANY":  `NOERROR aa "rack 4" 192.0.2.12`,
		"n3.lab.example AAAA": "NOERROR aa 2001:db8::13",
		"api.lab.example A":   "NOERROR aa 192.0.2.100", // what is written wins
		"any.lab.example A":   "NXDOMAIN aa +SOA",
		ptr("192.0.2.11"):     "NOERROR aa n1.lab.example.",
		ptr("2001:db8::13"):   "NOERROR aa n3.lab.example.",
		ptr("192.0.2.50"):     "NOERROR aa n6.lab.example.",
		ptr("192.0.2.14"):     "REFUSED", // the name would not lead back
	})

	// n2 gets the lease of n1, which is down, and another machine replaces n3.
	r.SetNodes([]Node{
		{Name: "n1", Addr: ip("192.0.2.11"), Down: true}, {Name: "n2", Addr: ip("192.0.2.11")},
		{Name: "n3", Addr: ip("192.0.2.13"), Down: true}, {Name: "n3", Addr: ip("192.0.2.23")},
		{Name: "n4", Addr: ip("192.0.2.24"), Down: true},
	})
	r.expect(map[string]string{
		"n1.lab.example A": "NXDOMAIN aa +SOA",
		"n2.lab.example A": "NOERROR aa 192.0.2.11",
		"n3.lab.example A": "NOERROR aa 192.0.2.23",
		"n4.lab.example A": "NOERROR aa 192.0.2.24",
		ptr("192.0.2.11"):  "NOERROR aa n2.lab.example.",
		ptr("192.0.2.12"):  "REFUSED",
	})
}

func TestReverseZones(t *testing.T) {
	r := newRig(t)
	r.apply(okd+`  2.0.192.in-addr.arpa:
    records: 50 PTR written.example.
  113.0.203.in-addr.arpa: {file: rev}
  quiet.example: {reverse: false, names: {a: 192.0.2.80}}
  far.example: {names: {a: 203.0.113.1}}`, map[string][]byte{"rev": []byte("2 PTR two.example.")})
	r.SetNodes([]Node{{Name: "n1", Addr: ip("192.0.2.11")}})
	r.expect(map[string]string{
		ptr("192.0.2.11"):  "NOERROR aa n1.lab.example.",
		ptr("192.0.2.50"):  "NOERROR aa written.example.",
		ptr("192.0.2.80"):  "NXDOMAIN aa +SOA",
		ptr("203.0.113.1"): "NXDOMAIN aa +SOA", // a file is served as it is
		ptr("203.0.113.2"): "NOERROR aa two.example.",
	})
}

func TestServicesAnswerWithTheirReadyReplicas(t *testing.T) {
	r := serving(t, `zones: {lab.example: {names: {"*": apps}}}`)
	r.SetServices([]Service{{Name: "idle"}, {Name: "web", Ready: []Replica{
		{0, ip("192.0.2.11"), []Port{{"http", 8000}, {"admin", 9000}}},
		{1, ip("192.0.2.11"), []Port{{"http", 8001}, {"admin", 9001}}},
		{3, ip("192.0.2.12"), []Port{{"http", 8000}, {"admin", 9000}}},
	}}})
	r.expect(map[string]string{
		"web.lab.example A":               "NOERROR aa 192.0.2.11 192.0.2.12",
		"3.web.lab.example A":             "NOERROR aa 192.0.2.12",
		"2.web.lab.example A":             "NXDOMAIN aa +SOA",
		"web.lab.example SRV":             "NOERROR aa 0 1 8000 0.web.lab.example. 0 1 8000 3.web.lab.example. 0 1 8001 1.web.lab.example.",
		"_admin._tcp.web.lab.example SRV": "NOERROR aa 0 1 9000 0.web.lab.example. 0 1 9000 3.web.lab.example. 0 1 9001 1.web.lab.example.",
		"_tcp.web.lab.example SRV":        "NOERROR aa +SOA",
		"idle.lab.example A":              "NOERROR aa +SOA",
	})
	if extra := r.exchange("udp", question("web.lab.example SRV")).Extra; len(extra) != 3 {
		t.Errorf("the replicas' addresses are %v", extra)
	}
	firsts := map[string]bool{}
	for range 64 {
		firsts[r.exchange("udp", question("web.lab.example A")).Answer[0].String()] = true
	}
	if len(firsts) != 2 {
		t.Errorf("only %v comes first", firsts)
	}
	r.SetServices(nil)
	r.expect(map[string]string{"web.lab.example A": "NOERROR aa 192.0.2.101"})
}

func TestEachMessageOfATransferHasOneOPT(t *testing.T) {
	r := serving(t, "zones: {big.example: {transfer: 127.0.0.1, records: $GENERATE 1-3000 h$ A 192.0.2.1}}")
	conn, err := dns.Dial("tcp", r.addr.String())
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	must(t, conn.WriteMsg(new(dns.Msg).SetAxfr("big.example.").SetEdns0(1232, false)))
	for n := range 3 {
		reply, err := conn.ReadMsg()
		must(t, err)
		if len(reply.Extra) != 1 {
			t.Errorf("message %d has %v", n+1, reply.Extra)
		}
	}
}

func TestTransferIsOnlyForListedSecondaries(t *testing.T) {
	const keys = `zones:
  closed.example:
  big.example: {transfer: 127.0.0.1, records: $GENERATE 1-9000 h$ A 192.0.2.1}`
	r := serving(t, keys)
	r.SetNodes([]Node{{Name: "n1", Addr: ip("192.0.2.11")}})
	records, err := transfer(nil, r.addr.String(), "big.example.")
	must(t, err)
	if len(records) != 9000+5 || !slices.Contains(lines(records), "n1.big.example. 5 in a 192.0.2.11") { // two SOA, NS, ns, n1
		t.Errorf("got %d records", len(records))
	}
	stranger := *r
	stranger.from = "127.0.0.2"
	for what, reply := range map[string]*dns.Msg{
		"an unlisted client":  stranger.exchange("tcp", question("big.example AXFR")),
		"the same, by IXFR":   stranger.exchange("tcp", question("big.example IXFR")),
		"a zone with no list": r.exchange("tcp", question("closed.example AXFR")),
		"a name in the zone":  r.exchange("tcp", question("h1.big.example AXFR")),
	} {
		if brief(reply) != "REFUSED" {
			t.Errorf("%s: %s", what, brief(reply))
		}
	}
	r.expect(map[string]string{"big.example AXFR": "FORMERR"})

	serial := func() uint32 { return r.exchange("udp", question("big.example IXFR")).Answer[0].(*dns.SOA).Serial }
	first := serial()
	r.apply(keys, nil)
	r.SetNodes([]Node{{Name: "n1", Addr: ip("192.0.2.11"), Down: true}})
	same := serial()
	r.SetNodes([]Node{{Name: "n1", Addr: ip("192.0.2.12")}})
	moved := serial()
	r.apply(strings.Replace(keys, "9000", "9001", 1), nil)
	if edited := serial(); same != first || moved <= same || edited <= moved {
		t.Errorf("serials: %d, unchanged %d, after a node moved %d, after an edit %d", first, same, moved, edited)
	}
}

func largeZone() map[string][]byte {
	var text strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&text, "host-%06d.big.example. 3600 IN A 10.%d.%d.%d\n", i, i>>16, i>>8&255, i&255)
	}
	return map[string][]byte{"zone": []byte(text.String())}
}

func BenchmarkLoad100000Records(b *testing.B) {
	r, files := newRig(b), largeZone()
	for b.Loop() {
		r.apply("zones: {big.example: {file: zone}}", files)
	}
}

func TestZoneOf100000Records(t *testing.T) {
	r := newRig(t)
	r.apply("zones: {big.example: {file: zone}}", largeZone())
	r.expect(map[string]string{
		"host-099999.big.example A": "NOERROR aa 10.1.134.159",
		ptr("10.1.134.159"):         "NOERROR aa host-099999.big.example.",
		"host-100000.big.example A": "NXDOMAIN aa +SOA",
	})
}
