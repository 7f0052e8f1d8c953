package ingress

import (
	"crypto/tls"
	"maps"
	"net/http"
	"slices"
	"time"

	"drover/internal/config"
)

const (
	// BalancerName has a colon, which the names in a config cannot have.
	BalancerName = "ingress:http"
	// PlainPort takes HTTP.
	PlainPort = 80
	// TLSPort takes HTTPS.
	TLSPort = 443

	checkInterval = 2 * time.Second
)

// Balancer serves the Table. It has no listeners yet.
func (t Table) Balancer(opened Opened) config.Balancer {
	b := config.DefaultHTTPBalancer()
	b.Name, b.Check.Interval, b.Policy.Redial, b.HTTP.Literal = BalancerName, checkInterval, true, true
	b.TLS = t.tls(opened)
	r := router{Table: t, balancer: &b, named: map[string]bool{}}
	r.addHosts(false)
	r.addHosts(true)
	for _, rule := range t.Rules {
		if rule.Host == "" {
			r.add(rule, nil)
		}
	}
	b.Handling.Respond = &config.Page{Status: http.StatusNotFound}
	return b
}

// HostNames lists the hosts in order.
func (t Table) HostNames() []string { return slices.Sorted(maps.Keys(t.Hosts)) }

type router struct {
	Table
	balancer *config.Balancer
	named    map[string]bool // the routes that have backends
}

// addHosts routes all requests for the names, or for the wildcards. Rules for a wider host
// hold too, but only those of the same namespace: no request falls through to another's pods.
func (r router) addHosts(wildcards bool) {
	patterns := map[string][]string{} // by namespace
	var all []string
	for _, host := range r.HostNames() {
		if isWildcard(host) == wildcards {
			namespace := r.Hosts[host].Namespace
			patterns[namespace], all = append(patterns[namespace], host), append(all, host)
		}
	}
	for _, rule := range r.Rules {
		hosts := slices.DeleteFunc(slices.Clone(patterns[rule.Namespace]), func(host string) bool { return !covers(rule.Host, host) })
		if len(hosts) > 0 {
			r.add(rule, hosts)
		}
	}
	if len(all) > 0 {
		r.balancer.Routes = append(r.balancer.Routes, config.Route{Hosts: all, Handling: config.Handling{Respond: &config.Page{Status: http.StatusNotFound}}})
	}
}

func (r router) add(rule Rule, hosts []string) {
	route := config.Route{Name: rule.Pool, Hosts: hosts, Exact: rule.Kind == Exact}
	if rule.Path != "" {
		route.Paths = []string{rule.Path}
	}
	route.Handling = r.balancer.Handling
	if rule.Redirect {
		route.Name += "+https"
		route.Handling.Redirect = config.RedirectToHTTPS(http.StatusPermanentRedirect)
	}
	switch pods := r.Pools[rule.Pool]; {
	case len(pods) == 0:
		route.Handling.Respond = &config.Page{Status: http.StatusServiceUnavailable}
	case r.named[route.Name]:
		route.Like = route.Name
	default:
		r.named[route.Name] = true
		route.Balance, route.Check = r.balancer.Balance, r.balancer.Check
		for _, pod := range pods {
			route.Backends = append(route.Backends, config.Backend{Kind: config.BackendStatic, IP: pod.Addr(), Port: pod.Port(), Weight: 1})
		}
	}
	r.balancer.Routes = append(r.balancer.Routes, route)
}

func (t Table) tls(opened Opened) *config.TLS {
	pairs := map[string]config.KeyPair{}
	for name, secret := range opened {
		pairs[name] = config.KeyPair{Cert: &config.File{Data: secret.Chain}, Key: &config.File{Data: secret.Key}}
	}
	byName := map[string]config.KeyPair{"": pairs[t.Fallback]}
	for name, host := range t.Hosts {
		if wider := t.Hosts[config.WildcardFor(name)]; host.Secret == "" && wider.Namespace == host.Namespace {
			host = wider
		}
		byName[name] = pairs[host.Secret]
	}
	return &config.TLS{ByName: byName, Ports: []uint16{TLSPort}, MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13, ALPN: []string{"h2", "http/1.1"}}
}
