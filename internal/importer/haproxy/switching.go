package haproxy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"drover/internal/escape"
)

// switching is a use_backend, or one of the cases of one that computes its backend.
type switching struct {
	line *statement
	back *proxy // nil: the default
	// A case holds if the sample that calls give matches the pattern.
	calls           []call
	method, pattern string
}

// findBackends works out where the frontend can send clients, and so its mode.
func (l *listener) findBackends() {
	if s := l.use(l.front, "default_backend"); s != nil {
		l.fallback = l.namedBackend(s, s.arg(1))
	} else if l.front.kind() == "listen" {
		l.fallback = l.front
	}
	for _, s := range l.front.lists["use_backend"] {
		if !strings.Contains(s.arg(1), "%") {
			l.switches = append(l.switches, switching{line: s, back: l.namedBackend(s, s.arg(1))})
		} else if cases, err := l.cases(s); err != nil {
			l.guard(s, "%v", err)
		} else {
			l.switches = append(l.switches, cases...)
		}
	}
	for _, sw := range append(slices.Clone(l.switches), switching{back: l.fallback}) {
		if sw.back != nil && !l.reaches(sw.back) {
			l.backs = append(l.backs, sw.back)
			if l.front.http() && !sw.back.http() && sw.back.hasHTTPRules() {
				l.guard(sw.back.head, "it has rules for HTTP but mode tcp, which HAProxy refuses behind a frontend in mode http")
			}
		}
	}
	// A frontend in mode tcp turns to HTTP when its backend does.
	l.http = l.front.http() || len(l.backs) > 0 && !slices.ContainsFunc(l.backs, func(p *proxy) bool { return !p.http() })
}

func (l *listener) namedBackend(s *statement, name string) *proxy {
	back := l.backend(s, name)
	if back == nil {
		l.guard(s, "no backend is named %s; give the import all of HAProxy's files", escape.Quote(name))
	}
	return back
}

// cases lists the backends that a name such as be_%[req.hdr(host),map(FILE)] can come to.
func (l *listener) cases(s *statement) (cases []switching, err error) {
	at := formatItem.FindAllStringSubmatchIndex(s.arg(1), 2)
	if len(at) != 1 || at[0][4] < 0 {
		return nil, fmt.Errorf("drover can work out a backend's name from one sample only")
	}
	before, after := s.arg(1)[:at[0][0]], s.arg(1)[at[0][1]:]
	calls, err := splitCalls(s.arg(1)[at[0][4]:at[0][5]])
	if err != nil {
		return nil, err
	}
	last := calls[len(calls)-1]
	method, isMap := strings.CutPrefix(last.name, "map")
	if !isMap || len(calls) == 1 {
		for _, p := range l.converter.proxies {
			if rest, ok := strings.CutPrefix(p.name(), before); ok && p.kind() == "backend" && len(rest) > len(after) && strings.HasSuffix(rest, after) {
				cases = append(cases, switching{s, p, calls, "str", strings.TrimSuffix(rest, after)})
			}
		}
		l.spend(s, len(l.converter.proxies))
		return append(cases, switching{line: s}), nil
	}
	lines, err := l.lines(s, last.arg(0))
	if err != nil || !l.spend(s, 16*len(lines)) {
		return nil, cmp.Or(err, l.err)
	}
	method = cmp.Or(strings.TrimPrefix(method, "_"), "str")
	for _, line := range lines {
		if words := strings.Fields(line); len(words) > 1 {
			cases = append(cases, switching{s, l.backend(s, before+words[1]+after), calls[:len(calls)-1], method, words[0]})
		}
	}
	if method == "beg" || method == "ip" { // HAProxy takes the longest match
		size := func(pattern string) int {
			if subnet, ok := parseSubnet(pattern); ok && method == "ip" {
				return subnet.Bits()
			}
			return len(pattern)
		}
		slices.SortStableFunc(cases, func(a, b switching) int { return size(b.pattern) - size(a.pattern) })
	}
	l.Report.Changed(s.at, "the entries of %s become routes, and the file is no longer read", last.arg(0))
	return append(cases, switching{line: s, back: l.backend(s, before+last.arg(1)+after)}), nil
}

// choice is where the clients that meet a condition go, unless an earlier choice takes them.
type choice struct {
	line *statement
	when cond
	back *proxy // may be nil
}

// choices ends with one that always holds.
func (l *listener) choices() (all []choice) {
	for _, sw := range append(slices.Clone(l.switches), switching{line: l.front.head}) {
		when, err := l.switchCondition(sw)
		l.Report.Converted(sw.line.at)
		if err != nil {
			l.guard(sw.line, "%v", err)
			continue
		}
		l.noteReads(when)
		switch back, last := cmp.Or(sw.back, l.fallback), len(all)-1; {
		case when.isNever(), last >= 0 && all[last].when.isAlways():
		case last >= 0 && all[last].back == back:
			all[last].when = or(all[last].when, when)
		default:
			all = append(all, choice{sw.line, when, back})
		}
	}
	return all
}

func (l *listener) switchCondition(sw switching) (cond, error) {
	if sw.line == l.front.head {
		return always(), nil
	}
	if word := sw.line.arg(2); word != "" && !among(word, "if unless") {
		return cond{}, fmt.Errorf("expected if or unless, not %s", escape.Quote(word))
	}
	sc := scope{listener: l, proxy: l.front, line: sw.line}
	when, err := sc.condition(sw.line.from(2))
	if err != nil || sw.calls == nil {
		return when, err
	}
	s, err := sc.convert(sw.calls)
	if err != nil {
		return when, err
	}
	s.method = sw.method
	matches, err := s.compare([]string{sw.pattern}, false)
	return and(when, matches), err
}
