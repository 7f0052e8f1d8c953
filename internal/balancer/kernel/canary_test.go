package kernel

import (
	"net/netip"
	"slices"
	"testing"

	"drover/internal/config"
)

func TestCanaryHasItsShareOfTheSlots(t *testing.T) {
	for _, rest := range []int{1, 5, 300} {
		for _, percent := range []int{1, 10, 99} {
			offers := offersOf(slices.Repeat([]int{100}, 1+rest)...)
			for i := range offers {
				offers[i].Addr, offers[i].Weight = netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i+1)), 1
			}
			offers[0].Canary = percent
			var firsts []slot // a worker that keeps up makes a new round after each client
			for round := range 500 {
				firsts = append(firsts, slotsFor(config.LeastConnections, offers, round)[0])
			}
			for name, slots := range map[string][]slot{
				"round-robin": slotsFor(config.RoundRobin, offers, 0), "source": slotsFor(config.Source, offers, 0), "least-connections": firsts,
			} {
				var canary, all float64
				for _, s := range slots {
					all += float64(s.Weight)
					if s.Port == portOf(1) {
						canary += float64(s.Weight)
					}
				}
				if off := 100*canary/all - float64(percent); max(off, -off) > 0.9 {
					t.Errorf("%s: beside %d others, %d%% is off by %.2f", name, rest, percent, off)
				}
			}
		}
	}
}
