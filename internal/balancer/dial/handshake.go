package dial

import (
	"crypto/tls"
	"fmt"
	"time"

	"drover/internal/balancer/certs"
	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/proxyproto"
)

// Handshake is how the connections to a pool's backends begin. A backend has not won a
// race until that is done.
type Handshake struct {
	SendProxy config.ProxyVersion
	TLS       *certs.Client
	Failed    func(error) // is told of a failed handshake; it must not block
}

// Wishes are what a client asks of a race beyond a backend. All may be left out.
type Wishes struct {
	Handshake *Handshake
	Ends      proxyproto.Header // for Handshake.SendProxy
	ALPN      []string          // for Handshake.TLS
	Prefer    uint64            // the token of the backend to try first
	Stay      *pool.Backend     // is tried first if a new client could get it too
	Avoid     *pool.Backend     // is tried first only if it has no equal
	Reuser    Reuser
}

// Reuser has connections to backends already.
type Reuser interface {
	// Reuse may take over the backend, which must then be released. That ends the
	// race in place of a call to its Owner. It must not start the race again.
	Reuse(*pool.Backend) bool
}

// tryWished reports whether the race has begun with a backend that it wished for.
func (r *Race) tryWished() bool {
	var backend *pool.Backend
	switch {
	case r.Avoid != nil:
		avoided := []*pool.Backend{r.Avoid}
		backend = r.Pool.Pick(r.Client, avoided, avoided)
	case r.Prefer != 0:
		backend = r.Pool.PickToken(r.Prefer)
	case r.Stay != nil:
		backend = r.Pool.PickAgain(r.Stay)
	}
	return backend != nil && r.attempt(backend)
}

func (r *Race) reuse(backend *pool.Backend) bool {
	if r.Reuser == nil || !r.Reuser.Reuse(backend) {
		return false
	}
	r.short = false
	r.Cancel()
	backend.Count()
	return true
}

// greet begins the handshake, once connected. The rivals are dropped first, so that no
// two backends hear of one client.
func (a *attempt) greet() {
	r := a.race
	a.greeting, a.took = true, r.Loop.Now()-a.started
	if r.Handshake == nil {
		return
	}
	for i := len(r.running) - 1; i >= 0; i-- {
		if rival := r.running[i]; rival != a {
			rival.abandon()
		}
	}
	if r.Handshake.SendProxy != "" {
		a.socket.Send(r.Ends.Append(nil, r.Handshake.SendProxy))
	}
	if r.Handshake.TLS != nil {
		a.socket.Secure(tls.Client, r.Handshake.TLS.Config(a.backend.Host(), r.ALPN))
		r.Loop.Schedule(&a.timer, r.Timeout, a)
	}
}

// greeted advances the handshake, and ends the attempt if that is done or has failed.
func (a *attempt) greeted() {
	switch r := a.race; {
	case a.socket.Handshake():
		a.leave()
		r.Cancel()
		a.backend.Connected(a.took)
		r.Owner.Connected(a.socket, a.backend)
	case a.socket.Failed():
		a.failGreeting(a.socket.Err())
	}
}

func (a *attempt) failGreeting(err error) {
	if handshake := a.race.Handshake; handshake != nil && handshake.TLS != nil {
		handshake.Failed(fmt.Errorf("no TLS with backend %s: %w", a.backend.Addr(), err))
	}
	a.fail(err)
}

// progress is how far an attempt has come after its connect.
type progress struct {
	greeting bool
	took     time.Duration // to connect
}
