// Package bind imports named.conf, as BIND 9.18 reads it.
package bind

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

var telling = regexp.MustCompile(`^\s*((options|logging|controls)\s*(\{|$)|(zone|view|key|acl)\s+("[^"]+"|\S+)(\s+(?i:in))?\s*\{|` +
	`zone\s+"[^"]+"|include\s+"[^"]+"\s*;|type\s+\w+\s*;|(allow-\w+|forwarders|listen-on\S*)\s*\{)`)

// Score counts the lines that only BIND's files have.
func Score(f *source.File) (score int) {
	for _, line := range f.Lines {
		if telling.MatchString(line) {
			score++
		}
	}
	return score
}

// reader turns the statements of one server into the draft's name server.
type reader struct {
	imp     *draft.Import
	report  *report.Report
	paths   *parser
	acls    map[string]*statement
	matched map[*statement]clients // by acl
	work    int

	out     *draft.DNS
	taken   map[string]bool // the names of zones
	forward *draft.Node
	closed  bool // a guard of the whole server is unsupported
}

// scope has the settings of a zone, of a view or of the options, by keyword.
type scope struct {
	settings map[string]*statement
	outer    *scope
}

// get returns the innermost statement with this keyword, or nil.
func (sc *scope) get(keyword string) *statement {
	if sc == nil {
		return nil
	}
	return cmp.Or(sc.settings[keyword], sc.outer.get(keyword))
}

// Convert takes the files as those of one server.
func Convert(imp *draft.Import, files []*source.File) error {
	r := &reader{
		imp: imp, report: imp.Report, acls: map[string]*statement{}, matched: map[*statement]clients{},
		taken: map[string]bool{}, forward: draft.Map(),
	}
	top, err := r.parse(files)
	if err != nil {
		return err
	}
	var options, view *statement
	var zones []*statement
	for _, s := range top {
		r.report.Expect(s.at, s.keyword())
		switch s.keyword() {
		case "options":
			if options != nil {
				return s.at.Errorf("there are options at %s already; import the files of one name server", options.at)
			}
			options = s
		case "acl":
			r.acls[strings.ToLower(s.arg(1))] = s
			r.report.NotNeeded(s.at, "nothing that is imported uses it")
		case "zone":
			zones = append(zones, s)
		case "view":
			if view = cmp.Or(view, s); view != s {
				r.report.Unsupported(s.at, "drover has no views: only %s is imported, and other clients are refused", escape.Quote(view.arg(1)))
			}
		}
	}
	for _, s := range top {
		if !slices.Contains([]string{"options", "acl", "zone", "view"}, s.keyword()) {
			r.other(s, options == nil)
		}
	}
	r.out = &draft.DNS{From: source.Pos{File: r.paths.root.Path}, Keys: draft.Map()}
	sc := &scope{}
	if options != nil {
		sc, r.out.From = r.scope(options, nil), options.at
	}
	r.listen(options, sc)
	if view != nil {
		sc = r.scope(view, sc)
		zones = append(zones, slices.DeleteFunc(slices.Clone(view.block), func(s *statement) bool { return s.keyword() != "zone" })...)
	}
	r.serve(sc, zones)
	return nil
}

// parse reads the files that no other includes.
func (r *reader) parse(files []*source.File) (top []*statement, err error) {
	lists, errs, parsers := make([][]*statement, len(files)), make([]error, len(files)), make([]*parser, len(files))
	for i, f := range files {
		parsers[i] = &parser{loader: r.imp.Loader, root: f}
		lists[i], errs[i] = parsers[i].file(f, 0)
	}
	for _, i := range r.imp.Loader.Roots(files) {
		if errs[i] != nil {
			return nil, errs[i]
		}
		top = append(top, lists[i]...)
		if r.paths == nil || parsers[i].directory != "" {
			r.paths = parsers[i]
		}
	}
	return top, nil
}

// settings are the keywords that are looked up by scope.
var settings = []string{
	"type", "file", "port", "recursion", "forward", "forwarders", "masters", "primaries", "server-addresses", "match-clients",
	"blackhole", "allow-query", "allow-query-cache", "allow-recursion", "allow-transfer", "masterfile-format",
	"allow-query-on", "allow-query-cache-on", "allow-recursion-on", "match-destinations", "match-recursive-only",
	"response-policy", "deny-answer-addresses", "deny-answer-aliases",
}

func (r *reader) scope(block *statement, outer *scope) *scope {
	sc := &scope{map[string]*statement{}, outer}
	r.report.Converted(block.at)
	for _, s := range block.block {
		r.report.Expect(s.at, s.keyword())
		switch keyword := s.keyword(); {
		case slices.Contains(settings, keyword):
			if first := sc.settings[keyword]; first != nil {
				r.report.Guard(s.at, "the name server", "it is given at %s already, and BIND refuses that", first.at)
				r.closed = true
			}
			sc.settings[keyword] = s
			r.report.NotNeeded(s.at, "nothing that is imported depends on it")
		case keyword == "zone" && block.keyword() == "view", strings.HasPrefix(keyword, "listen-on") && block.keyword() == "options":
		default:
			r.other(s, block.keyword() != "view")
		}
	}
	return sc
}

func (r *reader) serve(sc *scope, zones []*statement) {
	reach, ok := r.reach(sc)
	r.closed = r.closed || !ok
	for _, s := range zones {
		r.zone(s, sc, reach)
	}
	r.recursion(sc, reach)
	if !r.closed && len(r.out.Listen) > 0 {
		r.imp.Config.DNS = r.out
	}
}

// reach returns who gets any answer at all.
func (r *reader) reach(sc *scope) (clients, bool) {
	const guarded = "the name server"
	reach, ok := r.allowed(sc.get("match-clients"), everyone(), guarded)
	if s := sc.get("blackhole"); s != nil {
		others := &statement{at: s.at, block: []*statement{{negated: true, braces: true, block: s.block}, {words: []string{"any"}}}}
		reach, ok = r.narrow(reach, ok, others, guarded)
		if !isOnly(s, "none") {
			r.report.Changed(s.at, "these clients are refused, not ignored")
		}
	}
	ok = r.onEveryAddress(sc.get("match-destinations"), guarded) && ok
	if s := sc.get("match-recursive-only"); s != nil && s.on() {
		r.report.Changed(s.at, "drover also answers queries that ask for no recursion")
	}
	return reach, ok
}

// allowed works out the list of s, or gives the default if s is nil.
func (r *reader) allowed(s *statement, fallback clients, guarded string) (clients, bool) {
	if s == nil {
		return fallback, true
	}
	set, err := r.match(s.block, 0)
	if err != nil {
		r.report.Guard(s.at, guarded, "%v", err)
		return clients{}, false
	}
	r.report.Converted(s.at)
	return set, true
}

// narrow leaves those of a set whom s allows too.
func (r *reader) narrow(set clients, ok bool, s *statement, guarded string) (clients, bool) {
	other, known := r.allowed(s, everyone(), guarded)
	both, lost := set.and(other)
	if lost {
		r.report.Unsupported(s.at, "drover cannot combine localnets with another list, so fewer clients are allowed; write the subnets out")
	}
	return both, ok && known
}

// onEveryAddress reports whether s, which restricts the address that a query is sent to, allows all.
func (r *reader) onEveryAddress(s *statement, guarded string) bool {
	set, ok := r.allowed(s, everyone(), guarded)
	if ok && !set.all() {
		r.report.Guard(s.at, guarded, "drover answers alike on all its listeners")
	}
	return set.all()
}

func isOnly(s *statement, word string) bool {
	return len(s.block) == 0 && word == "none" || len(s.block) == 1 && !s.block[0].negated && s.block[0].keyword() == word
}
