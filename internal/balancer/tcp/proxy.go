// Package tcp relays connections to backends, byte for byte.
package tcp

import (
	"log/slog"
	"sync/atomic"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/dial"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// Proxy is the service of a TCP balancer. It is never changed: a reload makes a
// new one, and established connections keep theirs.
type Proxy struct {
	Pool        *pool.Pool
	Handshake   *dial.Handshake
	Timeouts    config.Timeouts
	Connections *atomic.Int64
	Log         *slog.Logger // nil: no access log
}

// Serve connects a client to a backend.
func (p *Proxy) Serve(client accept.Client) {
	s := newSession(client, p.Timeouts.Idle, p.Connections)
	if s == nil {
		return
	}
	if p.Log != nil {
		s.visit = &visit{p.Log, client.Peer, client.Loop().Now()}
	}
	s.race = &dial.Race{
		Loop: client.Loop(), Pool: p.Pool, Client: client.Peer.Addr(), Timeout: p.Timeouts.Connect, Owner: s,
		Wishes: p.wishes(client, &s.client.Socket),
	}
	s.race.Start()
}

// Answer is a service that sends fixed bytes and closes. It is a relay like any
// other, whose backend has already said everything.
type Answer []byte

// Serve answers a client.
func (a Answer) Serve(client accept.Client) {
	if s := newSession(client, answerTimeout, nil); s != nil {
		s.answering = true
		s.client.Send(a)
		s.arm()
		s.pump()
	}
}
