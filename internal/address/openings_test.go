package address

import (
	"net/netip"
	"slices"
	"testing"
)

func FuzzParseOpening(f *testing.F) {
	ports := []byte{0x9c, 0x40, 0, 80}
	v4 := slices.Concat([]byte{0x46}, make([]byte, 11), ip4.Prev().AsSlice(), ip4.AsSlice(), make([]byte, 4), ports) // with an option
	v6 := slices.Concat([]byte{0x60}, make([]byte, 7), ip6.Prev().AsSlice(), ip6.AsSlice(), ports)
	for ip, packet := range map[netip.Addr][]byte{ip4: v4, ip6: v6} {
		want := Connection{Server: netip.AddrPortFrom(ip, 80), Client: netip.AddrPortFrom(ip.Prev(), 40000)}
		if got, _ := parseOpening(packet); got != want {
			f.Errorf("got %v, want %v", got, want)
		}
		for n := range packet {
			f.Add(packet[:n])
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if c, ok := parseOpening(packet); ok && (!c.Client.IsValid() || c.Client.Addr().Is4() != c.Server.Addr().Is4()) {
			t.Errorf("read as %+v", c)
		}
	})
}
