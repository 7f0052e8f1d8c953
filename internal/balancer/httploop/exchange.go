package httploop

import (
	"net/http"
	"net/netip"
	"time"

	"drover/internal/balancer/dial"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/site"
)

// exchange is a request and its response. Exchanges are used again, with their
// buffers, so nothing may touch one after its end.
type exchange struct {
	progress
	race              dial.Race
	request, response http1.Body
	opening           []byte // the head for the backend, and the start of the body
	additions         []byte // header lines for the response
	partial           []byte // the start of the response's head
}

// progress is the part of an exchange that starts from nothing.
type progress struct {
	session *session
	site    *site.Site
	route   *site.Route
	server  *upstream // nil during the race
	entry   site.Entry
	key     netip.Addr       // for balancing by source
	asked   *site.Request    // nil unless the response is to be edited
	gzip    *site.Compressor // nil unless the response is compressed

	began, sentAt, probeAt time.Duration
	token                  uint64 // of the client's sticky cookie
	retries                int
	sent                   uint64 // bytes to the backend

	old, headOnly, upgrade bool // of the request
	bodiless, safe         bool
	logsIn                 bool // the request's credentials log in the backend's connection
	keepClient, keepServer bool
	reused                 bool // the connection had been idle
	heard                  bool // the backend has sent something
	answered               bool // the client has been sent a final head
	unframed               bool // only a close tells the client where the body ends
}

func (s *session) newExchange() *exchange {
	proxy, now := s.loopState.proxy, s.loopState.loop.Now()
	x, ok := proxy.exchanges.Get().(*exchange)
	if !ok {
		x = &exchange{}
	}
	x.session, x.site, x.began, x.entry.Client = s, proxy.Load(), now, s.facts.Peer
	x.additions, x.partial = x.additions[:0], x.partial[:0]
	s.exchange, s.served, s.since = x, true, now
	return x
}

// end gives up what the exchange still holds, and logs it.
func (x *exchange) end(err error) {
	s := x.session
	x.race.Cancel()
	x.dropServer()
	x.gzip.Release()
	if x.site.Logs() {
		x.entry.Route, x.entry.Took, x.entry.Err = x.route, s.loopState.loop.Now()-x.began, err
		x.site.Log(&x.entry)
	}
	s.exchange, s.since, x.progress = nil, s.loopState.loop.Now(), progress{}
	s.loopState.proxy.exchanges.Put(x)
}

// connect looks for a backend. Its callbacks only send, and leave the rest to the
// session's next step: they run inside the race.
func (x *exchange) connect(avoid *pool.Backend) {
	s, r := x.session, &x.race
	r.Loop, r.Pool, r.Client, r.Timeout, r.Owner = s.loopState.loop, x.route.Pool, x.key, x.site.Timeouts.Connect, x
	r.Wishes = dial.Wishes{Handshake: x.route.Handshake, Prefer: x.token, Avoid: avoid, Reuser: x}
	r.Ends.Source, r.Ends.Destination = s.facts.Peer, s.facts.Local
	switch kept := s.kept; {
	case kept == nil || x.token != 0:
	case kept.loggedIn:
		r.Prefer = kept.backend.Token()
	case len(x.route.HashBy) == 0:
		r.Stay = kept.backend
	}
	r.Start()
}

// Reuse takes an idle connection to the backend, if there is one.
func (x *exchange) Reuse(backend *pool.Backend) bool {
	s, key := x.session, idleKey{backend, x.route.Handshake}
	usable := func(u *upstream) bool {
		return u != nil && u.idleKey == key && (x.safe || s.loopState.loop.Now()-u.idleSince < site.FreshEnough)
	}
	var server *upstream
	switch {
	case x.retries > 0:
	case s.kept != nil && s.kept.idleKey == key:
		if server = s.kept; x.route.Private() && !usable(server) {
			return false
		}
	case !x.route.Private():
		if server = s.loopState.idle.newest(key); !usable(server) {
			return false
		}
	}
	if server == nil {
		return false
	}
	server.wakeUp()
	x.send(server, true)
	return true
}

// Connected sends the request on a new connection.
func (x *exchange) Connected(socket loop.Socket, backend *pool.Backend) {
	server := &upstream{Socket: socket, idleKey: idleKey{backend, x.route.Handshake}}
	server.SetHandler(server)
	x.send(server, false)
}

// Unconnected tells the client that no backend took the request.
func (x *exchange) Unconnected() {
	s := x.session
	s.client.Yield()
	if x.retries > 0 {
		x.refuse(http.StatusBadGateway, site.ErrBrokeOff)
	} else {
		x.refuse(http.StatusServiceUnavailable, site.ErrNoBackend)
	}
}

func (x *exchange) send(server *upstream, reused bool) {
	s := x.session
	now := s.loopState.loop.Now()
	x.server, x.reused, x.entry.Backend, server.exchange = server, reused, server.backend.Addr(), x
	x.sentAt, x.probeAt, s.since = now, now+probeAfter, now
	x.sent, server.loggedIn = uint64(len(x.opening)), server.loggedIn || x.logsIn
	server.Send(x.opening)
	s.arm()
	if !x.bodiless || server.Readable() {
		s.client.Yield()
	}
}

// step moves data both ways, and reports whether it has got anywhere.
func (x *exchange) step() bool {
	if x.server == nil {
		return false
	}
	s := x.session
	moved := x.forwardBody()
	return s.exchange != x || x.readResponse() || moved
}

func (x *exchange) mayRetry() bool { return x.safe && !x.heard && x.retries < x.site.Retries }

func (x *exchange) retry(avoid *pool.Backend) {
	x.retries++
	x.dropServer()
	x.connect(avoid)
}

// brokeOff deals with a backend's connection that ended before its response did.
func (x *exchange) brokeOff() {
	backend := x.server.backend
	if x.reused && !x.heard {
		backend = nil // it closed an idle connection, as it may
	} else {
		backend.BrokeOff()
	}
	if x.mayRetry() {
		x.retry(backend)
	} else {
		x.refuse(http.StatusBadGateway, site.ErrBrokeOff)
	}
}

// takeServer ends the exchange's use of its connection. The caller must release
// the backend.
func (x *exchange) takeServer() *upstream {
	server := x.server
	server.backend.Carried(x.sent, uint64(x.entry.Bytes))
	x.server, server.exchange = nil, nil
	return server
}

func (x *exchange) dropServer() {
	if x.server != nil {
		server := x.takeServer()
		server.Socket.Reset()
		server.backend.Release()
	}
}
