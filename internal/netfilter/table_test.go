package netfilter

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"drover/internal/lab/labtest"
)

func everyRule() Ruleset {
	ip := netip.MustParseAddr
	return Ruleset{
		Shares: []Share{
			{netip.MustParseAddrPort("198.51.100.100:6443"), netip.MustParseAddrPort("127.0.0.1:40000")},
			{netip.MustParseAddrPort("[2001:db8::100]:6443"), netip.MustParseAddrPort("[::1]:40001")},
		},
		Handovers: []Handover{
			{IP: ip("198.51.100.100"), Link: 1, MTU: 1500, Own: ip("198.51.100.11"), Former: []Peer{{ip("198.51.100.12"), [6]byte{2, 0, 0, 0, 0, 12}}}},
			{IP: ip("2001:db8::100"), Link: 1, MTU: 1500, Own: ip("2001:db8::11"), Former: []Peer{{ip("2001:db8::12"), [6]byte{2, 0, 0, 0, 0, 12}}}},
			{IP: ip("198.51.100.101"), Link: 1, MTU: 1500, Own: ip("198.51.100.11"), Mute: true, Holder: Peer{Addr: ip("198.51.100.13")}},
		},
	}
}

func newHost(t *testing.T) *labtest.Host {
	labtest.Need(t, "nft")
	return labtest.New(t).AddHost("n1")
}

func TestRulesLoadAndOutlastAFlush(t *testing.T) {
	host, table := newHost(t), New("drover", -1)
	host.Do(func() error { return table.Apply(everyRule()) })
	host.Nft("flush ruleset")
	listed := host.Run("nft", "list", "ruleset")
	for _, want := range []string{
		"ip daddr 198.51.100.100 tcp dport 6443 fib daddr type local tproxy to 127.0.0.1:40000",
		"tproxy to [::1]:40001",
		"ip saddr . tcp sport . tcp dport @mine0 return",
		"ip6 saddr . tcp sport . tcp dport @mine1 return",
		"ip6 length > 1460 dup to 2001:db8::12",
		"table netdev drover",
		"dup to 198.51.100.13",
		"table arp drover",
	} {
		if !strings.Contains(listed, want) {
			t.Errorf("no %q in:\n%s", want, listed)
		}
	}
	host.Do(func() error { return table.Apply(Ruleset{Shares: everyRule().Shares[:1]}) })
	if got := host.Run("nft", "list", "tables"); got != "table ip drover\n" {
		t.Errorf("tables without rules stay:\n%s", got)
	}
	host.Do(table.Close)
}

func TestCopiesAreRoutedWhereTheyCannotTakeTheDetour(t *testing.T) {
	host, table := newHost(t), New("drover", -1)
	host.Do(func() error { return table.load(everyRule(), true) })
	listed := host.Run("nft", "list", "ruleset")
	if strings.Contains(listed, "netdev") || !strings.Contains(listed, "ether saddr != 02:00:00:00:00:0c dup to 2001:db8::12") {
		t.Errorf("ruleset:\n%s", listed)
	}
	host.Do(table.Close)
}

func TestTablesDieWithTheirSocket(t *testing.T) {
	host, table := newHost(t), New("drover", -1)
	host.Do(func() error { return table.Apply(everyRule()) })
	host.Do(func() error { return unix.Close(table.FD()) })
	labtest.Eventually(t, "the tables are gone", func() bool { return host.Run("nft", "list", "tables") == "" })
}

func TestOnlyItsOwnLeftoversAreSwept(t *testing.T) {
	host, table := newHost(t), New("drover", -1)
	host.Nft("table ip drover {\n}\ntable ip filter {\n}\n")
	host.Do(func() error { return table.Apply(Ruleset{}) })
	if got := host.Run("nft", "list", "tables"); got != "table ip filter\n" {
		t.Errorf("tables:\n%s", got)
	}
	host.Do(table.Close)
}

func TestUnownedTablesComeBackAfterAFlush(t *testing.T) {
	host, table := newHost(t), New("drover", -1)
	table.unowned = true
	host.Do(func() error { return table.Apply(everyRule()) })
	host.Nft("flush ruleset")
	table.Distrust()
	host.Do(func() error { return table.Apply(everyRule()) })
	if got := host.Run("nft", "list", "ruleset"); !strings.Contains(got, "tproxy") {
		t.Errorf("ruleset:\n%s", got)
	}
	host.Do(table.Close)
	if got := host.Run("nft", "list", "tables"); got != "" {
		t.Errorf("left after Close:\n%s", got)
	}
}

func TestASecondOwnerIsRefused(t *testing.T) {
	host, first, second := newHost(t), New("drover", -1), New("drover", -1)
	host.Do(func() error { return first.Apply(everyRule()) })
	if err := host.Host.Do(func() error { return second.Apply(everyRule()) }); err == nil {
		t.Error("the tables of another process were replaced")
	}
	host.Do(second.Close)
	host.Do(first.Close)
}
