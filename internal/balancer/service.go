package balancer

import (
	"crypto/tls"
	"slices"
	"sync/atomic"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/certs"
	"drover/internal/balancer/dial"
	"drover/internal/balancer/greet"
	"drover/internal/balancer/httploop"
	"drover/internal/balancer/site"
	"drover/internal/balancer/tcp"
	"drover/internal/config"
)

// complaintPause is the least time between two log lines about failed greetings.
const complaintPause = 5 * time.Second

// protocols is the state that a balancer's services share. The Set's lock guards
// all but lastComplaint.
type protocols struct {
	http          *httploop.Proxy // nil in other modes
	lastComplaint atomic.Int64
}

// withRoutes adds the pools of the balancers' routes, each as a balancer.
func withRoutes(configs []config.Balancer) (all []config.Balancer) {
	for _, c := range configs {
		all = append(all, c.Pools()...)
	}
	return all
}

// services returns what speaks to the new clients of each port, under the current
// config. The caller holds the Set's lock.
func (b *balancer) services() func(port uint16) accept.Service {
	c := b.config
	known := map[string]site.Backends{} // routes to one pool share its handshake, and so its connections
	backends := func(name string) site.Backends {
		if found, ok := known[name]; ok {
			return found
		}
		all := *b.set.balancers.Load()
		owner := all[slices.IndexFunc(all, func(other *balancer) bool { return other.name == name })]
		found := site.Backends{Pool: owner.pool}
		if handshake := owner.config.Greeting; handshake != (config.Greeting{}) {
			found.Handshake = &dial.Handshake{SendProxy: handshake.SendProxy, TLS: certs.NewClient(handshake.TLS), Failed: owner.complain}
		}
		known[name] = found
		return found
	}
	var inner accept.Service
	if c.Mode == config.ModeHTTP {
		inner = b.httpService(backends)
	} else {
		b.retireHTTP()
		inner = b.tcpService(backends)
	}
	var terminate *tls.Config
	if c.TLS != nil {
		terminate = certs.Server(c.TLS)
	}
	var peek, tests bool
	for _, r := range c.Routes {
		if c.Mode != config.ModeHTTP {
			peek = peek || r.Hosts != nil || r.ALPN != nil || r.When.Reads(config.VarServerName, config.VarALPN, config.VarOpening)
			tests = tests || r.When != nil
		}
	}
	return func(port uint16) accept.Service {
		greeter := &greet.Service{AcceptProxy: c.AcceptProxy, Peek: peek, Always: tests, Timeout: c.Timeouts.Header, Next: inner, Refused: b.complain}
		if c.TLS.On(port) {
			greeter.TLS = terminate
		}
		return greeter
	}
}

func (b *balancer) httpService(backends func(string) site.Backends) accept.Service {
	if b.http == nil {
		b.http = &httploop.Proxy{}
		b.http.Connections = &b.connections
	}
	b.http.Retired.Store(b.set.windingDown)
	b.http.Store(site.New(b.config, backends, b.set.options.Log))
	return b.http
}

func (b *balancer) tcpService(backends func(string) site.Backends) accept.Service {
	proxy := func(name string) accept.Service {
		to := backends(name)
		p := &tcp.Proxy{Pool: to.Pool, Handshake: to.Handshake, Timeouts: b.config.Timeouts, Connections: &b.connections}
		if b.config.HTTP.AccessLog {
			p.Log = b.set.options.Log.With("balancer", name)
		}
		return p
	}
	router := &tcp.Router{Default: proxy(b.name), Pools: site.PoolsOf(b.config, backends)}
	for _, r := range b.config.Routes {
		route := tcp.Route{Route: r, Service: router.Default}
		switch {
		case r.Like != "":
			route.Service = router.Routes[slices.IndexFunc(router.Routes, func(o tcp.Route) bool { return o.Name == r.Like })].Service
		case r.Handling.Reject:
			route.Service = tcp.Reject{}
		case len(r.Backends) > 0:
			route.Service = proxy(b.config.RoutePool(r))
		}
		router.Routes = append(router.Routes, route)
	}
	return router
}

// retireHTTP is for a balancer that gets no more HTTP clients. The caller holds the Set's lock.
func (b *balancer) retireHTTP() {
	if b.http != nil {
		b.http.Retired.Store(true)
		b.http = nil
	}
}

// complain logs a failed handshake or PROXY header, unless it has just logged one.
func (b *balancer) complain(err error) {
	now, last := time.Now().UnixNano(), b.lastComplaint.Load()
	if time.Duration(now-last).Abs() >= complaintPause && b.lastComplaint.CompareAndSwap(last, now) {
		b.set.options.Log.Warn(err.Error(), "balancer", b.name)
	}
}

// addRoutes lets each balancer's status answer for its routes too.
func addRoutes(statuses []Status, balancers []*balancer) {
	var owner *Status
	for i, b := range balancers {
		if b.routeOf == "" {
			owner = &statuses[i]
			// One that only answers by itself has no backend to be cut off from.
			hasPools := i+1 < len(balancers) && balancers[i+1].routeOf != ""
			owner.Reachable = owner.Reachable || b.poolless.Load() && !hasPools
			continue
		}
		owner.Checked = owner.Checked && statuses[i].Checked
		owner.Reachable = owner.Reachable || statuses[i].Reachable
	}
}
