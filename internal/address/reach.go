package address

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"drover/internal/election"
)

// gatewaysEvery is how often the routes are looked at.
const gatewaysEvery = 5 * time.Second

// reaching is a wire's part in finding out whom this host reaches. See election.Reach.
type reaching struct {
	contacts  contacts
	nextRound time.Time
	routed    time.Time // when the gateways were last looked up
}

// noteContact takes in a frame from another host.
func (m *Manager) noteContact(now time.Time, w *wire, s sighting) {
	heard, answer := neighbour{s.claims, s.mac}, s.reply && s.to == w.link.mac
	f := m.floating[s.claims]
	switch {
	case f != nil:
		if f.want.VRRP == nil || m.isMember(s.mac) { // another router's answer says nothing of the holder
			w.contacts.meet(now, heard, floatingIP, answer)
		}
	case s.claims.IsUnspecified(), s.claims == s.about: // a host that probes or announces
	case m.isMember(s.mac):
		w.contacts.meet(now, heard, member, answer)
	case m.isFloating(s.about):
		w.contacts.meet(now, heard, client, answer)
	case answer || w.link.subnet(s.claims).IsValid():
		w.contacts.meet(now, heard, bystander, answer)
	}
}

// askContacts sends the questions that are due on a link. It reports whether to look for more hosts.
func (m *Manager) askContacts(now time.Time, w *wire) (search bool) {
	var (
		inquiry election.Inquiry // of all its addresses
		ips     []netip.Addr
	)
	due := m.isDue(now, w.nextRound)
	for _, f := range m.floats {
		i := slices.IndexFunc(f.sites, func(s site) bool { return s.link.index == w.link.index })
		if i < 0 {
			continue
		}
		own := f.want.Inquiry
		inquiry.Clients, inquiry.Search, inquiry.Keep = inquiry.Clients || own.Clients, inquiry.Search || own.Search, inquiry.Keep || own.Keep
		if !due {
			continue
		}
		ips = append(ips, f.want.IPs...)
		if own.Holder {
			w.contacts.want(f.sites[i].ip(), floatingIP)
		}
		if own.Seek.IsValid() && !m.isFloating(own.Seek) {
			w.contacts.want(own.Seek, sought)
		}
	}
	search = inquiry.Search && w.link.up && w.contacts.reach(netip.Addr{}, inquiry).Level < election.Hosts
	if !due {
		return search
	}
	if now.Sub(w.routed) >= gatewaysEvery {
		w.routed = now
		w.contacts.setGateways(slices.DeleteFunc(gatewaysOn(m.handle, w.link, ips), m.isFloating))
	}
	for _, n := range w.contacts.round(inquiry, m.isMember) {
		own := w.link.source(n.ip)
		if n.ip.Is4() && m.isFloating(n.ip) {
			own = netip.Addr{} // the holder need not have a route back
		}
		if own.IsValid() || n.ip.Is4() { // see sendQuestions
			w.send(question(n.mac, w.link.mac, own, n.ip))
		}
	}
	if search {
		w.sweep(now)
	}
	w.nextRound = now.Add(roundEvery)
	m.stepAt(w.nextRound)
	return search
}

// gatewaysOn finds the link's default gateway in each family of the IPs. Asking for one route
// costs the same however many the host has, and heeds its rules for that source.
func gatewaysOn(h *netlink.Handle, l *hostInterface, ips []netip.Addr) (gateways []netip.Addr) {
	// These are reserved, so only a default route leads there. Nothing is sent.
	for _, far := range []netip.Addr{netip.MustParseAddr("240.0.0.1"), netip.MustParseAddr("100::1")} {
		i := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Is4() == far.Is4() })
		if i < 0 {
			continue
		}
		options := &netlink.RouteGetOptions{OifIndex: l.index}
		if own := l.source(ips[i]); own.IsValid() && !own.IsLinkLocalUnicast() {
			options.SrcAddr = own.AsSlice()
		}
		routes, _ := h.RouteGetWithOptions(far.AsSlice(), options) // it fails if there is none
		for _, r := range routes {
			if ip, ok := netip.AddrFromSlice(r.Gw); ok && r.LinkIndex == l.index {
				gateways = append(gateways, ip.Unmap())
			}
		}
	}
	return gateways
}

// describeReach takes the worst of an address's links.
func (m *Manager) describeReach(f *float, state *State) {
	r := &state.Reach
	for _, s := range f.sites {
		w := m.wires[s.link.index]
		if w == nil {
			continue
		}
		here := w.contacts.reach(s.ip(), f.want.Inquiry)
		r.Level, r.Apart = min(cmp.Or(r.Level, here.Level), here.Level), r.Apart || here.Apart
		r.Missed, r.Found = cmp.Or(r.Missed, here.Missed), cmp.Or(r.Found, here.Found)
		state.LostGateway = cmp.Or(state.LostGateway, w.contacts.lostGateway())
	}
}
