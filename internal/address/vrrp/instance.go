package vrrp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/phrase"
)

const (
	// maxComplaints bounds the memory and the warnings that forged sources cause.
	maxComplaints  = 8
	complaintLasts = 30 * time.Second

	onLinkHops = 255
	// droverClass is the traffic class of our adverts: DSCP 51, from the pool for
	// local use, beside the 48 of other routers. It shows that an advert is a
	// drover's, which its source does not: that may be a link-local address, or
	// on another network than the one where nodes talk. The advert itself has
	// no room for a mark, since keepalived drops one of any other length.
	droverClass = 51 << 2
)

// packet is a VRRP packet and what matters of its IP header.
type packet struct {
	route
	hops, class int
	payload     []byte
}

// instance is the router together with the rules for what it may hear, and
// the form of what it sends. It is as pure as the router.
type instance struct {
	router
	name       string
	addrs      [families][]netip.Addr
	members    []netip.Addr
	complaints map[netip.Addr]complaint // by sender
}

type complaint struct {
	notice.Warning
	until time.Time
}

func newInstance(address config.Address) *instance {
	in := &instance{router: router{VRRP: *address.VRRP}, name: address.Name, complaints: map[netip.Addr]complaint{}}
	// RFC 9568 5.2.9: a link-local address goes first.
	for _, linkLocal := range []bool{true, false} {
		for _, ip := range address.Advertised() {
			if ip.IsLinkLocalUnicast() == linkLocal {
				in.addrs[familyOf(ip)] = append(in.addrs[familyOf(ip)], ip)
			}
		}
	}
	return in
}

func group(f family) netip.Addr {
	return netip.MustParseAddr([families]string{"224.0.0.18", "ff02::12"}[f])
}

// packets is one advert for each IP version and receiver.
func (in *instance) packets(priority uint8) []packet {
	var packets []packet
	receivers := in.Peers
	if in.Multicast {
		receivers = []netip.Addr{group(ipv4), group(ipv6)}
	}
	for _, to := range receivers {
		f := familyOf(to)
		if len(in.addrs[f]) == 0 || to == in.sources[f] || in.complaints[to].Code == notice.VRRPCollision {
			continue
		}
		a := advert{in.Version, in.ID, priority, in.Interval, in.addrs[f], passwordAuth(in.Password)}
		r := route{in.sources[f], to}
		packets = append(packets, packet{r, onLinkHops, droverClass, a.encode(r, in.PlainChecksum)})
	}
	return packets
}

// receive applies RFC 9568 section 7.1 and hands what passes to the router.
func (in *instance) receive(p packet, now time.Time) {
	f := familyOf(p.from)
	a, err := decode(p.payload, p.route)
	if a.id != in.ID || p.from == in.sources[f] || len(in.addrs[f]) == 0 {
		return
	}
	complain := func(code notice.Code, format string, args ...any) time.Time {
		until := now.Add(max(complaintLasts, 4*a.interval))
		if _, known := in.complaints[p.from]; known || len(in.complaints) < maxComplaints {
			in.complaints[p.from] = complaint{code.Warn("%s: the VRRP router at %s %s", in.name, p.from, fmt.Sprintf(format, args...)), until}
		}
		return until
	}
	if err != nil {
		complain(notice.VRRPMismatch, "is ignored: it sends %v", err)
		return
	}
	ours := func(ip netip.Addr) bool { return slices.Contains(in.addrs[f], ip) }
	theirs := func(ip netip.Addr) bool { return slices.Contains(a.addrs, ip) }
	fromDrover, mismatch := p.class&^3 == droverClass, in.mismatch(p, a)
	sameList := all(a.addrs, ours) && all(in.addrs[f], theirs)

	switch {
	case !slices.ContainsFunc(a.addrs, ours) && p.to.IsMulticast() != in.Multicast:
		// Neither of us acts on what the other sends.
	case !slices.ContainsFunc(a.addrs, ours):
		until := complain(notice.VRRPCollision, "uses the same ID %d for other addresses (%s); give one of the two another ID", in.ID, list(a.addrs))
		// keepalived from 2.3.3 on would obey our adverts and drop its addresses.
		if in.Multicast && mismatch == nil && !fromDrover && until.After(in.quietUntil) {
			in.quietUntil = until
		}
	case slices.Contains(in.members, p.from) || fromDrover && (a.priority == in.Priority || a.priority == priorityResign && !in.isRival(p.from)):
		in.hearMember(p.from, a.priority)
	case mismatch != nil:
		complain(notice.VRRPMismatch, "is ignored, so both may hold the address: %v", mismatch)
	default:
		delete(in.complaints, p.from)
		if !sameList {
			// keepalived up to 2.3.2 drops an advert with another list.
			complain(notice.VRRPMismatch, "lists %s where this cluster lists %s, and is left to be master", list(a.addrs), list(in.addrs[f]))
		}
		in.hear(claim{p.from, a.priority, a.interval, !sameList}, now)
	}
}

func (in *instance) isRival(addr netip.Addr) bool { return in.rivals[familyOf(addr)].from == addr }

// mismatch says why an advert must be dropped, as its sender drops ours.
func (in *instance) mismatch(p packet, a advert) error {
	switch {
	case p.to.IsMulticast() && !in.Multicast:
		return errors.New("it uses multicast and this cluster unicast")
	case !p.to.IsMulticast() && in.Multicast:
		return errors.New("it uses unicast and this cluster multicast")
	case in.Multicast && p.hops != onLinkHops: // keepalived's IPv6 unicast starts lower
		return fmt.Errorf("its adverts arrive with a TTL other than %d", onLinkHops)
	case a.version != in.Version:
		return fmt.Errorf("it speaks version %d and this cluster version %d", a.version, in.Version)
	case a.version == 2 && a.auth != passwordAuth(in.Password):
		return errors.New("its password is not this cluster's")
	case a.version == 2 && a.interval != in.Interval:
		return fmt.Errorf("its interval is %s and this cluster's %s", a.interval, in.Interval)
	}
	return nil
}

// warnings drops the complaints that have lapsed, and lists the rest.
func (in *instance) warnings(now time.Time) notice.Warnings {
	maps.DeleteFunc(in.complaints, func(_ netip.Addr, c complaint) bool { return !now.Before(c.until) })
	var warnings notice.Warnings
	for _, c := range in.complaints {
		warnings = append(warnings, c.Warning)
	}
	slices.SortFunc(warnings, func(a, b notice.Warning) int { return cmp.Compare(a.Message, b.Message) })
	return warnings
}

func all(addrs []netip.Addr, ok func(netip.Addr) bool) bool {
	return !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return !ok(a) })
}

func list(addrs []netip.Addr) string {
	const most = 4
	return strings.Join(phrase.AtMost(most, phrase.Each(addrs, netip.Addr.String)), ", ")
}
