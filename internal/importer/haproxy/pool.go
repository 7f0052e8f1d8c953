package haproxy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// pool has the keys of a backend's servers. It is empty if there are none.
func (l *listener) pool(back *proxy, servers []server) *draft.Node {
	var entries []*draft.Node
	var kept []server
	var greeting *draft.Node
	names, backups := map[string]bool{}, 0
	for _, s := range servers {
		entry := l.backendEntry(s, names)
		if entry == nil || l.err != nil {
			continue
		}
		entries, kept = append(entries, entry), append(kept, s)
		own := l.greeting(s)
		if greeting == nil {
			greeting = own
		} else if !own.Equal(greeting) {
			l.guard(s.line, "its TLS or PROXY settings are not those of line %d, and a pool has one set", kept[0].line.at.Line)
		}
		if s.params.on("backup") {
			backups++
			if backups == 2 && l.use(back, "option allbackups") == nil {
				l.Report.Changed(s.line.at, "backups share the clients, as with option allbackups")
			}
		}
		l.notePolicy(s)
	}
	if entries == nil {
		return draft.Map()
	}
	l.policies = append(l.policies, kept...)
	check := l.check(back, kept, entries)
	return draft.Map().Set("backends", draft.List(entries...)).Merge(l.balance(back, kept)).Set("check", check).Merge(greeting)
}

func (l *listener) balance(back *proxy, servers []server) *draft.Node {
	n := draft.Map()
	hashed := func(s *statement, by string) {
		n.Set("balance", draft.Text("source")).Set("hash_by", text(by))
		l.reads[subject(strings.Trim(by, "${}"))]++
		l.Report.Changed(s.at, "the hash is drover's own, so a client may get another backend once, and then keeps it")
	}
	s := l.use(back, "balance")
	switch method, argument, _ := strings.Cut(strings.TrimSuffix(s.arg(1), ")"), "("); {
	case among(method, "roundrobin static-rr"), method == "":
	case method == "leastconn":
		n.Set("balance", draft.Text("least-connections"))
	case method == "random":
		n.Set("balance", draft.Text("least-connections"))
		l.Report.Changed(s.at, "the backend with the fewest connections is chosen from all, and not from a random few")
	case method == "source", method == "hash" && s.arg(2) == "src":
		hashed(s, "")
	case !l.http && among(method, "uri url_param hdr"):
		l.needless(s, "in mode tcp, HAProxy too takes the servers in turn")
	case method == "uri" && !slices.Contains(s.words, "len") && !slices.Contains(s.words, "depth"):
		hashed(s, map[bool]string{true: "${uri}", false: "${path}"}[slices.Contains(s.words, "whole")])
	case method == "url_param" && len(s.words) == 3:
		hashed(s, "${param."+s.arg(2)+"}")
	case method == "hdr" && len(s.words) == 2:
		hashed(s, "${header."+strings.ToLower(argument)+"}")
	default:
		l.Report.Unsupported(s.at, "drover cannot balance by %s, and takes the backends in turn", escape.Quote(strings.Join(s.from(1), " ")))
	}
	n.Set("sticky", l.cookie(back, servers))
	for _, s := range back.lists["stick"] {
		switch by := s.arg(2); {
		case by == "src" || strings.HasPrefix(by, "src,") || strings.Contains(by, "payload_lv(43"):
			n.Set("balance", draft.Text("source")).Set("hash_by", nil)
			l.Report.Changed(s.at, "a hash of the client's IP chooses its backend, with no table; it returns to a backend that recovers")
		case strings.Contains(by, "cook") && l.http && !strings.Contains(by, "rdp"):
			n.Set("sticky", cmp.Or(n.Get("sticky"), draft.Bool(true)))
			l.Report.Changed(s.at, "a cookie of drover's own keeps a client on its backend")
		default:
			l.Report.Unsupported(s.at, "drover keeps a client on a backend by its IP or a cookie only")
		}
	}
	return n
}

func (l *listener) cookie(back *proxy, servers []server) *draft.Node {
	s := back.settings["cookie"]
	if s == nil || !back.http() || !l.http {
		return nil
	}
	p := l.readParams(s, s.from(2), "domain maxidle maxlife attr")
	if !p.has("dynamic") && !slices.ContainsFunc(servers, func(s server) bool { return s.params.has("cookie") }) {
		l.needless(s, "no server has a value for the cookie, so it ties no client")
		return nil
	}
	n := draft.Map().Set("cookie", draft.Text(s.arg(1))).From(s.at)
	switch {
	case p.has("prefix"):
		l.Report.Changed(s.at, "the prefix has other values, so each client is balanced anew once")
		return n.Set("prefix", draft.Bool(true))
	case !p.has("insert"):
		l.Report.Changed(s.at, "the backends' cookie is left alone, and one of drover's own keeps a client on its backend")
		return draft.Bool(true)
	}
	l.Report.Changed(s.at, "the cookie has other values, so each client is balanced anew once; it is HttpOnly, Secure only over TLS, "+
		"seen by backends, and lasts until the browser closes")
	for _, option := range p {
		if site, ok := strings.CutPrefix(strings.ToLower(option.value), "samesite="); ok && among(site, "lax strict none") {
			n.Set("same_site", draft.Text(site))
		}
	}
	return n.Set("domain", text(strings.TrimPrefix(p.value("domain"), ".")))
}

// notePolicy sets the keys that HAProxy has for each server, and drover for a whole balancer.
func (l *listener) notePolicy(s server) {
	if s.params.value("on-marked-down") == "shutdown-sessions" {
		l.policy.Set("when_down", draft.Text("cut"))
	}
	if p := s.params.last("slowstart"); p.name != "" {
		l.policy.Set("slow_start", l.within(p.in, l.duration(p.in, p.value), 0, time.Hour))
	}
	if p := s.params.last("observe"); p.name != "" && p.value != "none" {
		l.policy.Set("passive", draft.Map().Set("errors", draft.Int(l.number(p.in, cmp.Or(s.params.value("error-limit"), "10")))))
		l.Report.Changed(p.in.at, "after that many errors in a row, a backend is passed over for 10 s")
	}
}

// reportPolicy names a server that gets what only others have asked for.
func (l *listener) reportPolicy() {
	for _, name := range []string{"on-marked-down", "slowstart", "observe"} {
		for _, s := range l.policies {
			if s.params.value(name) != l.policies[0].params.value(name) {
				l.Report.Changed(s.line.at, "servers differ in %s, and drover has one setting for the whole balancer", name)
				break
			}
		}
	}
}
