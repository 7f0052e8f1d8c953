package torture

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"

	"drover/internal/lab"
)

// ErrMoves is an address that moved more often than its fault allows.
var ErrMoves = errors.New("an address moved too often")

// moves counts how often a node's kernel gained each floating IP. So no move is
// too brief to count, and none depends on what drover says of it.
type moves struct {
	mu      sync.Mutex
	gains   map[netip.Addr]int
	watches map[*lab.Host]chan struct{}
}

func newMoves() *moves {
	return &moves{gains: map[netip.Addr]int{}, watches: map[*lab.Host]chan struct{}{}}
}

// watch follows a host that has just booted, in place of its earlier boot.
func (m *moves) watch(host *lab.Host) error {
	m.forget(host)
	m.watches[host] = make(chan struct{})
	updates := make(chan netlink.AddrUpdate, 64)
	if err := host.Do(func() error { return netlink.AddrSubscribe(updates, m.watches[host]) }); err != nil {
		return err
	}
	go func() {
		has := map[netip.Addr]bool{}
		for u := range updates {
			ip, _ := netip.AddrFromSlice(u.LinkAddress.IP)
			ip = ip.Unmap()
			if u.NewAddr && !has[ip] { // else its lifetime was renewed
				m.add(1, ip)
			}
			has[ip] = u.NewAddr
		}
	}()
	return nil
}

func (m *moves) forget(host *lab.Host) {
	if done := m.watches[host]; done != nil {
		close(done)
	}
	delete(m.watches, host)
}

func (m *moves) add(count int, ips ...netip.Addr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, ip := range ips {
		m.gains[ip] += count
	}
}

// take returns the most moves of one IP since the last call, and fails if they are
// over the bound. The spare address is left out, as applies bring it back.
func (m *moves) take(bound int) (most int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, ip := range []netip.Addr{front, front6, apps, outer} {
		most = max(most, m.gains[ip])
		if m.gains[ip] > bound {
			err = errors.Join(err, fmt.Errorf("%w: %s did %d times, and the bound is %d", ErrMoves, ip, m.gains[ip], bound))
		}
	}
	clear(m.gains)
	return most, err
}
