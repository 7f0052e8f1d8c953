package haproxy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drover/internal/importer/draft"
)

// setting is a backend's, or else the frontend's.
func (l *listener) setting(back *proxy, key string) (s *statement) {
	if back != nil && back.http() {
		s = back.settings[key]
	}
	if s == nil && l.front.http() {
		s = l.front.settings[key]
	}
	return s
}

// forwarded is the key of that name. What it cannot say becomes a last rule of the targets.
func (l *listener) forwarded(targets []*target) *draft.Node {
	served := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return len(t.pool.Items()) == 0 })
	alike := len(served) > 0
	for _, t := range served {
		s := l.setting(t.back, "option forwardfor")
		alike = alike && s != nil && (len(s.words) == 2 || len(s.words) == 4 && s.arg(2) == "except" && strings.HasPrefix(s.arg(3), "127."))
	}
	for _, t := range served {
		if s := l.setting(t.back, "option forwardfor"); s != nil && !alike {
			t.request = append(t.request, l.addressHeader(s, "X-Forwarded-For", "client_ip")...)
		} else if s != nil && len(s.words) > 2 {
			l.Report.Changed(s.at, "a client on the loopback address gets the header too")
		} else if s != nil {
			l.Report.Converted(s.at)
		}
		if s := l.setting(t.back, "option originalto"); s != nil {
			t.request = append(t.request, l.addressHeader(s, "X-Original-To", "server_ip")...)
		}
		if s := l.setting(t.back, "closing"); s != nil && s.arg(1) == "http-keep-alive" {
			l.Report.Converted(s.at)
		} else if s != nil {
			l.Report.Changed(s.at, "drover keeps connections open between requests, to clients and to backends")
		}
	}
	if alike {
		return draft.Text("append")
	}
	return draft.Text("off")
}

// addressHeader converts option forwardfor and option originalto.
func (l *listener) addressHeader(s *statement, name, fact string) []rule {
	p := l.readParams(s, s.from(2), "except header")
	name = cmp.Or(p.value("header"), name)
	sc := scope{listener: l, line: s}
	when := always()
	if p.has("if-none") {
		when = not(present(sc.headerFact(name)))
	}
	if except := p.value("except"); except != "" {
		excepted, err := compareAddresses(fact, []string{except})
		if err != nil {
			l.Report.Unsupported(s.at, "%v", err)
		} else {
			when = and(when, not(excepted))
		}
	}
	l.Report.Converted(s.at)
	var set ruleset
	set.add(sc, when, sc.edit("add", name, "${"+fact+"}"))
	return set.rules
}

func (l *listener) compression(back *proxy) *draft.Node {
	s := l.setting(back, "compression algo")
	if s == nil || slices.Equal(s.from(2), []string{"identity"}) {
		return nil
	}
	l.Report.Converted(s.at)
	if !slices.Equal(s.from(2), []string{"gzip"}) {
		l.Report.Changed(s.at, "drover compresses with gzip only")
	}
	if offload := l.setting(back, "compression offload"); offload != nil {
		l.Report.Changed(offload.at, "backends still see Accept-Encoding, and may compress themselves")
	}
	lines := back.lists["compression type"]
	if lines == nil {
		lines = l.front.lists["compression type"]
	}
	var types []string
	for _, line := range lines {
		l.Report.Converted(line.at)
		types = append(types, line.from(2)...)
	}
	return cmp.Or(draft.Texts(types...), draft.Texts("*/*"))
}

// errorFile is a line that gives a status its page.
type errorFile struct {
	line *statement
	name string
}

func (l *listener) errorPages() *draft.Node {
	pages := map[string]errorFile{}
	for _, p := range l.proxies() {
		own := map[string]errorFile{}
		for _, s := range l.own(p, "errorfile") {
			l.readErrorFile(s, own)
		}
		for status, page := range own {
			if other, ok := pages[status]; ok && other.name != page.name && !l.single() {
				l.Report.Changed(page.line.at, "a balancer has one page for a status, which is that of line %d", other.line.at.Line)
			} else {
				pages[status] = page
			}
		}
	}
	n := draft.Map()
	for _, status := range slices.Sorted(maps.Keys(pages)) {
		page := pages[status]
		path, _ := l.locate(page.line, page.name)
		if code, _ := strconv.Atoi(status); code < 400 {
			l.Report.Changed(page.line.at, "drover has pages for errors only")
		} else if _, err := l.Loader.Read(path, 256<<10); err != nil {
			l.Report.Changed(page.line.at, "%s %v, so clients get drover's own page; with the file there, import again", page.name, err)
		} else {
			l.Report.Converted(page.line.at)
			n.Set(status, draft.File(path).From(page.line.at))
		}
	}
	return n
}

func (l *listener) readErrorFile(s *statement, pages map[string]errorFile) {
	switch s.words[0] {
	case "errorfile":
		pages[s.arg(1)] = errorFile{s, s.arg(2)}
	case "errorfiles":
		group := l.other("http-errors", s.arg(1))
		if group == nil {
			l.Report.Unsupported(s.at, "no section http-errors has this name")
			return
		}
		l.Report.Converted(s.at)
		l.spend(s, len(group.body))
		for _, line := range group.body {
			if len(s.words) == 2 || slices.Contains(s.from(2), line.arg(1)) {
				pages[line.arg(1)] = errorFile{line, line.arg(2)}
			}
		}
	default:
		p := l.readParams(s, s.from(1), "status content-type errorfile file")
		if p.has("errorfile file") && !p.has("hdr") {
			pages[p.value("status")] = errorFile{s, p.value("errorfile file")}
		} else {
			l.Report.Unsupported(s.at, "drover takes an error's page from a file, with no further headers")
		}
	}
}
