// Package site holds the rules of an HTTP balancer, which are the same for every
// version of HTTP: routes, header edits, cookies, own responses and the log.
package site

import (
	"bytes"
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"drover/internal/balancer/dial"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// Backends is a pool, and how to greet its backends.
type Backends struct {
	Pool *pool.Pool
	Link *dial.Link // nil if there is nothing to do
}

// Private reports whether a connection to a backend can serve only one client.
func (b Backends) Private() bool { return b.Link != nil && b.Link.SendProxy != "" }

// Site is one config of a balancer. It is never changed.
type Site struct {
	Timeouts config.Timeouts
	Retries  int

	name        string
	rules       []rule  // before a route is chosen
	routes      []Route // the last matches everything
	pools       Pools
	inspects    bool
	byPath      bool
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
	s := &Site{Timeouts: b.Timeouts, Retries: b.HTTP.Retries, name: b.Name, pages: b.HTTP.ErrorPages}
	if b.HTTP.AccessLog {
		s.log = log
	}
	s.rules, s.pools, s.inspects = prepare(b.Handling, config.Route{}), PoolsOf(b, backends), inspects(b.Handling)
	b.Handling.RequestRules = nil
	for _, rule := range append(slices.Clone(b.Routes), config.Route{Handling: b.Handling}) {
		s.byPath, s.inspects = s.byPath || rule.Paths != nil, s.inspects || rule.When != nil || inspects(rule.Handling)
		if rule.Like != "" {
			r := s.routes[slices.IndexFunc(s.routes, func(r Route) bool { return r.rule.Name == rule.Like })]
			r.rule = rule
			s.routes = append(s.routes, r)
			continue
		}
		r := Route{Handling: rule.Handling, rule: rule, rules: prepare(rule.Handling, rule)}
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
}

// ErrDotSegment refuses a path that a backend might place under another route.
const ErrDotSegment http1.Fault = "a path with a . or .. segment"

// Route returns the first route that the request matches. Rules may change the
// request on the way, or give a route that only answers.
func (s *Site) Route(r *Request) (*Route, error) {
	if !s.inspects {
		return s.match(r)
	}
	r.Pools = s.pools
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
	return route, nil
}

func (s *Site) match(r *Request) (*Route, error) {
	if len(s.routes) == 1 {
		return &s.routes[0], nil
	}
	var room [256]byte
	host, path := view(appendLower(room[:0], bytes.Trim(http1.Hostname(r.Host), "[]"))), ""
	host = strings.TrimSuffix(host, ".")
	if s.byPath {
		var ok bool
		if path, ok = plainPath(view(r.Target)); !ok {
			return nil, ErrDotSegment
		}
	}
	named := func(pattern string) bool { return config.HostMatches(pattern, host) }
	below := func(prefix string) bool { return config.PathMatches(prefix, path) }
	for i := 0; ; i++ {
		if rule := &s.routes[i].rule; (rule.Hosts == nil || slices.ContainsFunc(rule.Hosts, named)) &&
			(rule.Paths == nil || slices.ContainsFunc(rule.Paths, below)) &&
			(rule.From == nil || rule.From.Contains(r.Peer.Addr())) && (rule.When == nil || r.Meets(rule.When)) {
			return &s.routes[i], nil
		}
	}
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

// plainPath is a target's path as the most lenient backend would read it, so that
// no spelling gets past a route.
func plainPath(target string) (path string, ok bool) {
	path, _, _ = strings.Cut(target, "?")
	if !strings.ContainsAny(path, `%;\`) && !strings.Contains(path, "//") && !strings.Contains(path, "/.") {
		return path, true
	}
	decoded, err := url.PathUnescape(path)
	var plain strings.Builder
	for segment := range strings.FieldsFuncSeq(decoded, func(r rune) bool { return r == '/' || r == '\\' }) {
		switch segment, _, _ = strings.Cut(segment, ";"); segment {
		case ".", "..":
			return "", false
		case "":
		default:
			plain.WriteString("/" + segment)
		}
	}
	return plain.String(), err == nil
}
