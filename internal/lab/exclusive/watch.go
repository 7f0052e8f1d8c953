package exclusive

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"drover/internal/lab"
	"drover/internal/wakeup"
)

const lookEvery = 2 * time.Millisecond

// Watch looks at the hosts' kernels again and again. The function that it returns ends
// that, and fails if two of them have had the same one of the IPs.
func Watch(hosts []*lab.Host, ips ...netip.Addr) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var (
		running sync.WaitGroup
		overlap error
	)
	running.Go(func() {
		for overlap == nil && wakeup.Sleep(ctx, lookEvery) {
			overlap = look(hosts, ips)
		}
	})
	return func() error {
		cancel()
		running.Wait()
		return overlap
	}
}

// look asks the hosts in turn, so two that have an IP overlap only if the first still has it afterwards.
func look(hosts []*lab.Host, ips []netip.Addr) error {
	first := map[netip.Addr]*lab.Host{}
	for _, host := range hosts {
		for _, ip := range present(host, ips) {
			if other := first[ip]; other != nil && slices.Contains(present(other, ips), ip) {
				return fmt.Errorf("%s and %s both have %s at %s", other.Name, host.Name, ip, time.Now().Format(time.StampMilli))
			}
			first[ip] = host
		}
	}
	return nil
}

func present(host *lab.Host, ips []netip.Addr) []netip.Addr {
	has, _ := host.Addresses() // it fails as the host loses power
	return slices.DeleteFunc(has, func(ip netip.Addr) bool { return !slices.Contains(ips, ip) })
}
