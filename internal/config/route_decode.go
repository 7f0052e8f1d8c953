package config

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
)

// protocols reads the keys about HTTP, TLS and the PROXY protocol. The rest of b
// has been read.
func (f *fields) protocols(b *Balancer) {
	b.TLS = f.get("tls").onlyIn(b, ModeTCP, ModeHTTP).serverTLS(b)
	b.AcceptProxy = f.get("accept_proxy").onlyIn(b, ModeTCP, ModeHTTP).proxySenders()
	if b.Mode == ModeHTTP {
		b.Handling.Protocol = BackendAuto
	}
	b.Greeting, b.Handling, b.HTTP = f.greeting(b), f.handling(b), f.http(b)
	f.checkHashBy(b.Balance)
	for i, item := range f.get("routes").optional().onlyIn(b, ModeTCP, ModeHTTP).list() {
		b.Routes = append(b.Routes, item.route(b, i))
	}
	f.d.checkCountedRoutes(b)
	b.Check.SendProxy = b.Greeting.checkProxy(b.Check)
	// A balancer that answers in some other way may do without backends.
	if len(b.Routes) > 0 || b.Handling.answers() {
		f.required = slices.DeleteFunc(f.required, func(key string) bool { return key == "backends" })
	}
}

// onlyIn returns v if its key applies to the balancer's mode.
func (v value) onlyIn(b *Balancer, modes ...Mode) value {
	return v.only(slices.Contains(modes, b.Mode), "does not apply in mode %s; it needs `mode: %s`", b.Mode, modes[0])
}

// greeting reads how backends are greeted, on top of what b says.
func (f *fields) greeting(b *Balancer) Greeting {
	greeting := b.Greeting
	if at := f.get("send_proxy").onlyIn(b, ModeTCP, ModeHTTP); at.isWord("false") || at.isWord("off") {
		greeting.SendProxy = ""
	} else if at.given() {
		greeting.SendProxy = choice(at, ProxyV1, ProxyV2)
	}
	if at := f.get("backend_tls").onlyIn(b, ModeTCP, ModeHTTP); at.given() {
		greeting.TLS = at.backendTLS()
	}
	return greeting
}

// checkProxy is the version of the PROXY header that a backend expects of a check.
// Only its traffic port expects one.
func (g Greeting) checkProxy(check Check) ProxyVersion {
	if check.Port != 0 {
		return ""
	}
	return g.SendProxy
}

// phaseTimeouts reads the timeouts that follow from t.Idle unless they are given.
func (f *fields) phaseTimeouts(t *Timeouts) {
	orNever := func(v value, fallback time.Duration) time.Duration {
		if v.isWord("never") {
			return 0
		}
		return v.duration(fallback, 0, 365*day)
	}
	t.Header = f.get("header").duration(10*time.Second, time.Millisecond, time.Hour)
	t.KeepAlive = orNever(f.get("keep_alive"), cmp.Or(t.Idle, 5*time.Minute))
	t.Stall = orNever(f.get("stall"), 2*time.Minute)
	t.Tunnel = orNever(f.get("tunnel"), t.Idle)
}

func (v value) route(b *Balancer, index int) Route {
	f := v.fields("a map such as {host: web.example.com, backends: [192.0.2.21:80]}")
	r := Route{
		Name: f.get("name").name(), Hosts: f.get("host").hostPatterns(),
		Paths: f.get("path").onlyIn(b, ModeHTTP).pathPrefixes(),
		ALPN:  f.get("alpn").onlyIn(b, ModeTCP).protocolNames(false),
		From:  f.get("from").addressSet(), Balance: b.Balance, Check: b.Check,
	}
	where, likeAt := inRequest, f.get("like")
	if b.Mode != ModeHTTP {
		where = inConnection
	}
	r.When, r.Like = f.get("when").condition(where), likeAt.name()
	backendsAt, balanceAt, checkAt := f.get("backends"), f.get("balance"), f.get("check")
	r.Backends, r.Greeting, r.Handling = backendsAt.backends(), f.greeting(b), f.handling(b)
	r.Handling.Reject = f.get("reject").boolean(false)
	if r.Like != "" {
		f.checkLike(likeAt, r.Like, b)
	}
	if balanceAt.given() {
		r.Balance = choice(balanceAt, RoundRobin, LeastConnections, Source)
	}
	if checkAt.given() {
		r.Check = checkAt.poolCheck()
	}
	r.Check.SendProxy = r.Greeting.checkProxy(r.Check)
	backendsAt.refuseBlindScans(r.Backends, r.Check)
	sound := f.done()
	for _, at := range f.values {
		if !backendsAt.given() && slices.Contains([]string{"balance", "check", "send_proxy", "backend_tls"}, at.key) {
			at.errorf("applies to the route's own backends, and it has none")
		}
	}
	f.checkHashBy(r.Balance)
	taken := func(name string) bool {
		return slices.ContainsFunc(b.Routes, func(other Route) bool { return other.Name == name })
	}
	if r.Name == "" && len(r.Hosts) > 0 && len(r.Paths) == 0 && isName(r.Hosts[0]) && !taken(r.Hosts[0]) {
		r.Name = r.Hosts[0]
	}
	r.Name = cmp.Or(r.Name, "route"+strconv.Itoa(index+1))
	hider := slices.IndexFunc(b.Routes, func(earlier Route) bool { return earlier.covers(r) })
	switch {
	case !sound:
	case taken(r.Name):
		v.errorf("another route is named %s; set `name`", escape.Quote(r.Name))
	case !backendsAt.given() && len(b.Backends) == 0 && r.Like == "" && !r.Handling.answers():
		v.errorf("needs backends, as the balancer has none")
	case hider >= 0:
		v.warnf("is never used: the first route that matches wins, and %s matches all that this one does", escape.Quote(b.Routes[hider].Name))
	}
	return r
}

// covers reports whether r matches all that other does.
func (r Route) covers(other Route) bool {
	return r.When == nil && coversAll(r.Hosts, other.Hosts, HostMatches) && coversAll(r.Paths, other.Paths, PathMatches) &&
		coversAll(r.ALPN, other.ALPN, func(a, b string) bool { return a == b }) &&
		coversAll(r.From, other.From, func(a, b netip.Prefix) bool { return a.Bits() <= b.Bits() && a.Overlaps(b) })
}

func coversAll[T any](wide, narrow []T, covers func(wide, narrow T) bool) bool {
	missed := func(n T) bool { return !slices.ContainsFunc(wide, func(w T) bool { return covers(w, n) }) }
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, missed)
}

func (v value) hostPatterns() (patterns []string) {
	const want = `a host name with no port, such as app.example.com or "*.example.com"`
	for _, item := range v.atLeastOne("host name") {
		text, ok := item.scalar(want)
		text = strings.TrimSuffix(strings.ToLower(text), ".")
		if ip, isIP := parseIP(text); isIP {
			text = ip.String()
		} else if ok && text != "*" && !isHostName(strings.TrimPrefix(text, "*.")) {
			item.mismatch(want)
		}
		patterns = append(patterns, text)
	}
	return patterns
}

func (v value) pathPrefixes() (prefixes []string) {
	const want = "the start of a path, such as /api, with no pattern, query or %-escape"
	for _, item := range v.atLeastOne("path") {
		text, ok := item.scalar(want)
		prefix := strings.TrimSuffix(text, "/")
		if ok && (text[0] != '/' || strings.ContainsAny(text, `*?#%;\`) || prefix != strings.TrimSuffix(path.Clean(text), "/")) {
			item.mismatch(want)
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}
