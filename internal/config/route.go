package config

import "strings"

// Route is a rule for the requests, or in mode tcp the connections, that meet all
// of its conditions. What it leaves unsaid has been taken from its balancer.
type Route struct {
	Name  string
	Hosts []string // in lower case; "*.NAME" is every name below NAME
	Paths []string // prefixes of whole segments, with no final slash
	Exact bool     // Paths are whole ones; only with HTTP.Literal
	ALPN  []string
	From  Subnets
	When  *Condition
	Like  string // an earlier route, whose backends and handling hold in place of all below

	Backends []Backend // none: those of the balancer
	Balance  Balance
	Check    Check
	Greeting Greeting
	Handling Handling
}

// Greeting is how connections to backends begin.
type Greeting struct {
	SendProxy ProxyVersion
	TLS       *BackendTLS
}

// ProxyVersion is a version of the PROXY protocol, or empty for none.
type ProxyVersion string

// The versions of the PROXY protocol.
const (
	ProxyV1 ProxyVersion = "v1"
	ProxyV2 ProxyVersion = "v2"
)

// RoutePool is the name under which a route's own backends appear.
func (b Balancer) RoutePool(r Route) string { return b.Name + "/" + r.Name }

// Pools returns the balancer, and then a balancer for each route that has
// backends of its own. Those have RouteOf set, and must not listen themselves.
func (b Balancer) Pools() []Balancer {
	pools := []Balancer{b}
	for _, r := range b.Routes {
		if len(r.Backends) > 0 {
			p := b
			p.Name, p.RouteOf, p.Routes = b.RoutePool(r), b.Name, nil
			p.Backends, p.Balance, p.Check, p.Greeting, p.Handling = r.Backends, r.Balance, r.Check, r.Greeting, r.Handling
			pools = append(pools, p)
		}
	}
	return pools
}

// HostMatches reports whether a name in lower case fits one of Route.Hosts.
func HostMatches(pattern, name string) bool {
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return len(name) > len(suffix) && strings.HasSuffix(name, suffix)
	}
	return name == pattern
}

// WildcardFor is the wildcard that stands for a name's first label, or "" if it has only one.
func WildcardFor(name string) string {
	if dot := strings.IndexByte(name, '.'); dot > 0 {
		return "*" + name[dot:]
	}
	return ""
}

// PathMatches reports whether a path lies at or below one of Route.Paths.
func PathMatches(prefix, path string) bool {
	rest, ok := strings.CutPrefix(path, prefix)
	return ok && (rest == "" || rest[0] == '/')
}
