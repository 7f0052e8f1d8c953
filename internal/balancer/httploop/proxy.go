// Package httploop proxies HTTP/1.1 on the loops. A small request costs one read
// and one write a direction, and no allocation. What needs HTTP/2 goes to httpstd.
package httploop

import (
	"sync"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/site"
)

// Proxy is the service of an HTTP balancer. It outlasts reloads, which replace its
// Site.
type Proxy struct {
	site.Live
	perLoop   sync.Map // *loop.Loop -> *loopState
	exchanges sync.Pool
}

// loopState is what the sessions of a proxy on one loop share.
type loopState struct {
	proxy *Proxy
	loop  *loop.Loop
	idle  idlePool
	// These are valid only while one handler runs.
	head http1.Head
	out  []byte
}

// Serve reads a client's requests.
func (p *Proxy) Serve(client accept.Client) {
	l := client.Loop()
	s := &session{loopState: p.laneOf(l), ticket: client.Ticket, since: l.Now()}
	var err error
	if s.client, err = client.Adopt(s); err != nil {
		client.Done()
		return
	}
	p.Connections.Add(1)
	s.facts = site.NewClient(client, client.Local(&s.client))
	if s.facts.Secure && client.Greeting.TLS.NegotiatedProtocol == "h2" {
		s.handToStandard(nil)
		return
	}
	s.arm()
}

func (p *Proxy) laneOf(l *loop.Loop) *loopState {
	found, ok := p.perLoop.Load(l)
	if !ok {
		found = &loopState{proxy: p, loop: l, idle: idlePool{loop: l, lists: map[idleKey]*idleList{}}}
		p.perLoop.Store(l, found)
	}
	return found.(*loopState)
}
