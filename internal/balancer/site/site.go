// Package site holds the rules of an HTTP balancer, which are the same for every
// version of HTTP: routes, header edits, cookies, own responses and the log.
package site

import (
	"cmp"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"unsafe"

	"drover/internal/balancer/dial"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// Backends is a pool, and how to greet its backends.
type Backends struct {
	Pool      *pool.Pool
	Handshake *dial.Handshake // nil if there is nothing to do
}

// Private reports whether a connection to a backend can serve only one client.
func (b Backends) Private() bool { return b.Handshake != nil && b.Handshake.SendProxy != "" }

// Site is one config of a balancer. It is never changed.
type Site struct {
	Timeouts config.Timeouts
	Retries  int

	name        string
	rules       []rule  // before a route is chosen
	routes      []Route // the last matches everything
	pools       Pools
	inspects    bool
	byPrefix    bool // some route has a path
	byCondition bool // some route has a condition on the path
	literal     bool // see config.HTTP
	leniency    leniency
	pages       map[int]config.Page
	compressors compressors
	log         *slog.Logger // nil: no access log
}

// Route is a rule, ready for use.
type Route struct {
	Backends // Pool is nil if it has none
	config.Handling
	rule  config.Route
	rules []rule
}

// Live is a balancer across reloads. Each request takes the Site of its moment.
type Live struct {
	atomic.Pointer[Site]
	// Retired asks clients to go elsewhere after their next response.
	Retired     atomic.Bool
	Connections *atomic.Int64
}

// New prepares a balancer's rules. backends finds a pool by its name.
func New(b config.Balancer, backends func(name string) Backends, log *slog.Logger) *Site {
	s := &Site{Timeouts: b.Timeouts, Retries: b.HTTP.Retries, name: b.Name, pages: b.HTTP.ErrorPages, literal: b.HTTP.Literal}
	if b.HTTP.AccessLog {
		s.log = log
	}
	s.leniency = leniency{tests: map[*config.Condition]*lenientTest{}, words: map[string]bool{}}
	s.rules, s.pools, s.inspects = s.prepare(b.Handling, config.Route{}), PoolsOf(b, backends), inspects(b.Handling)
	b.Handling.RequestRules = nil
	for _, rule := range append(slices.Clone(b.Routes), config.Route{Handling: b.Handling}) {
		s.inspects = s.inspects || rule.When != nil || inspects(rule.Handling)
		s.learnPaths(rule)
		if rule.Like != "" {
			r := s.routes[slices.IndexFunc(s.routes, func(r Route) bool { return r.rule.Name == rule.Like })]
			r.rule = rule
			s.routes = append(s.routes, r)
			continue
		}
		r := Route{Handling: rule.Handling, rule: rule, rules: s.prepare(rule.Handling, rule)}
		r.RequestHeaders = withForwarded(r.RequestHeaders, b.HTTP.Forwarded)
		if len(rule.Backends) > 0 {
			r.Backends = backends(b.RoutePool(rule))
			if r.Sticky != nil && r.Sticky == b.Handling.Sticky && !r.Sticky.Prefix {
				// Two pools behind one host would overwrite each other's cookie.
				r.Sticky = &config.Sticky{Cookie: r.Sticky.Cookie + "-" + rule.Name, Attributes: r.Sticky.Attributes}
			}
		} else if len(b.Backends) > 0 {
			r.Backends = backends(b.Name)
		}
		s.routes = append(s.routes, r)
	}
	return s
}

func (s *Site) learnPaths(route config.Route) {
	s.byPrefix = s.byPrefix || route.Paths != nil
	s.byCondition = s.leniency.learn(route.When) || s.byCondition
	for _, prefix := range route.Paths {
		s.leniency.capitals = s.leniency.capitals || fold(prefix) != prefix
	}
}

// Client is what is known of a connection.
type Client struct {
	Peer, Local netip.AddrPort
	Secure      bool
	Subject     string // of its verified certificate, fit for a header
	Hello       *Hello // nil if it had no greeting
}

// Request is what the rules need of a request.
type Request struct {
	*Client
	Host    []byte // valid by http1.ValidHost
	Target  []byte // the path and query
	Method  []byte
	Version string        // 1.0, 1.1 or 2.0
	Fields  []http1.Field // may be left out unless the site Inspects

	Pools    Pools
	response *Response // while the response's rules run

	leniency *leniency // the site's
	// What readings has found out of the path, which rules may change.
	respelledFrom string
	respelled     []string
	lenient       bool // leniency matters for it
}

// Route returns the first route that the request matches. Rules may change the
// request on the way, or give a route that only answers.
func (s *Site) Route(r *Request) (*Route, error) {
	r.leniency = &s.leniency
	if !s.inspects {
		return s.match(r)
	}
	r.Pools = s.pools
	sent := r.path()
	if end, err := r.follow(s.rules); end != nil || err != nil {
		return end, err
	}
	route, err := s.match(r)
	if err != nil {
		return nil, err
	}
	if end, err := r.follow(route.rules); end != nil || err != nil {
		return end, err
	}
	// What a rewrite makes of /v1/../admin or /v1../admin has been seen by no earlier guard.
	if (s.byPrefix || len(s.leniency.tests) > 0) && r.path() != sent {
		all, err := r.readings(nil)
		if err != nil || slices.ContainsFunc(all, reading.hasDots) {
			return nil, cmp.Or(err, error(ErrDotSegment))
		}
	}
	return route, nil
}

// view is p as a string, for as long as p stays unchanged.
func view(p []byte) string { return unsafe.String(unsafe.SliceData(p), len(p)) }

func appendLower(out, text []byte) []byte {
	for _, c := range text {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		out = append(out, c)
	}
	return out
}
