package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

const (
	// surveyEvery catches what the kernel's address events do not: routes.
	surveyEvery = 10 * time.Second
	// surveyPause bounds the work on a host whose addresses never rest.
	surveyPause = 250 * time.Millisecond
	// fleetingLifetime is shorter than any lease. An address that has so little
	// left is a floating one, or about to go.
	fleetingLifetime = 5
)

// keepSurveying follows the host's addresses.
func (m *Mesh) keepSurveying(ctx context.Context) {
	watching := make(chan struct{}, 1) // full while a watch runs
	for going := true; going; going = wakeup.Wait(ctx, m.wakeSurvey, surveyEvery) {
		select {
		case watching <- struct{}{}:
			m.watchAddresses(ctx, func() { <-watching })
		default:
		}
		m.survey()
		wakeup.Sleep(ctx, surveyPause)
	}
}

// watchAddresses asks for a survey whenever an address comes or goes, except a
// floating one, which is renewed several times a second.
func (m *Mesh) watchAddresses(ctx context.Context, ended func()) {
	ctx, cancel := context.WithCancel(ctx)
	updates := make(chan netlink.AddrUpdate, 16)
	if err := netlink.AddrSubscribe(updates, ctx.Done()); err != nil {
		m.log.Debug("cannot watch the host's addresses", "error", err)
		close(updates)
	}
	go func() {
		defer ended()
		defer cancel()
		for update := range updates {
			addr, _ := netip.AddrFromSlice(update.LinkAddress.IP)
			m.mu.Lock()
			floating := slices.Contains(m.floating, addr.Unmap())
			m.mu.Unlock()
			if !floating && !addr.IsLinkLocalUnicast() {
				wakeup.Raise(m.wakeSurvey)
			}
		}
	}()
}

func (m *Mesh) survey() {
	m.mu.Lock()
	seeds := m.seeds.resolved()
	m.mu.Unlock()
	locals, err := listLocals(seeds)
	if err != nil {
		m.log.Debug("cannot list the host's addresses", "error", err)
		wakeup.Raise(m.wakeSurvey) // a listing that a change interrupted may lack any address
	}
	m.update(func() {
		if err == nil || m.locals == nil {
			m.locals = locals
		}
		m.noteFloating()
		m.chooseAddress()
	})
}

// noteFloating keeps an address that a reload dropped on the list for as long
// as it lingers on the host.
func (m *Mesh) noteFloating() {
	m.floating = slices.DeleteFunc(m.floating, func(a netip.Addr) bool { return !m.isLocal(a) })
	for _, address := range m.config.Addresses {
		m.floating = append(m.floating, address.IPs...)
	}
	m.floating = sortedSet(m.floating)
}

func (m *Mesh) isLocal(addr netip.Addr) bool {
	return slices.ContainsFunc(m.locals, func(l local) bool { return l.addr() == addr })
}

func (m *Mesh) clues() clues {
	return clues{
		network: m.config.Network, floating: m.floating, listed: m.seeds.resolved(),
		beacons: m.beacons, current: m.roster.self.Addr,
	}
}

func (m *Mesh) chooseAddress() {
	m.roster.self.Addr = m.clues().choose(m.locals)
	switch {
	case m.roster.self.Addr.IsValid():
		m.troubles = m.troubles.With(notice.NoAddress, nil)
	case len(m.config.Network) > 0:
		m.troubles = m.troubles.With(notice.NoAddress, fmt.Errorf("waiting for an address: this host has none of its own in `network` (%s)", phrase.Join(m.config.Network, ", ")))
	default:
		m.troubles = m.troubles.With(notice.NoAddress,
			errors.New("waiting for an address: this host has none that other nodes could reach; if it has, name its subnet as `network`"))
	}
}

// listLocals asks the kernel for the host's addresses, by interface. Even with
// an error it returns what it got.
func listLocals(seeds []netip.Addr) ([]local, error) {
	addrs, addrErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	interfaces, linkErr := net.Interfaces()
	byIndex := map[int]net.Interface{}
	for _, i := range interfaces {
		byIndex[i.Index] = i
	}
	// The routes are only asked about these, and nothing is sent to them.
	outside := routedThrough([]netip.Addr{netip.MustParseAddr("192.0.2.254"), netip.MustParseAddr("3fff::1")})
	toSeeds := routedThrough(seeds)

	var locals []local
	for _, a := range addrs {
		ip, _ := netip.AddrFromSlice(a.IP)
		bits, size := a.Mask.Size()
		link, ip := byIndex[a.LinkIndex], ip.Unmap()
		way := exit{a.LinkIndex, ip.Is4()}
		locals = append(locals, local{
			prefix: netip.PrefixFrom(ip, bits), ifindex: a.LinkIndex, ifname: link.Name,
			unusable: a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0,
			// IFA_F_SECONDARY is IFA_F_TEMPORARY in IPv6.
			borrowed: a.Flags&(unix.IFA_F_SECONDARY|unix.IFA_F_DEPRECATED) != 0 || bits == size ||
				a.ValidLft > 0 && a.ValidLft < fleetingLifetime,
			up:           link.Flags&net.FlagRunning != 0,
			defaultRoute: outside[way], routesToSeed: toSeeds[way],
		})
	}
	slices.SortStableFunc(locals, func(a, b local) int { return cmp.Compare(a.ifindex, b.ifindex) })
	return locals, cmp.Or(addrErr, linkErr)
}

// exit is an interface, for one address family.
type exit struct {
	ifindex int
	ipv4    bool
}

func routedThrough(targets []netip.Addr) map[exit]bool {
	exits := map[exit]bool{}
	for _, target := range targets {
		routes, _ := netlink.RouteGet(target.AsSlice()) // no route is an answer too
		for _, route := range routes {
			exits[exit{route.LinkIndex, target.Is4()}] = true
		}
	}
	return exits
}
