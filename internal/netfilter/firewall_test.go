package netfilter

import (
	"net/netip"
	"strings"
	"testing"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func TestClosedIsSureOnlyIfNoClientGetsThrough(t *testing.T) {
	labtest.Need(t, "iptables-nft")
	const (
		open     = ""
		input    = "chain in { type filter hook input priority filter; "
		strict   = input + "policy drop; ct state established,related accept; ct status dnat accept; iif lo accept; meta l4proto {icmp, ipv6-icmp} accept; "
		policy   = "the policy of the chain in in the table inet t"
		iptables = "i='iptables-nft -A INPUT'; iptables-nft -P INPUT DROP; $i -i lo -j ACCEPT; $i -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; "
	)
	host := newHost(t)
	for _, c := range []struct{ rules, want string }{ // for nft, or else commands
		{input + "}", open},
		{strict + "}", policy},
		{strict + "tcp dport {22, 443} accept; udp dport 80 accept; iifname eth1 accept; ip saddr 10.0.0.0/8 drop; log; }", policy},
		{strict + "tcp dport {22, 80} accept; }", open},
		{strict + "ip saddr 10.0.0.0/8 tcp dport 80 accept; }", open},
		{strict + "ip saddr vmap {10.0.0.1: accept}; }", open},
		{strict + "numgen random mod 2 == 1 accept; }", open},
		{input + "iifname eth0 drop; }", "the rule 1 of the chain in in the table inet t"},
		{input + "ip saddr 10.0.0.0/8 drop; }", open},
		{input + "numgen random mod 100 < 30 drop; }", open},
		{input + "tcp dport 80 limit rate over 10/second drop; }", open},
		{input + "tcp dport 80 meter flood {ip saddr limit rate over 10/second} drop; }", open},
		{input + "ip6 daddr 2001:db8::100 drop; }", open},
		{"chain allow { tcp dport 22 accept; }; chain public { jump allow; reject; }; " + input + "iifname vmap {eth0: goto public}; accept; }",
			"the rule 2 of the chain public in the table inet t"},
		{"chain allow { tcp dport 80 accept; }; chain public { jump allow; reject; }; " + input + "iifname eth0 goto public; drop; }", open},
		{"chain spare { ip saddr 10.0.0.1 return; drop; }; " + input + "jump spare; }", open},
		{"chain spare { ip saddr 10.0.0.1 return; drop; }; " + strict + "goto spare; accept; }", policy},
		{"chain raw { type filter hook prerouting priority raw; tcp dport 80 drop; }", "the rule 1 of the chain raw in the table inet t"},
		{"chain raw { type filter hook prerouting priority raw; tcp dport 80 notrack; }; " + strict + "ct state untracked accept; }", open},
		{"chain pre { type nat hook prerouting priority dstnat; ip saddr 10.0.0.1 tcp dport 80 redirect to :81; }; " + strict + "}", open},
		{"chain fwd_ { type filter hook forward priority filter; policy drop; }", open},
		{iptables + "$i -m state --state ESTABLISHED -j ACCEPT; $i -p tcp --dport 22 -j ACCEPT", "the policy of the chain INPUT in the table ip filter"},
		{iptables + "$i -p tcp -m conntrack --ctstate NEW -m tcp --dport 80 -j ACCEPT", open},
		{iptables + "$i -m state --state NEW -j ACCEPT", open},
		{iptables + "$i -m conntrack ! --ctstate INVALID -j ACCEPT", open},
		{"iptables-nft -A INPUT -p tcp --syn --dport 80 -j REJECT", "the rule 1 of the chain INPUT in the table ip filter"},
		{"iptables-nft -A INPUT -p tcp ! --syn -m conntrack --ctstate NEW -j DROP", open},
		{"iptables-nft -A INPUT -m statistic --mode random --probability 0.3 -j DROP", open},
	} {
		host.Nft("flush ruleset")
		if strings.HasPrefix(c.rules, "chain") {
			host.Nft("table inet t {\n" + c.rules + "\n}")
		} else {
			host.Run("sh", "-efc", c.rules)
		}
		host.Do(func() error {
			rules, err := ReadHostRules()
			if err != nil {
				return err
			}
			barrier, closed := rules.Closed(config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort("198.51.100.100:80")}, "")
			if closed != (c.want != open) || closed && barrier.String() != c.want {
				t.Errorf("%s\ngot closed %t, by %s\nwant %q", c.rules, closed, barrier, c.want)
			}
			return nil
		})
	}
}
