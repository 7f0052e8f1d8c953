package haproxy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"drover/internal/importer/draft"
	"drover/internal/importer/report"
)

// listener is one balancer in the making: binds of a frontend, and the backends behind it.
type listener struct {
	*converter
	front    *proxy
	binds    []bind
	switches []switching // use_backend
	fallback *proxy      // may be nil
	backs    []*proxy    // each once
	http     bool
	closed   bool // a line that guards access is unsupported

	tls, acceptProxy *draft.Node
	plainPorts       bool
	policy           *draft.Node
	policies         []server
	routeNames       map[*proxy]string
	counted          []*proxy // by nbsrv

	history
	// reads counts the rules and routes that read a subject.
	reads     map[string]int
	wildcards bool // some rule deletes headers by the start of their names
}

// history is what the rules so far have done to a request.
type history struct {
	writes     map[string]int  // by subject
	unknowable map[string]bool // subjects that an unsupported rule changes
	variables  map[string]memory
	captures   []memory
}

func (h history) clone() history {
	return history{maps.Clone(h.writes), maps.Clone(h.unknowable), maps.Clone(h.variables), slices.Clone(h.captures)}
}

func (l *listener) noteReads(c cond) {
	c.walk(func(t cond) { l.reads[subject(t.fact)]++ })
}

// guard reports an unsupported line that may restrict access, and closes the listener.
func (l *listener) guard(s *statement, format string, args ...any) {
	l.Report.Guard(s.at, "the "+l.front.String(), format, args...)
	l.closed = true
}

// own returns a proxy's rules of one kind, without those that have run for the frontend.
func (l *listener) own(p *proxy, group string) []*statement {
	lines := p.lists[group]
	l.spend(p.head, len(lines))
	for shared := l.front.lists[group]; p != l.front && len(lines) > 0 && len(shared) > 0 && lines[0] == shared[0]; {
		lines, shared = lines[1:], shared[1:]
	}
	return lines
}

func (l *listener) reaches(back *proxy) bool { return slices.Contains(l.backs, back) }

// proxies are the frontend and its backends.
func (l *listener) proxies() []*proxy {
	return append([]*proxy{l.front}, slices.DeleteFunc(slices.Clone(l.backs), func(p *proxy) bool { return p == l.front })...)
}

// single reports whether all clients that are served go to one pool, which then needs no route.
func (l *listener) single() bool {
	return len(l.switches) == 0 && l.fallback != nil && l.fallback.lists["use-server"] == nil
}

func (c *converter) frontend(front *proxy) {
	c.Report.Converted(front.head.at)
	plan := &listener{converter: c, front: front}
	plan.findBackends()
	binds := c.binds(front)
	if len(front.lists["bind"]) == 0 && len(front.strays) == 0 {
		c.needless(front.head, "it has no bind")
		return
	}
	if len(binds) == 0 {
		plan.judgeOddLines(front)
		return
	}
	byPort := slices.ContainsFunc(plan.backs, func(p *proxy) bool { return slices.ContainsFunc(p.servers, server.followsPort) })
	groups := groupBinds(binds, byPort)
	for _, group := range groups {
		l := *plan
		l.binds, l.policy, l.reads, l.routeNames = group, draft.Map(), map[string]int{}, map[*proxy]string{}
		l.history = history{writes: map[string]int{}, unknowable: map[string]bool{}, variables: map[string]memory{}}
		if !c.spend(front.head, 100) || l.statsOnly() && l.statsPage() {
			continue
		}
		keys := l.build()
		if l.closed {
			continue
		}
		b := c.Config.AddBalancer(l.name(len(groups) > 1), front.head.at)
		b.Keys, b.Comment = keys, l.comment()
		for _, bind := range group {
			b.Listen = append(b.Listen, bind.Listen)
		}
		if len(c.Config.Balancers) > maxListeners {
			c.fail(front.head, "passes the limit of %d listeners", maxListeners)
		}
	}
	if len(groups) > 1 {
		c.Report.Changed(front.head.at, "its binds become %d balancers, which each count their own connections and turns", len(groups))
	}
}

// name is that of the only backend, by which scripts and dashboards know its servers.
func (l *listener) name(withPort bool) string {
	name := l.front.name()
	if l.single() && !slices.ContainsFunc(l.Config.Balancers, func(b *draft.Balancer) bool { return b.Name == l.fallback.name() }) {
		name = l.fallback.name()
	}
	if withPort {
		return fmt.Sprintf("%s-%d", name, l.binds[0].Port)
	}
	return name
}

func (l *listener) comment() string {
	if l.single() && l.fallback != l.front {
		return fmt.Sprintf("HAProxy's %s and %s", l.front, l.fallback)
	}
	return fmt.Sprintf("HAProxy's %s", l.front)
}

func (l *listener) build() *draft.Node {
	l.tls, l.acceptProxy = l.serverTLS(), nil
	l.acceptProxy = l.proxySenders()
	for _, p := range l.proxies() {
		l.Report.Converted(p.head.at)
		l.judgeOddLines(p)
	}
	n := draft.Map().Set("mode", unless(!l.http, draft.Text("http"))).Set("tls", l.tls).Set("accept_proxy", l.acceptProxy)
	if l.http {
		n.Merge(l.httpKeys())
	} else {
		n.Merge(l.tcpKeys())
	}
	l.reportPolicy()
	return n.Set("timeouts", l.timeouts()).Set("limits", l.limits()).Merge(l.policy).Set("access_log", l.accessLog())
}

// judgeOddLines reports the lines that no key is made from.
func (l *listener) judgeOddLines(p *proxy) {
	l.spend(p.head, len(p.strays)+len(p.settings))
	if s := l.use(p, "mode"); s != nil && !among(s.arg(1), "tcp http") {
		l.guard(s, "drover has no mode %s", s.arg(1))
	}
	l.use(p, "enabled")
	for _, s := range p.strays {
		switch {
		case s.unset != "" && (among(s.words[0], "server bind timeout maxconn") || strings.HasPrefix(s.words[0], "errorfile")):
			l.Report.Unsupported(s.at, "%s", unsetVariable(s))
		case s.unset != "":
			l.guard(s, "%s", unsetVariable(s))
		case looksLikeGuard(s):
			l.guard(s, "drover does not know this line")
		default:
			l.Report.Unsupported(s.at, "drover does not know this line")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(p.settings)) {
		switch r, s := remarks[key], p.settings[key]; {
		case key == "dispatch":
			l.Report.Unsupported(s.at, "write a server in its place")
		case r.message == "" || r.httpOnly && !p.http():
		case r.kind == report.Error:
			l.guard(s, "%s", r.message)
		default:
			l.Report.Add(s.at, r.kind, r.message)
		}
	}
	for _, group := range strings.Fields(httpGroups) {
		for _, s := range p.lists[group] {
			if !p.http() && s.at.Line > p.head.at.Line && (group == "block" || among(s.arg(1), "deny tarpit auth reject silent-drop")) {
				l.guard(s, "it needs mode http; in mode tcp HAProxy ignores it, so set the mode or remove the line")
			}
		}
	}
	for _, s := range p.lists["filter"] {
		if !among(s.arg(1), "compression cache trace") {
			l.guard(s, "drover has no filters")
		}
	}
	for _, s := range p.lists["tcp-response"] {
		if among(s.arg(2), "accept") || s.arg(1) == "inspect-delay" {
			l.needless(s, "it refuses nothing")
		} else {
			l.guard(s, "drover does not inspect a backend's bytes")
		}
	}
	for _, group := range slices.Sorted(maps.Keys(p.lists)) {
		if stage, ok := strings.CutPrefix(group, "tcp-request"); ok && !among(strings.TrimSpace(stage), "connection session content inspect-delay") {
			l.guard(p.lists[group][0], "drover does not know this line")
		}
	}
}
