package config

import (
	"net/netip"

	"drover/internal/escape"
)

// witnessLabel marks the node that the key witness names, so that it is known wherever labels are.
const witnessLabel = "drover/witness"

// Witness reports whether a node with these labels only votes.
func (l Labels) Witness() bool { return l[witnessLabel] == "true" }

// Admits reports whether a node with these labels may run the store. A witness always may.
func (s Store) Admits(labels Labels) bool { return labels.Witness() || s.Where.Matches(labels) }

// WithoutTraffic is the config as a witness's worker runs it.
func (c *Config) WithoutTraffic() *Config {
	idle := *c
	idle.Addresses = nil
	idle.Balancers = nil
	idle.DNS = nil
	return &idle
}

// witness must follow labels, as its rule overrides theirs.
func (d *decoder) witness(v value) {
	const want = "one node's short host name, or its IP address"
	text, ok := v.scalar(want)
	if !ok {
		return
	}
	rule := LabelRule{Labels: Labels{witnessLabel: "true"}}
	ip, isIP := parseIP(text)
	switch {
	case isIP:
		rule.Subnet = netip.PrefixFrom(ip, ip.BitLen())
	case isHostName(text):
		rule.Pattern = text
		v.warnIfNotShort(text)
	default:
		v.mismatch(want)
	}
	switch {
	case d.cfg.Nodes.Count > 0 && d.cfg.Nodes.Count < 3:
		v.errorf("a witness is a third node, but `nodes` has %d; list it there too, or count it", d.cfg.Nodes.Count)
	case isIP && d.onlyIPSeeds() && !d.seeds[host{ip: ip}]:
		v.warnf("%s is not under `nodes`", escape.Quote(text))
	}
	d.cfg.Witness = text
	d.cfg.Labels = append(d.cfg.Labels, rule)
}

func (d *decoder) onlyIPSeeds() bool {
	for seed := range d.seeds {
		if !seed.ip.IsValid() {
			return false
		}
	}
	return len(d.seeds) > 0
}
