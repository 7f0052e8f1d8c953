package tcp

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/dial"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/site"
	"drover/internal/config"
	"drover/internal/proxyproto"
)

// Router gives each client to the service of the first route that it matches.
type Router struct {
	Routes  []Route
	Default accept.Service
	Pools   site.Pools
}

// Route is a rule and the service that it leads to.
type Route struct {
	config.Route
	Service accept.Service
}

// Serve routes a client by what its greeting has shown.
func (r *Router) Serve(client accept.Client) {
	var name string
	var protocols []string
	if g := client.Greeting; g != nil {
		name, protocols = strings.ToLower(g.ServerName), g.Protocols
	}
	named := func(pattern string) bool { return config.HostMatches(pattern, name) }
	offered := func(protocol string) bool { return slices.Contains(protocols, protocol) }
	for i := range r.Routes {
		if route := &r.Routes[i]; (route.Hosts == nil || slices.ContainsFunc(route.Hosts, named)) &&
			(route.ALPN == nil || slices.ContainsFunc(route.ALPN, offered)) &&
			(route.From == nil || route.From.Contains(client.Peer.Addr())) && (route.When == nil || r.meets(client, route.When)) {
			route.Service.Serve(client)
			return
		}
	}
	r.Default.Serve(client)
}

// meets needs a client that has been greeted, and so has a socket.
func (r *Router) meets(client accept.Client, when *config.Condition) bool {
	facts := site.NewClient(client, client.Local(&client.Greeting.Socket))
	return (&site.Request{Client: &facts, Pools: r.Pools}).Meets(when)
}

// Reject is a service that resets its clients.
type Reject struct{}

// Serve resets a client.
func (Reject) Serve(client accept.Client) {
	if s := newSession(client, 0, nil); s != nil {
		s.reset()
	}
}

// wishes has the backend told of the client, and asked for the client's protocol.
func (p *Proxy) wishes(client accept.Client, socket *loop.Socket) dial.Wishes {
	w := dial.Wishes{Handshake: p.Handshake}
	if p.Handshake != nil && p.Handshake.SendProxy != "" {
		w.Ends = proxyproto.Header{Source: client.Peer, Destination: client.Local(socket)}
	}
	if g := client.Greeting; g != nil && g.TLS != nil && g.TLS.NegotiatedProtocol != "" {
		w.ALPN = g.Protocols
	}
	return w
}

// Tunnel takes over a client, the connection to its backend and the duty to
// release that, and relays between them.
func Tunnel(ticket accept.Ticket, client, server loop.Socket, backend *pool.Backend, idle time.Duration, counter *atomic.Int64) {
	client.Recount() // the requests before have been counted
	server.Recount()
	// This cannot fail: the socket is on the loop already.
	s := newSession(accept.Client{Ticket: ticket, Greeting: &accept.Greeting{Socket: client}}, idle, counter)
	s.tunnel = true
	s.Connected(server, backend)
}
