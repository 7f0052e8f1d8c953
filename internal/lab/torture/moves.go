package torture

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
)

// ErrMoves is an address that moved more often than its fault allows.
var ErrMoves = errors.New("an address moved too often")

// counted lists the IPs whose moves are bounded. The spare one is not, as applies bring it back.
var counted = []netip.Addr{front, front6, apps, outer}

// moves counts how often each floating IP went to another node: that node's kernel gained
// it, and the node told the network. Neither is enough alone. A node whose link returns may
// have the IP in silence, and two holders repeat their announcements in turn.
type moves struct {
	watches  map[*lab.Host]chan struct{}
	captures []*lab.Capture

	mu       sync.Mutex
	tenures  map[tenure]bool // those that last; true once announced
	claimant map[netip.Addr]*lab.Host
	counts   map[netip.Addr]int
}

// A tenure is one host's having one IP.
type tenure struct {
	host *lab.Host
	ip   netip.Addr
}

func newMoves() *moves {
	return &moves{
		watches: map[*lab.Host]chan struct{}{}, tenures: map[tenure]bool{},
		claimant: map[netip.Addr]*lab.Host{}, counts: map[netip.Addr]int{},
	}
}

// listen hears the nodes' announcements on the observer's network.
func (m *moves) listen(observer *lab.Host, nodes []*cluster.Node) error {
	nodes = slices.Clone(nodes)
	capture, err := observer.Capture(func(f lab.Frame) bool {
		for _, n := range nodes {
			if slices.Contains(counted, f.Claimed()) && n.Sent(f) {
				m.announced(tenure{n.Host, f.Claimed()})
			}
		}
		return false
	})
	if err == nil {
		m.captures = append(m.captures, capture)
	}
	return err
}

func (m *moves) announced(t tenure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, lasts := m.tenures[t]
	if !lasts {
		return // the kernel's word is on its way, and so is another announcement
	}
	if !before && m.claimant[t.ip] != t.host {
		m.counts[t.ip]++
	}
	m.tenures[t], m.claimant[t.ip] = true, t.host
}

// note records that a kernel has an IP, which it repeats at each renewal, or has it no more.
func (m *moves) note(t tenure, has bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, known := m.tenures[t]
	if !has {
		delete(m.tenures, t)
	} else if !known {
		m.tenures[t] = false
	}
}

func (m *moves) close() {
	for host := range m.watches {
		m.forget(host)
	}
	for _, capture := range m.captures {
		_ = capture.Close() // it has kept nothing
	}
}

// watch follows a host that has just booted, in place of its earlier boot.
func (m *moves) watch(host *lab.Host) error {
	m.forget(host)
	for _, ip := range counted {
		m.note(tenure{host, ip}, false)
	}
	m.watches[host] = make(chan struct{})
	updates := make(chan netlink.AddrUpdate, 64)
	if err := host.Do(func() error { return netlink.AddrSubscribe(updates, m.watches[host]) }); err != nil {
		return err
	}
	go func() {
		for u := range updates {
			ip, _ := netip.AddrFromSlice(u.LinkAddress.IP)
			m.note(tenure{host, ip.Unmap()}, u.NewAddr)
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

// excuse takes back one move of each IP.
func (m *moves) excuse(ips ...netip.Addr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, ip := range ips {
		m.counts[ip]--
	}
}

// take returns the most moves of one IP since the last call, and fails if they are
// over the bound.
func (m *moves) take(bound int) (most int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, ip := range counted {
		most = max(most, m.counts[ip])
		if m.counts[ip] > bound {
			err = errors.Join(err, fmt.Errorf("%w: %s did %d times, and the bound is %d", ErrMoves, ip, m.counts[ip], bound))
		}
	}
	clear(m.counts)
	return most, err
}
