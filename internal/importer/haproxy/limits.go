package haproxy

import (
	"cmp"
	"slices"
	"time"

	"drover/internal/importer/draft"
)

// span is a timeout and its line. The zero value is none, and so no limit.
type span struct {
	line *statement
	d    time.Duration
}

func (l *listener) timeout(p *proxy, name string) (*statement, time.Duration) {
	s := l.use(p, "timeout "+name)
	if s == nil {
		return nil, 0
	}
	if s.words[0] == "timeout" {
		return s, l.duration(s, s.arg(2))
	}
	return s, l.duration(s, s.arg(1))
}

func (l *listener) span(p *proxy, name string) span {
	if s, d := l.timeout(p, name); d > 0 {
		return span{s, d}
	}
	return span{}
}

// longest is a timeout for all backends, as a balancer has one. It reports those that it lengthens.
func (l *listener) longest(of func(back *proxy) span) (longest span) {
	var all []span
	for _, back := range l.backs {
		if len(back.servers) > 0 {
			all = append(all, of(back))
		}
	}
	if len(all) > 0 && !slices.Contains(all, span{}) {
		longest = slices.MaxFunc(all, func(a, b span) int { return cmp.Compare(a.d, b.d) })
	}
	for _, s := range all {
		if s.line != nil && s.d != longest.d {
			l.Report.Changed(s.line.at, "the backends of the %s share the longest of their timeouts", l.front)
		}
	}
	return longest
}

func shorter(a, b span) span {
	if a.d == 0 || b.d != 0 && b.d < a.d {
		return b
	}
	return a
}

func (l *listener) upToAnHour(s span) *draft.Node {
	if s.line == nil {
		return nil
	}
	return l.within(s.line, s.d, time.Millisecond, time.Hour)
}

func (l *listener) timeouts() *draft.Node {
	client := l.span(l.front, "client")
	n := draft.Map().Set("connect", l.upToAnHour(l.longest(func(back *proxy) span { return l.span(back, "connect") })))
	tunnel := func(back *proxy) span { return cmp.Or(l.span(back, "tunnel"), shorter(client, l.span(back, "server"))) }
	// set leaves out what is the default.
	set := func(key string, s span, fallback time.Duration) {
		if s.d == 0 && fallback != 0 {
			n.Set(key, draft.Text("never"))
		} else if s.d != fallback {
			n.Set(key, draft.Duration(s.d))
		}
	}
	if !l.http {
		set("idle", l.longest(tunnel), 0)
		if delays := l.front.lists["tcp-request inspect-delay"]; len(delays) > 0 {
			s := delays[len(delays)-1]
			l.Report.Converted(s.at)
			n.Set("header", l.upToAnHour(span{s, l.duration(s, s.arg(2))}))
		}
		return n
	}
	idle, head := l.longest(func(back *proxy) span { return l.span(back, "server") }), l.span(l.front, "http-request")
	set("idle", idle, 0)
	if header := cmp.Or(head, client); header.d != 10*time.Second {
		n.Set("header", l.upToAnHour(header))
	}
	between := l.span(l.front, "http-keep-alive")
	if l.single() {
		between = cmp.Or(l.span(l.fallback, "http-keep-alive"), between)
	}
	set("keep_alive", cmp.Or(between, head, client), cmp.Or(idle.d, 5*time.Minute))
	set("stall", client, 2*time.Minute)
	set("tunnel", l.longest(tunnel), idle.d)
	return n
}

func (l *listener) limits() *draft.Node {
	n := draft.Map()
	if s := l.use(l.front, "maxconn"); s != nil && s.arg(1) != "0" {
		n.Set("connections", draft.Int(min(l.number(s, s.arg(1)), 10_000_000)))
	}
	if slices.ContainsFunc(l.policies, func(s server) bool { return s.params.has("maxconn") }) {
		wait := l.longest(func(back *proxy) span { return cmp.Or(l.span(back, "queue"), l.span(back, "connect")) })
		n.Set("queue_timeout", l.upToAnHour(wait))
		for _, back := range l.backs {
			if key := "pooled " + back.head.at.String(); l.told[key] {
				l.Report.Changed(back.head.at, "each balancer that uses it counts its own connections against maxconn")
			} else {
				l.told[key] = true
			}
		}
	}
	return n
}

// accessLog is on where HAProxy logs its clients.
func (l *listener) accessLog() *draft.Node {
	logs := false
	for _, s := range l.front.lists["log"] {
		if s.arg(1) != "global" {
			l.Report.Changed(s.at, "drover logs to its standard error, which systemd keeps in the journal, and in its own format")
		}
		logs = logs || s.arg(1) != "global" || len(l.global.logs) > 0
		l.Report.Converted(s.at)
	}
	if !logs {
		return nil
	}
	s := l.use(l.front, "log-format")
	if s.arg(0) == "log-format" {
		l.Report.Changed(s.at, "the access log has drover's own fields")
	}
	return unless(s == nil, draft.Bool(true))
}
