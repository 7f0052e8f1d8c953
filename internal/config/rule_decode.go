package config

import (
	"slices"
	"strings"

	"drover/internal/escape"
)

// rules reads request_rules or response_rules.
func (v value) rules(where scope) (rules []Rule) {
	for _, item := range v.optional().list() {
		rules = append(rules, item.rule(where))
	}
	return rules
}

func (v value) rule(where scope) Rule {
	f := v.fields("a map such as {when: {of: method, is: TRACE}, respond: 405}")
	actions := []value{f.get("headers"), f.get("rewrite"), f.get("redirect"), f.get("respond"), f.get("reject")}
	r := Rule{
		When:    f.get("when").condition(where),
		Headers: actions[0].headerEdits(HeaderEdits{}, where), Rewrite: f.rewrite(actions[1], where),
		Respond: actions[3].respond(), Reject: actions[4].boolean(false),
	}
	if actions[2].given() {
		r.Redirect = actions[2].redirect()
	}
	actions = slices.DeleteFunc(actions, func(action value) bool { return !action.given() })
	switch {
	case !f.done():
	case len(actions) == 0:
		v.errorf("needs one of the keys headers, rewrite, redirect, respond or reject")
	case len(actions) > 1:
		v.errorf("has both %s and %s; make them two rules", actions[0].key, actions[1].key)
	case where == inResponse && (r.Redirect != nil || r.Respond != nil || r.Reject):
		actions[0].errorf("applies only to requests; move the rule to request_rules")
	}
	return r
}

func (f *fields) rewrite(ofAt value, where scope) *Rewrite {
	const alone = "applies only beside rewrite"
	regexAt, toAt := f.get("regex").only(ofAt.given(), alone), f.get("to").only(ofAt.given(), alone)
	if !ofAt.given() {
		return nil
	}
	f.required = append(f.required, "to")
	want, allowed := "path, query, uri, host or header.NAME", []Variable{VarPath, VarQuery, VarURI, VarHost, VarHeader}
	if where == inResponse {
		want, allowed = "response_header.NAME", []Variable{VarResponseHeader}
	}
	r := &Rewrite{Regex: regexAt.regex(false)}
	if text, ok := ofAt.scalar(want); ok {
		switch r.Of = ofAt.fact(text, where); {
		case r.Of.Variable == "":
		case !slices.Contains(allowed, r.Of.Variable):
			ofAt.mismatch(want)
		case r.Of.Name != "":
			ofAt.editable(r.Of.Name, true)
		}
	}
	if regexAt.given() {
		where |= inRewrite
	}
	if !toAt.is(scalarNode) {
		toAt.mismatch("text")
		return r
	}
	r.To = toAt.templateIn(toAt.node.text, where)
	for _, part := range r.To {
		if part.Variable == VarGroup && r.Regex != nil && int(part.Name[0]-'0') > r.Regex.NumSubexp() {
			toAt.errorf("the regex has no group %s", part.Name)
		}
	}
	return r
}

func (v value) compression() *Compression {
	if v.is(scalarNode) && !strings.Contains(v.node.text, "/") {
		if !v.boolean(false) {
			return nil
		}
		return &Compression{Types: []string{"text/", "application/json", "application/javascript", "application/xml", "image/svg+xml"}}
	}
	c := &Compression{}
	for _, item := range v.atLeastOne("content type") {
		text, _ := item.scalar("a content type such as text/html")
		c.Types = append(c.Types, strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(text), "*/*"), "*"))
	}
	return c
}

// checkLike checks a route that is handled as an earlier one.
func (f *fields) checkLike(at value, name string, b *Balancer) {
	if !slices.ContainsFunc(b.Routes, func(earlier Route) bool { return earlier.Name == name }) {
		at.errorf("no earlier route is named %s", escape.Quote(name))
	}
	for _, other := range f.values {
		if !slices.Contains([]string{"like", "name", "host", "path", "alpn", "from", "when"}, other.key) {
			other.errorf("cannot stand beside like, which takes all but the conditions from %s", escape.Quote(name))
		}
	}
}

func (f *fields) checkHashBy(balance Balance) {
	f.peek("hash_by").only(balance == Source, "needs `balance: source`")
}

// answers reports whether some requests are dealt with by drover itself.
func (h Handling) answers() bool {
	ends := func(r Rule) bool { return r.Respond != nil || r.Redirect != nil || r.Reject }
	return h.Respond != nil || h.Redirect != nil || h.Reject || slices.ContainsFunc(h.RequestRules, ends)
}
