package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"drover/internal/escape"
)

const defaultRetries = 2

func (f *fields) http(b *Balancer) HTTP {
	h := HTTP{
		Forwarded:  choice(f.get("forwarded").onlyIn(b, ModeHTTP), ForwardedReplace, ForwardedAppend, ForwardedOff),
		ErrorPages: f.get("error_pages").optional().onlyIn(b, ModeHTTP).errorPages(),
		Retries:    f.get("retries").onlyIn(b, ModeHTTP).integer(defaultRetries, 0, 10),
		AccessLog:  f.get("access_log").onlyIn(b, ModeHTTP, ModeTCP).boolean(false),
	}
	if b.Mode != ModeHTTP {
		return HTTP{AccessLog: h.AccessLog}
	}
	return h
}

// handling reads what is done with requests, on top of what b says. A redirect to
// https holds for every route, but other answers of b only where no route matches.
func (f *fields) handling(b *Balancer) Handling {
	h := b.Handling
	if h.Redirect != nil && !h.Redirect.PlainOnly {
		h.Redirect = nil
	}
	if at := f.get("redirect").onlyIn(b, ModeHTTP); at.given() {
		h.Redirect = at.redirect()
	}
	respondAt := f.get("respond").onlyIn(b, ModeHTTP)
	if h.Respond = respondAt.respond(); h.Respond != nil && h.Redirect != nil && !h.Redirect.PlainOnly {
		respondAt.errorf("cannot stand beside redirect; keep one")
	}
	if at := f.get("backend_protocol").onlyIn(b, ModeHTTP); at.given() {
		h.Protocol = choice(at, BackendAuto, BackendHTTP1, BackendHTTP2)
	}
	if at := f.get("sticky").onlyIn(b, ModeHTTP); at.given() {
		h.Sticky = at.sticky()
	}
	h.RequestHeaders = f.get("request_headers").optional().onlyIn(b, ModeHTTP).headerEdits(h.RequestHeaders, inRequest)
	h.ResponseHeaders = f.get("response_headers").optional().onlyIn(b, ModeHTTP).headerEdits(h.ResponseHeaders, inRequest)
	h.RequestRules = f.get("request_rules").onlyIn(b, ModeHTTP).rules(inRequest)
	h.ResponseRules = append(f.get("response_rules").onlyIn(b, ModeHTTP).rules(inResponse), h.ResponseRules...)
	if at := f.get("compress").onlyIn(b, ModeHTTP); at.given() {
		h.Compress = at.compression()
	}
	hashAt := f.get("hash_by").onlyIn(b, ModeHTTP)
	if text, ok := hashAt.scalar("text with variables, such as ${path}"); ok {
		h.HashBy = hashAt.templateIn(text, inRequest)
	}
	return h
}

func (v value) redirect() *Redirect {
	if v.isWord("false") || v.isWord("off") {
		return nil
	}
	r, toAt := &Redirect{Status: 302}, v
	if v.is(mapNode) {
		f := v.fields("")
		toAt = f.require("to")
		r.Status, _ = strconv.Atoi(choice(f.get("status"), "302", "301", "303", "307", "308"))
		f.done()
	}
	const want = "https, or a URL such as https://example.com${uri}"
	text, ok := toAt.scalar(want)
	switch {
	case toAt.isWord("https"):
		r.PlainOnly, text = true, "https://${hostname}${uri}"
	case ok && (!strings.Contains(text, "://") && text[0] != '/' && text[0] != '$' || strings.ContainsAny(text, " \t")):
		toAt.mismatch(want)
	}
	r.To = toAt.templateIn(text, inRequest)
	return r
}

func (v value) sticky() *Sticky {
	if v.isWord("false") || v.isWord("off") {
		return nil
	}
	s := &Sticky{Cookie: "drover", Attributes: "; Path=/; HttpOnly"}
	if v.isWord("true") || v.isWord("on") {
		return s
	}
	f := v.fields("true, or a map such as {cookie: SERVERID}")
	if at := f.get("cookie"); at.given() {
		s.Cookie = at.text("the name of a cookie", httpguts.ValidHeaderFieldName)
	}
	if age := f.get("max_age").duration(0, time.Second, 400*day); age > 0 {
		s.Attributes += fmt.Sprintf("; Max-Age=%d", age/time.Second)
	}
	if domain := f.get("domain").hostHeader(); domain != "" {
		s.Attributes += "; Domain=" + domain
	}
	if at := f.get("same_site"); at.given() {
		s.Attributes += "; SameSite=" + choice(at, "Lax", "Strict", "None")
	}
	prefixAt := f.get("prefix")
	if s.Prefix = prefixAt.boolean(false); f.done() && s.Prefix && (len(f.values) != 2 || !f.peek("cookie").given()) {
		prefixAt.errorf("takes the name of the backends' cookie, and no other key: they set its attributes")
	}
	return s
}

// headerEdits reads edits that are made after those of base.
func (v value) headerEdits(base HeaderEdits, where scope) HeaderEdits {
	f := v.fields("a map with set, add or delete")
	edits := HeaderEdits{Delete: slices.Clone(base.Delete), Add: slices.Clone(base.Add)}
	remove := func(name string) {
		name = strings.ToLower(name)
		edits.Delete = append(edits.Delete, name)
		edits.Add = slices.DeleteFunc(edits.Add, func(h Header) bool { return HeaderMatches(name, h.Name) })
	}
	for _, item := range f.get("delete").list() {
		if name, ok := item.scalar("the name of a header"); ok && item.editable(name, false) {
			remove(name)
		}
	}
	for _, at := range []value{f.get("set"), f.get("add")} {
		for _, e := range at.optional().entries("a map from headers to values") {
			text, ok := e.scalar("the header's value")
			if strings.Contains(e.key, "*") {
				e.errorf("only a header that is deleted can have a *")
			} else if ok && e.editable(e.key, at.key == "set") {
				if at.key == "set" {
					remove(e.key)
				}
				edits.Add = append(edits.Add, Header{e.key, e.templateIn(text, where)})
			}
		}
	}
	f.done()
	return edits
}

// framingHeaders are those that drover must be the master of.
func framingHeaders() []string {
	return []string{"content-length", "transfer-encoding", "connection", "keep-alive", "upgrade"}
}

func (v value) editable(name string, set bool) bool {
	hits := func(header string) bool { return HeaderMatches(strings.ToLower(name), header) }
	switch reserved := framingHeaders(); {
	case !httpguts.ValidHeaderFieldName(name):
		v.errorf("%s cannot be the name of a header", escape.Quote(name))
	case slices.ContainsFunc(reserved, hits):
		v.errorf("%s cannot be changed: it frames the message", reserved[slices.IndexFunc(reserved, hits)])
	case !set && hits("host"):
		v.errorf("a request has exactly one Host, so it can only be set")
	default:
		return true
	}
	return false
}

// HeaderMatches reports whether a header's name fits one of HeaderEdits.Delete.
// It takes _ for -, as CGI and its heirs do.
func HeaderMatches[Name string | []byte](pattern string, name Name) bool {
	if last := len(pattern) - 1; pattern[last] == '*' && len(name) >= last {
		pattern, name = pattern[:last], name[:last]
	}
	if len(name) != len(pattern) {
		return false
	}
	for i := range len(pattern) {
		c := name[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != pattern[i] && (c != '_' || pattern[i] != '-') {
			return false
		}
	}
	return true
}

// templateIn reads text, which is v or stands for it, as a header's value.
func (v value) templateIn(text string, where scope) (t Template) {
	if !httpguts.ValidHeaderFieldValue(text) {
		v.errorf("a header cannot hold a line break or another control character")
	}
	for text != "" {
		before, rest, found := strings.Cut(text, "${")
		if before != "" {
			t = append(t, TemplatePart{Text: before})
		}
		if !found {
			break
		}
		name, after, closed := strings.Cut(rest, "}")
		if !closed {
			v.errorf("has a ${ with no }")
			break
		}
		fact := v.fact(name, where)
		t, text = append(t, TemplatePart{Variable: fact.Variable, Name: fact.Name}), after
	}
	return t
}
