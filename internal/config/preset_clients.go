package config

import (
	"net/netip"
	"slices"
	"strings"
)

// machineSubnets lists the addresses of the machines that are given by IP or by a range.
func (v presetView) machineSubnets() (subnets []netip.Prefix) {
	for _, host := range v.Hosts {
		if ip, ok := parseIP(strings.TrimSpace(host.Address)); ok {
			subnets = append(subnets, netip.PrefixFrom(ip, ip.BitLen()))
		}
	}
	if first, within, ok := parseRange(strings.TrimSpace(v.Scan)); ok {
		subnets = append(subnets, cover(first, within)...)
	}
	return subnets
}

// cover returns the fewest subnets that hold exactly a range, or the start of one that is too large to scan.
func cover(first netip.Addr, within func(netip.Addr) bool) (subnets []netip.Prefix) {
	for ip, count := first, 0; ip.IsValid() && within(ip) && count <= MaxScan; ip, count = ip.Next(), count+1 {
		next := netip.PrefixFrom(ip, ip.BitLen())
		for len(subnets) > 0 {
			last := subnets[len(subnets)-1]
			both := netip.PrefixFrom(last.Addr(), last.Bits()-1)
			if last.Bits() != next.Bits() || both != both.Masked() {
				break
			}
			subnets, next = subnets[:len(subnets)-1], both
		}
		subnets = append(subnets, next)
	}
	return subnets
}

// MachineSources is what the machines connect from.
func (v presetView) MachineSources() []string { return subnetTexts(v.machineSubnets()) }

// PublicSources is those of MachineSources that may not use the forwards by default.
func (v presetView) PublicSources() []string {
	return subnetTexts(slices.DeleteFunc(v.machineSubnets(), func(p netip.Prefix) bool { return p.Addr().IsPrivate() }))
}

// MachineConfigListen is where port 22623 is open. In a family in which no machine
// is known it stays closed, so that a dual-stack machine goes on to the other.
func (v presetView) MachineConfigListen() []string {
	var listens []string
	subnets := v.machineSubnets()
	for _, text := range v.Address {
		ip, ok := parseIP(strings.TrimSpace(text))
		if ok && slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Addr().Is4() == ip.Is4() }) {
			listens = append(listens, netip.AddrPortFrom(ip, 22623).String())
		}
	}
	if len(listens) == 0 || len(listens) == len(v.Address) {
		return []string{"api:22623"}
	}
	return listens
}

func subnetTexts(subnets []netip.Prefix) (texts []string) {
	for _, p := range subnets {
		if p.IsSingleIP() {
			texts = append(texts, p.Addr().String())
		} else {
			texts = append(texts, p.String())
		}
	}
	return texts
}
