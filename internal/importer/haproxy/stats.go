package haproxy

import (
	"maps"
	"slices"
	"strings"

	"drover/internal/importer/draft"
)

// statsLines are those that set up a proxy's page of statistics.
func (p *proxy) statsLines() (lines []*statement) {
	if !p.http() {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(p.settings)) {
		if strings.HasPrefix(key, "stats ") {
			lines = append(lines, p.settings[key])
		}
	}
	lines = slices.Concat(lines, p.lists["stats auth"], p.lists["stats http-request"])
	slices.SortFunc(lines, func(a, b *statement) int { return a.at.Line - b.at.Line })
	return lines
}

func (p *proxy) exporter() *statement {
	for _, s := range p.lists["http-request"] {
		if s.arg(1) == "use-service" && s.arg(2) == "prometheus-exporter" {
			return s
		}
	}
	return nil
}

// noteStats is for statistics on a port that also has backends.
func (l *listener) noteStats(p *proxy) {
	for i, s := range p.statsLines() {
		if i == 0 {
			l.Report.Changed(s.at, "the page of statistics is gone from this port, and its URI is like any other; see `dashboard`")
		} else {
			l.needless(s, "it belongs to the page of statistics")
		}
	}
}

// statsOnly reports whether the listener is there for statistics or metrics alone.
func (l *listener) statsOnly() bool {
	return !slices.ContainsFunc(l.backs, func(p *proxy) bool { return len(p.servers) > 0 }) &&
		slices.ContainsFunc(l.proxies(), func(p *proxy) bool { return p.statsLines() != nil || p.exporter() != nil })
}

// statsPage gives the listener's port to the dashboard or the metrics. It reports
// false if the port has other work, and so needs a balancer.
func (l *listener) statsPage() bool {
	var lines, logins, others []*statement
	var exporter *statement
	for _, p := range l.proxies() {
		lines, logins = append(lines, p.statsLines()...), append(logins, p.lists["stats auth"]...)
		for _, group := range slices.Sorted(maps.Keys(p.lists)) {
			if among(group, "http-request redirect block req use_backend") || strings.HasPrefix(group, "tcp-request") || group == "stats http-request" {
				others = append(others, p.lists[group]...)
			}
		}
		if s := p.exporter(); s != nil {
			exporter, others = s, slices.DeleteFunc(others, func(other *statement) bool { return other == s })
		}
	}
	answers := func(s *statement) bool { return s.words[0] == "redirect" || among(s.arg(1), "return redirect") }
	inherited := !slices.ContainsFunc(l.front.body, func(s *statement) bool { return s.words[0] == "stats" }) && len(l.proxies()) == 1
	if (logins == nil || inherited) && exporter == nil && (l.front.settings["monitor-uri"] != nil || slices.ContainsFunc(others, answers)) {
		return false
	}
	for _, s := range lines {
		l.needless(s, "it shapes HAProxy's page")
	}
	if logins == nil && exporter == nil {
		l.Report.ToDo(lines[0].at, "drover's dashboard always needs a login of its own, so nothing listens here; add `dashboard` with a user")
		return true
	}
	for _, p := range l.proxies() {
		l.judgeOddLines(p)
		if s := p.settings["monitor-uri"]; s != nil {
			l.Report.Changed(s.at, "this URI is gone; the listener under `metrics` has /healthz")
		}
	}
	for _, s := range others {
		action, condition := cutCondition(s.from(1), 1)
		if !(scope{listener: l, line: s}).passive(action, condition) {
			l.guard(s, "the dashboard and the metrics have no rules")
		}
	}
	for _, b := range l.binds {
		if b.params.has("accept-proxy") || b.params.has("verify") && b.params.value("verify") != "none" {
			l.guard(b.line, "the dashboard and the metrics take no PROXY header and no client certificate")
		} else if b.params.has("crt-list") {
			l.guard(b.line, "the dashboard and the metrics take no list of certificates, which may demand those of clients")
		}
	}
	if logins == nil {
		l.metrics(exporter, lines)
	} else {
		l.dashboard(logins, lines, exporter)
	}
	return true
}

// claim makes a top-level key for the listener, unless another has it.
func (l *listener) claim(key string, s *statement, keys *draft.Node) bool {
	if l.closed {
		return false
	}
	if l.Config.Keys.Get(key) != nil {
		l.Report.Changed(s.at, "drover has one `%s`, which an earlier section has become; add this listener to it", key)
		return false
	}
	var listens []draft.Listen
	for _, b := range l.binds {
		listens = append(listens, b.Listen)
	}
	l.Config.Keys.Set(key, draft.Map().Set("listen", l.Config.Listeners(listens)).Merge(keys).From(l.front.head.at).Comment(l.comment()))
	return true
}

func (l *listener) metrics(exporter *statement, page []*statement) {
	for _, b := range l.binds {
		if b.params.has("ssl") {
			l.guard(b.line, "drover's metrics have no TLS")
		}
	}
	for _, p := range l.proxies() {
		if s := p.exporter(); s != nil && !(scope{listener: l, proxy: p, line: s}).servesAnyClient() {
			l.guard(s, "its condition may keep clients out; write `metrics` with the subnets that may read them under `allow`")
		}
	}
	if l.claim("metrics", exporter, nil) {
		l.Report.Changed(exporter.at, "the metrics are at /metrics, and have drover's names")
	}
	if len(page) > 0 {
		l.Report.ToDo(page[0].at, "drover's dashboard needs a login and a port of its own; add `dashboard` with a user")
	}
}

// servesAnyClient reports whether a rule's condition asks only for a URI or a method.
func (sc scope) servesAnyClient() bool {
	_, words := cutCondition(sc.line.from(1), 1)
	when, err := sc.condition(words)
	open := err == nil && !when.isNever()
	when.walk(func(t cond) { open = open && among(t.fact, "path uri method") })
	return open
}

func (l *listener) dashboard(logins, page []*statement, exporter *statement) {
	users := draft.Map()
	for _, s := range logins {
		name, password, _ := strings.Cut(s.arg(2), ":")
		if draft.Name(name) != name || password == "" || len(password) > maxPassword {
			l.Report.Unsupported(s.at, "a user's name has letters, digits, -, _ and ., and the password from 1 to %d bytes", maxPassword)
			continue
		}
		if l.spend(s, maxWork/50) { // a hash takes a while
			users.Set(name, draft.Map().Set("password_hash", draft.Text(hashPassword(password, name+"@"+l.binds[0].line.arg(1)))))
			l.Report.Converted(s.at)
		}
	}
	keys := draft.Map().Set("tls", draft.Bool(false).Comment("as HAProxy had it; remove this line for HTTPS"))
	for _, b := range l.binds {
		crt := b.params.value("crt")
		if b.params.has("ssl") {
			cert, key := l.keyPair(b.line, under(l.global.crtBase, crt))
			keys.Set("tls", draft.Map().Set("cert", cert).Set("key", key))
			if _, found := l.locate(b.line, cert.Value()); !found {
				keys.Set("tls", nil)
				l.Report.Changed(b.line.at, "with no certificate's file here, the dashboard has one that derives from the secret")
			}
		}
	}
	if len(users.Items()) == 0 || !l.claim("dashboard", logins[0], keys.Set("users", users)) {
		return
	}
	l.Report.Changed(page[0].at, "drover's dashboard takes the page's place, at / and with the same login; it shows the whole cluster")
	for _, s := range page {
		if s.arg(1) == "admin" {
			l.Report.Changed(s.at, "the users may only look; `role: admin` would let them steer the whole cluster")
		} else if s.arg(1) == "scope" {
			l.Report.Changed(s.at, "the users see every balancer")
		}
	}
	if exporter != nil {
		l.Report.ToDo(exporter.at, "drover's metrics need a port of their own; add `metrics`")
	}
}
