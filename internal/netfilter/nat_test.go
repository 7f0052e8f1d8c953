package netfilter

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func TestLookupFollowsAClientThroughTheRules(t *testing.T) {
	labtest.Need(t, "iptables-nft", "iptables-legacy")
	const (
		v4, v6  = "198.51.100.100:80", "[2001:db8::100]:80"
		hook    = "chain pre { type nat hook prerouting priority dstnat; "
		ours    = "the NAT rule 1 of the chain pre in the table inet t"
		theirs  = "the NAT rule 1 of the chain PREROUTING in the table ip nat"
		dnat    = " -j DNAT --to 10.0.0.2:8000"
		sendsTo = ", which sends them to 10.0.0.2:8000"
	)
	host := newHost(t)
	for _, c := range []struct {
		rules, to string // for nft, or else commands
		reach     Reach
		want      string
	}{
		{"iptables-nft -t nat -N PORTS; iptables-nft -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j PORTS;" +
			"iptables-nft -t nat -A PORTS -i docker0 -j RETURN; iptables-nft -t nat -A PORTS -p tcp --dport 81" + dnat +
			"; iptables-nft -t nat -A PORTS ! -i docker0 -p tcp --dport 80 -m comment --comment pod" + dnat,
			v4, All, `the NAT rule 3 of the chain PORTS in the table ip nat ("pod")` + sendsTo},
		{"iptables-nft -t nat -A PREROUTING -p tcp -m multiport --dports 22,70:90" + dnat, v4, All, theirs + sendsTo},
		{"iptables-nft -t nat -A PREROUTING -p tcp -m multiport --dports 22,443" + dnat, v4, None, ""},
		{"iptables-nft -t nat -A PREROUTING -d 198.51.100.0/25 -p tcp -j REDIRECT --to-ports 81", v4, All, theirs + ", which sends them to port 81"},
		{"iptables-nft -t nat -A PREROUTING -d 198.51.100.0/26" + " -j DNAT --to 10.0.0.2", v4, None, ""},
		{"iptables-nft -t nat -A PREROUTING -p udp --dport 80" + dnat, v4, None, ""},
		{"iptables-nft -t nat -A PREROUTING -p tcp -m addrtype ! --dst-type LOCAL" + dnat, v4, None, ""},
		{"iptables-nft -t nat -A PREROUTING -p tcp -s 10.0.0.0/8" + dnat, v4, Perhaps, ""},
		{"iptables-nft -t nat -A OUTPUT -p tcp" + dnat, v4, None, ""},
		{"iptables-nft -t nat -A PREROUTING -d 198.51.100.100 -j ACCEPT; iptables-nft -t nat -A PREROUTING -p tcp" + dnat, v4, None, ""},
		{"iptables-nft -t nat -A PREROUTING -m conntrack --ctorigdst 198.51.100.0/24 -j RETURN; iptables-nft -t nat -A PREROUTING -p tcp" + dnat,
			v4, Perhaps, ""},
		{"ip6tables-nft -t nat -A PREROUTING -p tcp --dport 80 -j DNAT --to [fd00::2]:81", v6, All,
			"the NAT rule 1 of the chain PREROUTING in the table ip6 nat, which sends them to [fd00::2]:81"},
		{"ip6tables-nft -t nat -A PREROUTING -p tcp --dport 80 -j DNAT --to [fd00::2]:81", v4, None, ""},
		{hook + `iifname "eth*" tcp dport {80, 443} dnat ip to 10.0.0.2:8000 comment "web"; }`, v4, All, ours + ` ("web")` + sendsTo},
		{hook + "tcp dport {80, 443} dnat ip to 10.0.0.2:8000; }", v6, None, ""},
		{hook + "fib daddr type local tcp dport {1-20, 70-90} redirect to :81; }", v6, All, ours + ", which sends them to port 81"},
		{hook + "tcp dport {1-20, 81-90} redirect to :81; }", v4, None, ""},
		{hook + "tcp dport != {22, 80} redirect; }", v4, None, ""},
		{hook + "ip6 daddr 2001:db8::/64 ct state new tcp dport 1-1023 redirect; }", v6, All, ours},
		{hook + "dnat ip to tcp dport map {80: 10.0.0.2}; }", v4, All, ours},
		{hook + "ip saddr . tcp dport {10.0.0.1 . 80} redirect; }", v4, Perhaps, ""},
		{"chain pod { meta l4proto tcp dnat ip to 10.0.0.2:8000; }; chain service { numgen random mod 2 vmap {0: goto pod, 1: goto pod}; };" +
			hook + "ip daddr . meta l4proto . th dport vmap {198.51.100.100 . tcp . 80: goto service}; }",
			v4, All, "the NAT rule 1 of the chain pod in the table inet t" + sendsTo},
		{"iptables-legacy -t nat -A PREROUTING -p tcp" + dnat, v4, Perhaps, ""}, // last, as its table stays
	} {
		host.Nft("flush ruleset")
		var before *HostRules
		host.Do(func() (err error) {
			before, err = ReadHostRules()
			return err
		})
		if strings.HasPrefix(c.rules, "chain") {
			host.Nft("table inet t {\n" + c.rules + "\n}")
		} else {
			host.Run("sh", "-efc", c.rules)
		}
		host.Do(func() error {
			nat, err := ReadHostRules()
			if err != nil {
				return err
			}
			if before.HasNAT() || before.Current() || !nat.HasNAT() || !nat.Current() {
				t.Errorf("%s: the change was not noticed", c.rules)
			}
			capture, reach := nat.Lookup(config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort(c.to)})
			if reach != c.reach || reach == All && capture.String() != c.want {
				t.Errorf("%s\nfor %s: got reach %d, %s\nwant reach %d, %s", c.rules, c.to, reach, capture, c.reach, c.want)
			}
			return nil
		})
	}
}

func TestADormantTableTakesNoClient(t *testing.T) {
	host := newHost(t)
	host.Nft("table inet t {\nflags dormant; chain pre { type nat hook prerouting priority dstnat; tcp dport 80 redirect to :81; }\n}")
	host.Do(func() error {
		nat, err := ReadHostRules()
		if err == nil && nat.HasNAT() {
			t.Error("its rules count")
		}
		return err
	})
}

func TestARuleOnTheSourceIsNeverSure(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	register := func() uint32 { return random.Uint32N(24) }
	data := func() []byte {
		data := make([]byte, random.IntN(60))
		for i := range data {
			data[i] = byte(random.IntN(3))
		}
		return data
	}
	p := packet{to: netip.MustParseAddrPort("198.51.100.100:80"), protocol: 6}
	for range 20000 {
		var rule nftables.Rule
		for range random.IntN(6) {
			rule.Exprs = append(rule.Exprs, []expr.Any{
				&expr.Immediate{Register: register(), Data: data()},
				&expr.Payload{DestRegister: register(), Base: expr.PayloadBase(random.IntN(3)), Offset: register(), Len: register()},
				&expr.Bitwise{SourceRegister: register(), DestRegister: register(), Len: register(), Mask: data(), Xor: data()},
				&expr.Cmp{Register: register(), Op: expr.CmpOp(random.IntN(6)), Data: data()},
				&expr.Range{Register: register(), FromData: data(), ToData: data()},
				&expr.NAT{RegAddrMin: register(), RegProtoMin: register()},
				&expr.Match{Name: "multiport", Rev: 1, Info: new(xt.Unknown(data()))},
			}[random.IntN(7)])
		}
		rule.Exprs = append(rule.Exprs, source(expr.CmpOpEq, p.to.Addr())...)
		if p.run(&rule).reach == All {
			t.Fatalf("%#v", rule.Exprs)
		}
	}
}
