package config

import (
	"slices"

	"drover/internal/escape"
)

// Path is what carries a balancer's traffic.
type Path string

// The paths.
const (
	PathProxy  Path = "proxy"
	PathKernel Path = "kernel"
)

// Copies is the TCP port, on a node's own address, on which it takes copies of
// the kernel path's flows.
func (p Ports) Copies() uint16 { return uint16(p) }

// UsesKernel reports whether some balancer asks for the kernel path.
func (c *Config) UsesKernel() bool {
	return slices.ContainsFunc(c.Balancers, func(b Balancer) bool { return b.Path == PathKernel })
}

// NeedsProxy names a setting that the kernel path cannot honour, if there is one.
func (b Balancer) NeedsProxy() string {
	limited := func(backend Backend) bool { return backend.MaxConnections > 0 }
	switch limits := b.Policy.Limits; {
	case b.Mode == ModeHTTP:
		return "mode http has to read the requests"
	case b.TLS != nil, b.Greeting.TLS != nil:
		return "TLS has to be spoken by the proxy"
	case len(b.Routes) > 0, b.Handling.Reject, len(b.Handling.RequestRules) > 0, len(b.Handling.HashBy) > 0:
		return "routes and rules are applied by the proxy"
	case b.Clients != nil:
		return "the list of allowed clients is applied by the proxy"
	case len(b.AcceptProxy) > 0, b.Greeting.SendProxy != "":
		return "the PROXY protocol has to be spoken by the proxy"
	case limits.PerBackend > 0, limits.Connections > 0 && b.Mode != ModeUDP, slices.ContainsFunc(b.Backends, limited):
		return "limits on connections are kept by the proxy"
	case b.Policy.Passive.Errors > 0:
		return "the passive check is made by the proxy"
	case b.Policy.Redial, b.Policy.Affinity > 0:
		return "a client is kept waiting for a pod, or with its pod, by the proxy"
	}
	return ""
}

// dataPath reads the key path, once the rest of the balancer is known.
func (v value) dataPath(b Balancer) Path {
	path := choice(v, PathProxy, PathKernel)
	if reason := b.NeedsProxy(); path == PathKernel && reason != "" {
		v.warnf("has no effect: %s", reason)
	}
	for _, a := range v.d.cfg.Addresses {
		reaches := func(l Listen) bool { return l.Floating == a.Name || slices.ContainsFunc(a.IPs, l.Covers) }
		if path == PathKernel && a.Exclusive && slices.ContainsFunc(b.Listen, reaches) {
			v.errorf("the kernel path keeps connections beyond their holder's lease, and the address %s is exclusive; use `path: proxy`", escape.Quote(a.Name))
		}
	}
	return path
}
