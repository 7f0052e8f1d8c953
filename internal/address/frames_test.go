package address

import (
	"encoding/hex"
	"net/netip"
	"testing"
)

var (
	someMAC = [6]byte{2, 0, 0, 0, 0, 11}
	ip4     = netip.MustParseAddr("198.51.100.100")
	ip6     = netip.MustParseAddr("2001:db8::100")
)

func TestGratuitousARPComesInBothForms(t *testing.T) {
	const head, padding = "ffffffffffff02000000000b0806" + "000108000604", "000000000000000000000000000000000000"
	want := []string{
		head + "0001" + "02000000000bc6336464" + "000000000000c6336464" + padding,
		head + "0002" + "02000000000bc6336464" + "02000000000bc6336464" + padding,
	}
	for i, frame := range announcements(someMAC, ip4, false) {
		if got := hex.EncodeToString(frame); got != want[i] {
			t.Errorf("frame %d:\n got %s\nwant %s", i, got, want[i])
		}
	}
}

func TestAdvertisementOverridesAndTellsOfARouter(t *testing.T) {
	const flags, router, override = ethernetHeader + ipv6Header + 4, 0x80, 0x20
	if got := announcements(someMAC, ip6, false)[0][flags]; got != override {
		t.Errorf("a host's flags are %#x", got)
	}
	if got := announcements(someMAC, ip6, true)[0][flags]; got != router|override {
		t.Errorf("a router's flags are %#x", got)
	}
}

func TestOnlyAnnouncementsClaimTheAddress(t *testing.T) {
	own6 := netip.MustParseAddr("2001:db8::11")
	for name, c := range map[string]struct {
		frame []byte
		want  netip.Addr
	}{
		"ARP announcement": {announcements(someMAC, ip4, false)[0], ip4},
		"advertisement":    {announcements(someMAC, ip6, false)[0], ip6},
		"ARP probe":        {question(broadcast, someMAC, netip.Addr{}, ip4), netip.IPv4Unspecified()},
		"solicitation":     {question(broadcast, someMAC, own6, ip6), own6},
	} {
		if seen, ok := parseFrame(c.frame); !ok || seen.claims != c.want || seen.mac != someMAC {
			t.Errorf("%s: read as %+v, %t", name, seen, ok)
		}
	}
}

func FuzzParseFrame(f *testing.F) {
	for _, ip := range []netip.Addr{ip4, ip6} {
		for _, frame := range append(announcements(someMAC, ip, false), question(broadcast, someMAC, ip.Prev(), ip)) {
			for n := range frame {
				f.Add(frame[:n+1])
			}
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if seen, ok := parseFrame(frame); ok && (!seen.claims.IsValid() || seen.mac != [6]byte(frame[6:])) {
			t.Errorf("read as %+v", seen)
		}
	})
}
