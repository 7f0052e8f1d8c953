package haproxy

import (
	"fmt"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// rule is a rule of drover's.
type rule struct {
	line *statement
	when cond
	keys *draft.Node
	edit *edit // if that is all that it does
	ends bool
}

// edit sets, adds or deletes one header.
type edit struct {
	verb, name, value string
	subject           string
}

func (e *edit) addTo(edits *draft.Node) *draft.Node {
	if e.verb == "delete" {
		return edits.Set("delete", draft.List(edits.Get("delete").Items()...).Add(draft.Text(e.name)))
	}
	return edits.Set(e.verb, draft.Map().Merge(edits.Get(e.verb)).Set(e.name, draft.Text(e.value)))
}

func (r rule) node() *draft.Node {
	n := draft.Map().Set("when", r.when.node()).Merge(r.keys)
	if r.edit != nil {
		n.Set("headers", r.edit.addTo(draft.Map()))
	}
	return n.From(r.line.at)
}

func ending(key string, value *draft.Node) []rule {
	return []rule{{keys: draft.Map().Set(key, value), ends: true}}
}

// ruleset is rules that run in order, of which an allow or accept skips the rest.
type ruleset struct {
	rules   []rule
	allowed []cond
	// unsure is an allow that cannot be converted. That matters only if a rule follows it.
	unsure    *statement
	unsureErr error
	writes    map[string]int // of the facts that allowed reads, when it did
}

func (set *ruleset) allow(sc scope, words []string) {
	when, err := sc.condition(words)
	if err != nil {
		set.unsure, set.unsureErr = sc.line, err
		sc.needless(sc.line, "no rule follows that it would skip")
		return
	}
	if set.writes == nil {
		set.writes = map[string]int{}
	}
	when.walk(func(t cond) { set.writes[subject(t.fact)] = sc.writes[subject(t.fact)] })
	set.allowed = append(set.allowed, not(when))
	sc.Report.Converted(sc.line.at)
}

// add appends rules that hold under a further condition.
func (set *ruleset) add(sc scope, when cond, rules []rule) {
	if len(rules) > 0 && set.unsure != nil {
		sc.guard(set.unsure, "%v", set.unsureErr)
	}
	for _, r := range rules {
		for fact, count := range set.writes {
			if sc.writes[fact] != count {
				sc.guard(sc.line, "it follows an allow that reads %s, and a rule that changes that", fact)
			}
		}
		r.line, r.when = sc.line, and(append(slices.Clone(set.allowed), when, r.when)...)
		if !sc.spend(sc.line, r.when.size()) || r.when.isNever() {
			continue
		}
		sc.noteReads(r.when)
		if r.edit != nil {
			sc.writes[r.edit.subject]++
		} else if of := r.keys.Get("rewrite"); of != nil {
			sc.writes[subject(of.Value())]++
		}
		set.rules = append(set.rules, r)
	}
}

// connectionRules converts tcp-request, in the order of its stages.
func (l *listener) connectionRules(p *proxy, stages ...string) (rules []rule) {
	for _, stage := range stages {
		var set ruleset
		for _, s := range l.own(p, "tcp-request "+stage) {
			sc := scope{listener: l, proxy: p, line: s}
			action, condition := cutCondition(s.from(2), 1)
			switch verb := s.arg(2); {
			case verb == "accept":
				set.allow(sc, condition)
			case verb == "expect-proxy":
			case sc.passive(action, condition):
			case !among(verb, "reject silent-drop"):
				l.guard(s, "drover has nothing like the action %s", escape.Quote(verb))
			case stage == "connection" && l.acceptProxy != nil:
				l.guard(s, "it tests the proxy's own address, and drover sees the one in the PROXY header")
			default:
				when, err := sc.condition(condition)
				if err != nil {
					l.guard(s, "%v", err)
					continue
				}
				l.Report.Converted(s.at)
				if verb == "silent-drop" {
					l.Report.Changed(s.at, "the client is reset, and not left waiting")
				} else if l.http || l.tls != nil {
					l.Report.Changed(s.at, "the client is reset after any TLS handshake, and in mode http once it has sent a request")
				}
				set.add(sc, when, ending("reject", draft.Bool(true)))
			}
		}
		rules = append(rules, set.rules...)
	}
	return rules
}

// passive deals with the actions that change nothing by themselves.
func (sc scope) passive(action, condition []string) bool {
	a := &statement{words: action}
	verb, name, _ := strings.Cut(strings.TrimSuffix(a.arg(0), ")"), "(")
	switch {
	case verb == "set-var" && !sc.response:
		m := sc.remember(a.arg(1), condition != nil || strings.Contains(name, ","))
		name, _, _ = strings.Cut(name, ",")
		sc.variables[name] = m
		sc.needless(sc.line, "the lines that use the variable read its source")
	case among(verb, "set-var set-var-fmt unset-var"):
		name, _, _ = strings.Cut(name, ",")
		sc.variables[name] = memory{err: fmt.Errorf("line %d changes the variable, and drover has none", sc.line.at.Line)}
		sc.needless(sc.line, "it acts only through the lines that use the variable")
	case verb == "capture":
		if !sc.response && a.arg(2) == "len" {
			sc.captures = append(sc.captures, sc.remember(a.arg(1), condition != nil))
		}
		sc.needless(sc.line, "it only shapes HAProxy's log")
	case strings.HasPrefix(verb, "track-sc"), strings.HasPrefix(verb, "sc-"):
		sc.needless(sc.line, "it acts only through the lines that test its counters")
	case among(verb, "set-log-level set-nice set-priority-class set-priority-offset strict-mode disable-l7-retry"):
		sc.needless(sc.line, "it tunes HAProxy's log or insides")
	case among(verb, "cache-use cache-store"):
		sc.Report.Changed(sc.line.at, "drover has no cache, so every request goes to a backend")
	default:
		return false
	}
	return true
}

// requestRules converts a proxy's rules for requests, in HAProxy's order.
func (l *listener) requestRules(p *proxy) []rule {
	return slices.Concat(l.httpRules(p, "block"), l.httpRules(p, "http-request"), l.httpRules(p, "req"), l.httpRules(p, "redirect"))
}

func (l *listener) responseRules(p *proxy) []rule {
	for _, s := range l.own(p, "http-after-response") {
		l.Report.Changed(s.at, "it may not apply to drover's own answers")
	}
	return slices.Concat(l.httpRules(p, "http-response"), l.httpRules(p, "rsp"), l.httpRules(p, "http-after-response"))
}

func (l *listener) httpRules(p *proxy, group string) []rule {
	if !p.http() {
		return nil
	}
	var set ruleset
	for _, s := range l.own(p, group) {
		sc := scope{l, p, s, among(group, "http-response http-after-response rsp")}
		words := modernize(s)
		action, condition := cutCondition(words, fixedWords(words))
		if len(action) == 0 {
			l.fail(s, "needs an action")
			break
		}
		if action[0] == "allow" {
			set.allow(sc, condition)
			continue
		}
		if sc.passive(action, condition) {
			continue
		}
		when, err := sc.condition(condition)
		var rules []rule
		if err == nil {
			rules, err = sc.action(&statement{at: s.at, words: action})
		}
		if err != nil {
			when, rules = always(), sc.unconverted(action, err)
		}
		l.Report.Converted(s.at)
		set.add(sc, when, rules)
	}
	return set.rules
}

// unconverted reports a rule, and returns what must stand in its place.
func (sc scope) unconverted(action []string, err error) []rule {
	verb := action[0]
	editsHeader := len(action) > 1 && among(verb, "set-header add-header del-header replace-header replace-value")
	switch {
	case editsHeader && sc.response:
		sc.Report.Unsupported(sc.line.at, "%v", err)
	case editsHeader && among(verb, "set-header add-header") && !strings.EqualFold(action[1], "host") && isEditable(action[1]):
		// A backend may trust the header, so a client must not get to set it.
		sc.Report.Unsupported(sc.line.at, "%v; the header is deleted instead", err)
		e := sc.edit("delete", action[1], "")
		sc.unknowable[e[0].edit.subject] = true
		return e
	case among(verb, "set-timeout early-hint set-tos set-mark wait-for-body"):
		sc.Report.Unsupported(sc.line.at, "%v", err)
	default:
		sc.guard(sc.line, "%v", err)
	}
	return nil
}

// fixedWords is how many words an action has for certain, which may well be "if".
func fixedWords(words []string) int {
	switch (&statement{words: words}).arg(0) {
	case "set-header", "add-header":
		return 3
	case "replace-header", "replace-value":
		return 4
	}
	return 1
}

// modernize returns a line as the action of a http-request or http-response.
func modernize(s *statement) []string {
	switch word := s.words[0]; word {
	case "redirect":
		return s.words
	case "block":
		return append([]string{"deny"}, s.from(1)...)
	case "reqadd", "rspadd":
		name, value, _ := strings.Cut(s.arg(1), ":")
		return append([]string{"add-header", name, strings.ReplaceAll(strings.TrimSpace(value), "%", "%%")}, s.from(2)...)
	case "reqdel", "reqidel", "rspdel", "rspidel":
		start, anchored := strings.CutPrefix(strings.TrimRight(strings.TrimSuffix(s.arg(1), ".*"), " "), "^")
		if name, whole := strings.CutSuffix(start, ":"); anchored && !strings.ContainsAny(name, `.*+?|()[]{}^$\: `) {
			if whole {
				return append([]string{"del-header", name}, s.from(2)...)
			}
			return append([]string{"del-header", name, "-m", "beg"}, s.from(2)...)
		}
	case "http-request", "http-response", "http-after-response":
		return s.from(1)
	}
	return s.words
}
