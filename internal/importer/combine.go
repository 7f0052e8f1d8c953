package importer

import (
	"net/netip"
	"slices"

	"drover/internal/importer/draft"
)

// combine settles what no single format can know: which listeners are on floating
// addresses, and so move between the nodes.
func combine(imp *draft.Import) {
	c := imp.Config
	for _, ip := range imp.Floating {
		if c.Floating(ip) == nil {
			taken := func(name string) bool {
				return slices.ContainsFunc(c.Addresses, func(a *draft.Address) bool { return a.Name == name })
			}
			c.Addresses = append(c.Addresses, &draft.Address{Entry: draft.Entry{Name: draft.FreeName("front", taken)}, IPs: []netip.Addr{ip}})
		}
	}
	var listens []draft.Listen
	for _, b := range c.Balancers {
		listens = append(listens, b.Listen...)
	}
	if c.DNS != nil {
		listens = append(listens, c.DNS.Listen...)
	}
	noted := map[netip.Addr]bool{}
	for _, l := range listens {
		ip, err := netip.ParseAddr(l.Host)
		if err == nil && !ip.IsLoopback() && !ip.IsUnspecified() && !noted[ip] && c.Floating(ip) == nil {
			noted[ip] = true
			imp.Report.ToDo(l.From, "%s is no floating address, so only a node that has it answers there; to make it one, give --address %[1]s", ip)
		}
	}
}
