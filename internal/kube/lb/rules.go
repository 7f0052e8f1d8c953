package lb

import (
	"net/netip"
	"slices"

	"drover/internal/config"
)

// Rules are what planning needs of a config. They hold no file and no password.
type Rules struct {
	Kubernetes    *config.Kubernetes // without its kubeconfig
	NodeSelectors []string
	// The rest is what the config has taken for itself.
	Addresses int
	Floating  []netip.Addr
	Listens   []config.Listen
	Ports     config.Ports
}

// RulesOf takes a config that has the key kubernetes.
func RulesOf(cfg *config.Config) *Rules {
	r := &Rules{
		Kubernetes: new(*cfg.Kubernetes), NodeSelectors: cfg.NodeSelectors(),
		Addresses: len(cfg.Addresses), Listens: cfg.Listens(), Ports: cfg.Ports,
	}
	r.Kubernetes.Kubeconfig = nil
	for _, a := range cfg.Addresses {
		r.Floating = append(r.Floating, a.IPs...)
	}
	return r
}

func (r *Rules) isFloating(ip netip.Addr) bool {
	return slices.Contains(r.Floating, ip.Unmap().WithZone(""))
}
