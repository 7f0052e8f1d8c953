package haproxy

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// target is a backend, converted for one listener.
type target struct {
	back              *proxy
	pool              *draft.Node
	pinned            []pinned
	request, response []rule
	keys              *draft.Node // of its route, once its rules have their form
}

// pinned is a use-server.
type pinned struct {
	line *statement
	when cond
	pool *draft.Node
}

func (l *listener) routeName(back *proxy) string {
	if l.routeNames[back] == "" {
		taken := slices.Collect(maps.Values(l.routeNames))
		l.routeNames[back] = draft.FreeName(back.name(), func(name string) bool { return slices.Contains(taken, name) })
	}
	return l.routeNames[back]
}

// target converts a backend, which may be nil.
func (l *listener) target(back *proxy) *target {
	t := &target{back: back, pool: draft.Map()}
	if back == nil || back.disabled() || l.err != nil {
		return t
	}
	if back != l.front {
		t.request = l.connectionRules(back, "content")
		if l.http {
			t.request = append(t.request, l.requestRules(back)...)
		} else if back.http() {
			l.refuseHTTP(back)
		}
	}
	t.pool = l.pool(back, back.servers)
	for _, s := range back.lists["use-server"] {
		i := slices.IndexFunc(back.servers, func(other server) bool { return other.name == s.arg(1) })
		when, err := scope{listener: l, proxy: back, line: s}.condition(s.from(2))
		switch {
		case err != nil:
			l.guard(s, "%v", err)
		case i < 0:
			l.guard(s, "no server is named %s", escape.Quote(s.arg(1)))
		case back != l.front && len(t.request) > 0 && l.http:
			l.guard(s, "drover chooses a server before a backend's rules have run")
		default:
			one := back.servers[i]
			one.params = append(slices.Clip(one.params), param{"weight", "1", one.line}, param{"no-backup", "", one.line})
			t.pinned = append(t.pinned, pinned{s, when, l.pool(back, []server{one})})
			l.noteReads(when)
			l.Report.Changed(s.at, "these clients go to no other server while this one is down")
		}
	}
	return t
}

// refuseHTTP is for a backend in mode http beside others in mode tcp.
func (l *listener) refuseHTTP(back *proxy) {
	l.Report.Changed(back.head.at, "as its frontend also has backends in mode tcp, it gets whole connections, and not single requests")
	for _, group := range strings.Fields(httpGroups) {
		for _, s := range back.lists[group] {
			l.guard(s, "a balancer has one mode, and its frontend also has backends in mode tcp")
		}
	}
	for _, key := range []string{"option forwardfor", "option originalto", "cookie", "compression algo"} {
		if s := back.settings[key]; s != nil {
			l.Report.Unsupported(s.at, "a balancer has one mode, and the %s also has backends in mode tcp", l.front)
		}
	}
}

func (l *listener) tcpKeys() *draft.Node {
	var routes []*draft.Node
	reject := func(under cond, rules []rule) {
		for _, r := range rules {
			if when := and(under, r.when); !when.isNever() && l.spend(r.line, when.size()) {
				routes = append(routes, l.conditionKeys(when).Set("reject", draft.Bool(true)).From(r.line.at))
			}
		}
	}
	reject(always(), l.connectionRules(l.front, "connection", "session", "content"))
	choices, targets := l.choices(), map[*proxy]*target{}
	named := map[*proxy]bool{}
	for _, c := range choices {
		t := targets[c.back]
		if t == nil {
			t = l.target(c.back)
			t.keys, targets[c.back] = draft.Map(), t
		}
		reject(c.when, t.request)
		switch empty := len(t.pool.Items()) == 0; {
		case l.single() && !empty:
			return draft.Map().Set("routes", list(routes)).Merge(t.pool)
		case empty:
			reject(c.when, []rule{{line: c.line}})
			l.Report.Changed(c.line.at, "a client that has no server to go to is reset, where HAProxy closes in good order")
		default:
			routes = append(routes, l.routesTo(c, t, named)...)
		}
	}
	l.checkCounted(named)
	return draft.Map().Set("routes", list(routes))
}

// routesTo writes a choice. named holds the backends that have their route already.
func (l *listener) routesTo(c choice, t *target, named map[*proxy]bool) (routes []*draft.Node) {
	for _, p := range t.pinned {
		if when := and(c.when, p.when); !when.isNever() && l.spend(p.line, when.size()) {
			routes = append(routes, l.conditionKeys(when).Merge(t.keys).Merge(p.pool).From(p.line.at))
		}
	}
	n := draft.Map().From(c.line.at)
	switch {
	case c.back == nil:
		n.Merge(l.conditionKeys(c.when)).Merge(t.keys)
	case named[c.back]:
		n.Merge(l.conditionKeys(c.when)).Set("like", draft.Text(l.routeName(c.back)))
	default:
		named[c.back] = true
		n.Set("name", draft.Text(l.routeName(c.back))).Merge(l.conditionKeys(c.when)).Merge(t.keys).Merge(t.pool)
	}
	return append(routes, n)
}

func (l *listener) checkCounted(named map[*proxy]bool) {
	for _, back := range l.counted {
		if !named[back] {
			l.guard(back.head, "nbsrv counts its servers, but no client can be sent to them")
		}
	}
}

var plainHost = regexp.MustCompile(`^\.?(?:[A-Za-z0-9][A-Za-z0-9-]{0,62}\.)*[A-Za-z][A-Za-z0-9-]{0,61}[A-Za-z0-9]$`)

// conditionKeys writes a route's condition, with a key of its own where one means the same.
func (l *listener) conditionKeys(c cond) *draft.Node {
	n := draft.Map()
	isHost := c.fold && (c.fact == "server_name" && !l.http || c.fact == "hostname")
	hosts := slices.Clone(c.patterns)
	for i, name := range hosts {
		isHost = isHost && plainHost.MatchString(name) && (name[0] == '.') == (c.test == "suffix")
		if c.test == "suffix" {
			hosts[i] = "*" + name
		}
	}
	switch {
	case isHost && among(c.test, "is suffix"):
		return n.Set("host", draft.Texts(hosts...).Single())
	case c.fact == "client_ip" && c.test == "in":
		return n.Set("from", draft.Texts(c.patterns...).Single())
	}
	return n.Set("when", c.node())
}

func (l *listener) httpKeys() *draft.Node {
	for _, s := range l.front.lists["capture"] {
		if s.arg(1) == "request" {
			l.captures = append(l.captures, scope{listener: l, line: s}.remember("req.fhdr("+s.arg(3)+")", false))
		}
		l.needless(s, "it only shapes HAProxy's log")
	}
	request := l.connectionRules(l.front, "connection", "session", "content")
	if l.front.http() {
		request = append(request, l.monitor()...)
	}
	request = append(request, l.requestRules(l.front)...)
	choices, targets := l.choices(), map[*proxy]*target{}
	var order []*target
	// Each backend begins with what the frontend has done. The frontend's rules for
	// responses must reckon with what any of them does.
	front, merged := l.history, l.clone()
	for _, c := range choices {
		if targets[c.back] != nil {
			continue
		}
		l.history = front.clone()
		t := l.target(c.back)
		if c.back != nil && c.back != l.front {
			t.response = l.responseRules(c.back)
		}
		for name, count := range l.writes {
			merged.writes[name] += count - front.writes[name]
		}
		maps.Copy(merged.unknowable, l.unknowable)
		targets[c.back], order = t, append(order, t)
	}
	l.history = merged
	response := l.responseRules(l.front)
	for _, p := range l.proxies() {
		l.noteStats(p)
	}
	n := draft.Map().Set("forwarded", l.forwarded(order))
	if l.single() {
		t := order[0]
		t.request, t.response = append(request, t.request...), append(t.response, response...)
		n.Merge(l.handling(t, t.request)).Merge(t.pool)
		return n.Set("error_pages", l.errorPages())
	}
	all := slices.Clone(request)
	for _, t := range order {
		all = append(all, t.request...)
	}
	n.Merge(l.ruleKeys(request, response, all))
	var routes []*draft.Node
	named := map[*proxy]bool{}
	for _, c := range choices {
		t := targets[c.back]
		if t.keys == nil {
			t.keys = l.handling(t, all)
		}
		routes = append(routes, l.routesTo(c, t, named)...)
	}
	l.checkCounted(named)
	return n.Set("routes", list(routes)).Set("error_pages", l.errorPages())
}

// handling has a target's keys for requests. all are the listener's rules for requests.
func (l *listener) handling(t *target, all []rule) *draft.Node {
	n := l.ruleKeys(t.request, t.response, all)
	last := len(t.request) - 1
	switch {
	case len(t.pool.Items()) > 0:
		n.Set("compress", l.compression(t.back))
	case last < 0 || !t.request[last].ends || !t.request[last].when.isAlways():
		n.Set("respond", draft.Int(503))
	}
	return n
}

// ruleKeys writes rules. An edit that nothing else has a part in becomes a plain edit,
// which costs less and reads better.
func (l *listener) ruleKeys(request, response, all []rule) *draft.Node {
	// A plain edit of responses would also apply to drover's own answers.
	answers := slices.ContainsFunc(all, func(r rule) bool { return r.ends })
	n := draft.Map()
	for _, side := range []struct {
		name  string
		rules []rule
	}{{"request", request}, {"response", response}} {
		var rules []*draft.Node
		edits := draft.Map()
		for _, r := range side.rules {
			if l.standsAlone(r) && (side.name == "request" || !answers || r.line.words[0] == "http-after-response") {
				r.edit.addTo(edits).From(r.line.at)
			} else {
				rules = append(rules, r.node())
			}
		}
		n.Set(side.name+"_rules", list(rules)).Set(side.name+"_headers", edits)
	}
	return n
}

var steadyVariable = regexp.MustCompile(`\$\{(?:client_ip|client_port|server_ip|server_port|scheme)\}`)

func (l *listener) standsAlone(r rule) bool {
	e := r.edit
	return e != nil && r.when.isAlways() && !l.wildcards && l.reads[e.subject] == 0 && l.writes[e.subject] <= 1 &&
		!among(e.subject, "header.host header.cookie header.x-forwarded-for header.accept-encoding response_header.set-cookie") &&
		!strings.HasPrefix(e.subject, "response_header.content-") && !strings.Contains(steadyVariable.ReplaceAllString(e.value, ""), "${")
}
