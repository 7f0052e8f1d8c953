package dns

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"drover/internal/lab/labtest"
)

// The world has its own lab.example and closed.example, and resolves its aliases itself.
const (
	worldZones = `zones:
  shop.example:
    records: |
      www     CNAME app.lab.example.
      upper   CNAME APP.Lab.Example.
      long    CNAME www
      wiki    CNAME wiki.lab.example.
      gone    CNAME gone.lab.example.
      wild    CNAME a.apps.lab.example.
      apex    CNAME lab.example.
      through CNAME out.lab.example.
      again   CNAME back.lab.example.
      loop    CNAME loop.lab.example.
      pod     CNAME a.svc.lab.example.
      child   CNAME a.child.lab.example.
      closed  CNAME db.closed.example.
      node    CNAME n1.lab.example.
      service CNAME web.lab.example.
      moved   DNAME lab.example.
      cdn     A     203.0.113.1
  lab.example: {names: {app: 203.0.113.9, gone: 203.0.113.9, a.svc: 203.0.113.9}}
  child.lab.example: {names: {a: 203.0.113.7}}
  closed.example: {names: {db: 203.0.113.9}}`

	labZone = `$TTL 60
@       SOA   ns host 1 60 60 600 60
@       NS    ns
ns      A     10.0.0.1
app     A     10.0.0.9
app     AAAA  fd00::9
app     TXT   inside
wiki    A     10.0.0.10
*.apps  A     10.0.0.11
out     CNAME cdn.shop.example.
back    CNAME www.shop.example.
loop    CNAME loop.shop.example.
child   NS    ns.elsewhere.example.
`
)

func TestOutsideAliasGetsTheZonesAnswer(t *testing.T) {
	world, pods := serving(t, worldZones), newUpstream(t, answerWith("A 10.96.0.1"))
	r := serving(t, "forward: {.: "+world.addr.String()+"}")
	r.expect(map[string]string{"www.shop.example A": "NOERROR 203.0.113.9 app.lab.example."}) // and it is cached
	r.apply(fmt.Sprintf(`zones:
  lab.example: {file: lab, live: true}
  closed.example: {allow: 192.0.2.1, names: {db: 10.0.0.12}}
forward: {.: %s, svc.lab.example: %s}`, world.addr, pods.addr), map[string][]byte{"lab": []byte(labZone)})
	r.SetNodes([]Node{{Name: "n1", Addr: ip("10.0.0.21")}})
	r.SetServices([]Service{{Name: "web", Ready: []Replica{{Addr: ip("10.0.0.22")}}}})
	for range 2 { // the second time from the cache
		r.expect(map[string]string{
			"www.shop.example A":       "NOERROR 10.0.0.9 app.lab.example.",
			"www.shop.example AAAA":    "NOERROR app.lab.example. fd00::9",
			"www.shop.example MX":      "NOERROR app.lab.example. +SOA",
			"www.shop.example CNAME":   "NOERROR app.lab.example.",
			"wiki.shop.example A":      "NOERROR 10.0.0.10 wiki.lab.example.",
			"gone.shop.example A":      "NXDOMAIN gone.lab.example. +SOA",
			"node.shop.example A":      "NOERROR 10.0.0.21 n1.lab.example.",
			"service.shop.example A":   "NOERROR 10.0.0.22 web.lab.example.",
			"pod.shop.example A":       "NOERROR 10.96.0.1 a.svc.lab.example.",
			"closed.shop.example A":    "NOERROR db.closed.example.",
			"app.moved.shop.example A": "NOERROR 10.0.0.9 app.lab.example. lab.example.",
			"loop.shop.example A":      "SERVFAIL loop.lab.example. loop.shop.example.",
		})
	}
}

func TestForwardedReplyHasNoAddressForAZonesHost(t *testing.T) {
	world := newUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		for _, host := range []string{"app.lab.example.", "mx.shop.example."} {
			mx, _ := dns.NewRR("shop.example. 60 MX 10 " + host)
			address, _ := dns.NewRR(host + " 60 A 203.0.113.9")
			reply.Answer, reply.Extra = append(reply.Answer, mx), append(reply.Extra, address)
		}
		_ = w.WriteMsg(reply)
	})
	r := serving(t, "zones: {lab.example: {names: {app: 10.0.0.9}}}\nforward: {.: "+world.addr+"}")
	reply := r.exchange("udp", question("shop.example MX"))
	if len(reply.Answer) != 2 || len(reply.Extra) != 1 || reply.Extra[0].Header().Name != "mx.shop.example." {
		t.Error(reply)
	}
}

func TestOutsideAliasesAnswerAsInBIND(t *testing.T) {
	t.Parallel()
	world := serving(t, worldZones)
	r := newRig(t)
	r.apply("zones: {lab.example: {file: lab}}\nforward: {.: "+world.addr.String()+"}", map[string][]byte{"lab": []byte(labZone)})

	// BIND is in a sealed host, so its forwarder is there too, and passes questions out.
	host := labtest.New(t).AddHost("bind")
	bridge := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if reply, err := world.try("udp", query); err == nil {
			reply.RecursionAvailable, reply.Authoritative = true, false
			_ = w.WriteMsg(reply)
		}
	})
	udp, tcp := host.ListenPacket("udp", "127.0.0.1:5300"), host.Listen("tcp", "127.0.0.1:5300")
	go func() { _ = dns.ActivateAndServe(nil, udp, bridge) }() // until their sockets close
	go func() { _ = dns.ActivateAndServe(tcp, nil, bridge) }()
	must(t, os.WriteFile(filepath.Join(host.Dir(), "lab"), []byte(labZone), 0o644))
	bind := runBIND(t, host, "forward only; forwarders { 127.0.0.1 port 5300; }; minimal-responses yes;",
		`zone "lab.example" { type primary; file "lab"; };`)()

	client := dns.Client{Net: "tcp", Timeout: patience}
	for name := range strings.FieldsSeq("www upper long wiki gone wild apex through again loop child app.moved gone.moved back.moved") {
		for kind := range strings.FieldsSeq("A AAAA TXT MX CNAME") {
			query := question(name + ".shop.example " + kind)
			want, _, err := client.ExchangeWithConn(query, bind)
			must(t, err)
			got := r.exchange("udp", query)
			if want.Rcode == dns.RcodeServerFailure { // how far a loop is followed is free
				got.Answer, want.Answer = nil, nil
			}
			for _, rr := range slices.Concat(got.Answer, got.Ns, want.Answer, want.Ns) {
				rr.Header().Ttl = 0 // the caches age apart
			}
			if !agree(got, want) {
				t.Errorf("got:\n%v\nBIND:\n%v", got, want)
			}
		}
	}
}
