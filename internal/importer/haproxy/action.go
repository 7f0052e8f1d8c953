package haproxy

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// action converts what a http-request or http-response does.
func (sc scope) action(a *statement) ([]rule, error) {
	switch verb := a.arg(0); {
	case among(verb, "set-header add-header del-header replace-header"):
		return sc.headerAction(a)
	case sc.response:
	case among(verb, "deny tarpit return"):
		return sc.answer(a)
	case verb == "redirect":
		return sc.redirect(a)
	case among(verb, "reject silent-drop"):
		if verb == "silent-drop" {
			sc.Report.Changed(a.at, "the client is reset, and not left waiting")
		}
		return ending("reject", draft.Bool(true)), nil
	case among(verb, "set-path set-pathq set-query set-uri replace-path replace-pathq replace-uri"):
		return sc.targetAction(a)
	case verb == "use-service" && a.arg(1) == "prometheus-exporter":
		sc.Report.Changed(a.at, "this gets 404; drover's metrics have other names, and a listener of their own under `metrics`")
		return ending("respond", draft.Int(404)), nil
	}
	return nil, fmt.Errorf("drover has nothing like the action %s", escape.Quote(a.arg(0)))
}

func isEditable(name string) bool {
	return httpguts.ValidHeaderFieldName(name) &&
		!among(strings.ToLower(name), "content-length transfer-encoding connection keep-alive upgrade")
}

func (sc scope) headerFact(name string) string {
	if sc.response {
		return "response_header." + strings.ToLower(name)
	}
	return "header." + strings.ToLower(name)
}

func (sc scope) edit(verb, name, value string) []rule {
	return []rule{{edit: &edit{verb, name, value, sc.headerFact(name)}}}
}

func (sc scope) headerAction(a *statement) ([]rule, error) {
	verb, _, _ := strings.Cut(a.arg(0), "-")
	name := a.arg(1)
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return nil, fmt.Errorf("%s is not the name of a header", escape.Quote(name))
	case !isEditable(name):
		sc.Report.Changed(a.at, "drover sets %s itself, and passes on upgrades such as WebSocket", name)
		return nil, nil
	case verb == "del" && a.arg(3) == "beg":
		sc.wildcards = true
		return sc.edit("delete", name+"*", ""), nil
	case verb == "del" && (len(a.words) == 2 || a.arg(3) == "str"):
		return sc.edit("delete", name, ""), nil
	case verb == "del":
		return nil, errors.New("drover deletes headers by their name, or by its start")
	case verb == "replace":
		return sc.rewrite(sc.headerFact(name), a.from(2))
	case len(a.words) != 3:
		return nil, errors.New("it needs a name and one value")
	}
	value, err := sc.template(a.arg(2))
	if err == nil && strings.TrimSpace(value) == "" {
		sc.Report.Changed(a.at, "drover sends no empty header")
		if verb == "add" {
			return nil, nil
		}
		verb = "delete"
	}
	return sc.edit(verb, name, value), err
}

// rewrite converts a regex and what replaces the values that it matches.
func (sc scope) rewrite(fact string, args []string) ([]rule, error) {
	if len(args) != 2 {
		return nil, errors.New("it needs a regex and a replacement")
	}
	to, err := sc.template(args[1])
	return rewriting(fact, args[0], withGroups(to, 0)), cmp.Or(checkRegex(args[0]), err)
}

func rewriting(fact, regex, to string) []rule {
	return []rule{{keys: draft.Map().Set("rewrite", draft.Text(fact)).Set("regex", text(regex)).Set("to", draft.Text(to))}}
}

func (sc scope) targetAction(a *statement) ([]rule, error) {
	verb, part, _ := strings.Cut(a.arg(0), "-")
	fact := strings.Replace(part, "pathq", "uri", 1)
	if part == "uri" {
		if strings.Contains(a.words[len(a.words)-1], "://") {
			return nil, errors.New("drover rewrites a path and query, and not a whole URL")
		}
		sc.Report.Changed(a.at, "the URI is the path and query, also in HTTP/2")
	}
	if verb == "replace" {
		return sc.rewrite(fact, a.from(1))
	}
	if regex, to, ok := substitution(a.arg(1), strings.Replace(part, "uri", "url", 1)); ok {
		return rewriting(fact, regex, to), nil
	}
	to, err := sc.template(a.arg(1))
	return rewriting(fact, "", to), err
}

func (sc scope) redirect(a *statement) ([]rule, error) {
	p := sc.readParams(sc.line, a.from(1), "location prefix scheme code set-cookie clear-cookie")
	for _, option := range p {
		if !among(option.name, "location prefix scheme code drop-query append-slash") {
			return nil, fmt.Errorf("drover's redirects have nothing like %s", escape.Quote(option.name))
		}
	}
	kind := p.last("location prefix scheme")
	to, err := kind.value, checkLiteral(kind.value)
	if sc.line.words[0] != "redirect" {
		to, err = sc.template(kind.value)
	}
	if kind.name == "" {
		err = errors.New("it needs a location, a prefix or a scheme")
	}
	rest := "uri"
	if p.has("drop-query") {
		rest = "path"
	}
	switch {
	case kind.name == "scheme":
		to += "://${host}${" + rest + "}"
		sc.reads["header.host"]++
	case kind.name == "prefix" && to == "/":
		to = "${" + rest + "}"
	case kind.name == "prefix":
		to += "${" + rest + "}"
	}
	status := sc.number(sc.line, cmp.Or(p.value("code"), "302"))
	answer := func(to string) []rule {
		return ending("redirect", draft.Map().Set("to", draft.Text(to)).Set("status", unless(status == 302, draft.Int(status))))
	}
	if !p.has("append-slash") || kind.name == "location" {
		return answer(to), err
	}
	rules := append(answer(to+"/"), answer(to)...)
	rules[0].when = not(test(rest, "suffix", "/"))
	return rules, err
}

// answer converts deny, tarpit and return.
func (sc scope) answer(a *statement) ([]rule, error) {
	status := map[string]string{"deny": "403", "tarpit": "500", "return": "200"}[a.arg(0)]
	page, headers := draft.Map(), draft.Map()
	for i := 1; i < len(a.words); i += 2 {
		var err error
		switch key, value := a.arg(i), a.arg(i+1); {
		case among(key, "status deny_status"):
			status = value
		case key == "default-errorfiles":
			i--
		case key == "content-type":
			headers.Set("Content-Type", text(value))
			err = checkLiteral(value)
		case key == "hdr":
			var content string
			content, err = sc.template(a.arg(i + 2))
			if isEditable(value) {
				headers.Set(value, text(content))
			}
			i++
		case key == "string", key == "lf-string" && !strings.Contains(value, "%"):
			page.Set("body", draft.Text(value))
		case among(key, "file errorfile"):
			path, _ := sc.locate(a, value)
			page.Set("file", draft.File(path).From(a.at))
		default:
			err = fmt.Errorf("drover's answers have nothing like %s", escape.Quote(key))
		}
		if err != nil {
			return nil, err
		}
	}
	if a.arg(0) == "tarpit" {
		sc.Report.Changed(a.at, "the answer comes at once")
	}
	if a.arg(0) == "return" && len(page.Items()) == 0 {
		page.Set("body", draft.Text(""))
	}
	code, err := strconv.Atoi(status)
	page.Set("headers", headers)
	if len(page.Items()) == 0 {
		return ending("respond", draft.Int(code)), err
	}
	return ending("respond", draft.Map().Set("status", draft.Int(code)).Merge(page)), err
}

// monitor converts monitor-uri and monitor fail.
func (l *listener) monitor() []rule {
	s := l.use(l.front, "monitor-uri")
	if s == nil {
		return nil
	}
	asked := test("uri", "is", s.arg(1))
	var set ruleset
	for _, fail := range l.front.lists["monitor"] {
		sc := scope{listener: l, proxy: l.front, line: fail}
		when, err := sc.condition(fail.from(2))
		l.Report.Converted(fail.at)
		if err != nil {
			l.Report.Unsupported(fail.at, "%v", err)
			continue
		}
		set.add(sc, and(asked, when), ending("respond", draft.Int(503)))
	}
	l.Report.Changed(s.at, "the answer has the same status, and drover's own text")
	set.add(scope{listener: l, proxy: l.front, line: s}, asked, ending("respond", draft.Int(200)))
	return set.rules
}
