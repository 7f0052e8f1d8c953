package address

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"drover/internal/config"
)

// Interfaces is the host's links as a Manager would see them. Its methods change nothing.
type Interfaces struct{ links []*hostInterface }

// Place is where one IP belongs on this host.
type Place struct {
	IP        netip.Addr
	Index     int
	Interface string
	Up        bool
	Present   bool // the host has the IP now
	Permanent bool // and with no lifetime, so not from drover
}

// ReadInterfaces reads the interfaces once.
func ReadInterfaces(cfg *config.Config) (Interfaces, error) {
	links, err := scanLinks(&netlink.Handle{}, cfg.IsFloating)
	return Interfaces{links}, err
}

// MACs lists the host's hardware addresses.
func (s Interfaces) MACs() (macs []string) {
	for _, l := range s.links {
		if l.ethernet {
			macs = append(macs, net.HardwareAddr(l.mac[:]).String())
		}
	}
	return macs
}

// Subnets lists the host's own addresses, without the link-local ones.
func (s Interfaces) Subnets() (own []netip.Prefix) {
	for _, l := range s.links {
		own = append(own, l.own...)
	}
	return slices.DeleteFunc(own, func(p netip.Prefix) bool { return p.Addr().IsLinkLocalUnicast() })
}

// Locate says where each IP of an address belongs, or why there is no place.
func (s Interfaces) Locate(a config.Address) ([]Place, error) {
	sites, err := locate(a, s.links)
	places := make([]Place, len(sites))
	for i, at := range sites {
		places[i] = Place{IP: at.named, Index: at.link.index, Interface: at.link.name, Up: at.link.up}
		for _, l := range s.links {
			j := slices.IndexFunc(l.floating, func(f assigned) bool { return f.prefix.Addr() == at.ip() })
			if j >= 0 && (l == at.link || !at.ip().IsLinkLocalUnicast()) {
				places[i].Present, places[i].Permanent = true, l.floating[j].permanent
			}
		}
	}
	return places, err
}

// Ask lists the MACs that answer ARP or NDP for each place's IP. An IP on a link
// that has neither is left out. It needs CAP_NET_RAW.
func (s Interfaces) Ask(ctx context.Context, places []Place) (map[netip.Addr][]string, error) {
	const rounds, pause = 3, 100 * time.Millisecond
	seen, wires, answers := make(chan sighting, 1024), map[int]*wire{}, map[netip.Addr][]string{}
	for _, l := range s.links {
		wires[l.index] = &wire{link: l}
		defer wires[l.index].close()
	}
	places = slices.DeleteFunc(slices.Clone(places), func(p Place) bool { return wires[p.Index] == nil || !wires[p.Index].link.ethernet })
	for _, p := range places {
		if err := wires[p.Index].open(p.IP, seen); err != nil {
			return nil, err
		}
		answers[p.IP] = []string{}
	}
	unanswered := func(p Place) bool { return len(answers[p.IP]) == 0 }
	for round := 0; round < rounds && slices.ContainsFunc(places, unanswered); round++ {
		for _, p := range places {
			wires[p.Index].probe(p.IP.WithZone(""))
		}
		for over := time.After(pause); over != nil; {
			select {
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			case <-over:
				over = nil
			case frame := <-seen:
				mac := net.HardwareAddr(frame.mac[:]).String()
				for _, p := range places {
					if p.IP.WithZone("") == frame.claims && p.Index == frame.index && !slices.Contains(answers[p.IP], mac) {
						answers[p.IP] = append(answers[p.IP], mac)
					}
				}
			}
		}
	}
	return answers, nil
}

// Admit fails if the host lacks an interface that an address needs.
func (s Interfaces) Admit(a config.Address) error {
	for _, name := range tracked(a) {
		if _, err := named(s.links, name); err != nil {
			return err
		}
	}
	_, err := locate(a, s.links)
	return err
}
