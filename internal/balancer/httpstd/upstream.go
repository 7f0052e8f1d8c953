package httpstd

import (
	"context"
	"net"
	"net/http"
	"slices"
	"time"

	"drover/internal/balancer/dial"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/site"
)

// idleLife is how long a connection to a backend waits for another request.
const idleLife = 15 * time.Second

// upstream is a connection to a backend. It serves one client only.
type upstream struct {
	backend   *pool.Backend
	handshake *dial.Handshake
	multiplex bool
	bridge    *bridge
	conn      *http.ClientConn
	givenUp   context.Context // ends when conn has closed the bridge

	// The client's lock guards these.
	users     int
	idleSince time.Time
	expiry    *time.Timer
}

// search is a race for a backend, on behalf of a goroutine.
type search struct {
	x     *exchange
	race  dial.Race
	roomy []*upstream    // those that could take a request when the search began
	found chan *upstream // gets one value: nil, or one whose conn is nil if it is new
}

// connect sets x.server.
func (x *exchange) connect(ctx context.Context, avoid *pool.Backend, mayReuse bool) (reused bool, err error) {
	c := x.client
	s := &search{x: x, found: make(chan *upstream, 1)}
	s.race = dial.Race{Loop: c.loop, Pool: x.route.Pool, Client: x.key, Timeout: x.site.Timeouts.Connect, Owner: s}
	s.race.Wishes = dial.Wishes{Handshake: x.route.Handshake, Prefer: x.token, Avoid: avoid}
	s.race.Ends.Source, s.race.Ends.Destination = c.facts.Peer, c.facts.Local
	if mayReuse {
		s.race.Reuser, s.roomy = s, c.roomy()
	}
	if x.multiplex {
		s.race.ALPN = []string{"h2"}
	}
	c.loop.Post(s.race.Start)
	select {
	case x.server = <-s.found:
	case <-ctx.Done():
		c.loop.Call(s.race.Cancel)
		if len(s.found) > 0 {
			x.server = <-s.found
		}
	}
	if x.server == nil {
		return false, site.ErrNoBackend
	}
	x.entry.Backend = x.server.backend.Addr()
	if x.server.conn != nil {
		return true, nil
	}
	return false, c.open(x.server)
}

// roomy lists the connections that could take a request now. net/http is never
// asked on the loop, nor under c.mu: it may be waiting for the loop to write.
func (c *client) roomy() []*upstream {
	c.mu.Lock()
	all := slices.Clone(c.upstreams)
	c.mu.Unlock()
	return slices.DeleteFunc(all, func(u *upstream) bool { return u.conn.Available() == 0 })
}

// Reuse takes a connection that has room for one more request.
func (s *search) Reuse(backend *pool.Backend) bool {
	x, c := s.x, s.x.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range slices.Backward(s.roomy) {
		fits := u.backend == backend && u.handshake == x.route.Handshake && u.multiplex == x.multiplex
		free := u.multiplex && u.users < maxStreams || u.users == 0 && (x.safe || time.Since(u.idleSince) < site.FreshEnough)
		if fits && free && u.bridge.socket.Open() && slices.Contains(c.upstreams, u) {
			u.users++
			s.found <- u
			return true
		}
	}
	return false
}

// Connected lends the new socket to the goroutine.
func (s *search) Connected(socket loop.Socket, backend *pool.Backend) {
	x := s.x
	b := &bridge{loop: x.client.loop, socket: socket, backend: backend, idle: x.site.Timeouts.Idle, ended: func() {}}
	b.start()
	s.found <- &upstream{backend: backend, handshake: x.route.Handshake, multiplex: x.multiplex, bridge: b, users: 1}
}

// Unconnected says that no backend took the request.
func (s *search) Unconnected() { s.found <- nil }

// open begins HTTP on a new connection.
func (c *client) open(u *upstream) (err error) {
	link := reporting{conn: conn{u.bridge}}
	u.givenUp, link.closed = context.WithCancel(context.Background())
	transport := &http.Transport{
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return link, nil },
		DisableCompression: true, MaxResponseHeaderBytes: http1.MaxHead, Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerStream: window},
	}
	transport.Protocols.SetHTTP1(!u.multiplex)
	transport.Protocols.SetUnencryptedHTTP2(u.multiplex)
	if u.conn, err = transport.NewClientConn(context.Background(), "http", "backend:80"); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.upstreams = append(c.upstreams, u)
	return nil
}

// reporting is a connection that tells when it is closed.
type reporting struct {
	conn
	closed func()
}

func (r reporting) Close() error {
	r.closed()
	return r.conn.Close()
}

// release ends the exchange's use of its backend.
func (x *exchange) release() {
	u, c := x.server, x.client
	if u == nil {
		return
	}
	x.server = nil
	u.backend.Carried(x.sent.Load(), uint64(x.entry.Bytes))
	defer u.backend.Release() // last, so that the next in its queue finds the connection free
	broken := u.conn == nil || u.conn.Err() != nil
	c.mu.Lock()
	defer c.mu.Unlock()
	u.users--
	if u.users > 0 {
		return
	}
	life := idleLife
	if c.gone || broken {
		life = 0
	}
	u.idleSince = time.Now()
	if u.expiry == nil {
		u.expiry = time.AfterFunc(life, func() { c.closeIfUnused(u) })
	} else {
		u.expiry.Reset(life)
	}
}

func (c *client) closeIfUnused(u *upstream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if u.users == 0 {
		c.upstreams = slices.DeleteFunc(c.upstreams, func(other *upstream) bool { return other == u })
		conn{u.bridge}.Close()
	}
}

// closeUpstreams follows the end of the client's connection. Those in use close
// as their exchanges end.
func (c *client) closeUpstreams() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gone = true
	for _, u := range c.upstreams {
		if u.users == 0 {
			u.expiry.Reset(0)
		}
	}
}
