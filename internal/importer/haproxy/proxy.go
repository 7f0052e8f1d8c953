package haproxy

import (
	"maps"
	"slices"
	"strings"

	"drover/internal/escape"
)

// proxy is a section defaults, frontend, backend or listen, with what it inherits.
type proxy struct {
	*section
	settings map[string]*statement   // the lines of which the last counts, by keyword
	lists    map[string][]*statement // the others
	strays   []*statement            // not in the manual, or with a variable that is not set
	servers  []server
	// serverDefaults is what default-server has said so far.
	serverDefaults params
}

func (p *proxy) listens() bool  { return among(p.kind(), "frontend listen") && !p.disabled() }
func (p *proxy) disabled() bool { return p.settings["enabled"].arg(0) == "disabled" }
func (p *proxy) http() bool     { return p.settings["mode"].arg(1) == "http" }

// httpGroups are the lists of rules that need mode http.
const httpGroups = "block http-request req redirect http-response http-after-response rsp"

func (p *proxy) hasHTTPRules() bool {
	return slices.ContainsFunc(strings.Fields(httpGroups), func(group string) bool { return len(p.lists[group]) > 0 })
}

func (p *proxy) String() string { return p.kind() + " " + escape.Quote(p.name()) }

func (c *converter) readProxy(sec *section) {
	if len(c.proxies) == maxProxies {
		c.fail(sec.head, "passes the limit of %d sections", maxProxies)
	}
	if sec.name() == "" && sec.kind() != "defaults" {
		c.fail(sec.head, "needs a name")
	}
	if c.repeated(sec) {
		return
	}
	p := &proxy{section: sec, settings: map[string]*statement{}, lists: map[string][]*statement{}}
	if base := c.defaultsOf(sec); base != nil {
		p.settings, p.lists = maps.Clone(base.settings), maps.Clone(base.lists)
		p.strays, p.serverDefaults = slices.Clip(base.strays), slices.Clip(base.serverDefaults)
		for key, lines := range p.lists {
			p.lists[key] = slices.Clip(lines)
			c.spend(sec.head, len(lines))
		}
		// A section's own steps of a check replace those that it inherits.
		for _, s := range sec.body {
			if among(s.words[0], "http-check tcp-check") {
				delete(p.lists, s.words[0])
			}
		}
	}
	if address := sec.head.arg(2); address != "" && address != "from" && among(sec.kind(), "frontend listen") {
		p.lists["bind"] = []*statement{{at: sec.head.at, words: append([]string{"bind"}, sec.head.from(2)...)}} // before 1.6
	}
	for _, s := range sec.body {
		c.file(p, s)
	}
	c.proxies = append(c.proxies, p)
}

// repeated skips a section that an earlier file has too, as another node's has.
func (c *converter) repeated(sec *section) bool {
	for _, p := range c.proxies {
		if p.kind() != sec.kind() || p.name() != sec.name() || p.kind() == "defaults" {
			continue
		}
		if p.head.at.File == sec.head.at.File {
			c.fail(sec.head, "line %d has a %s already", p.head.at.Line, p)
		} else if slices.EqualFunc(p.all(), sec.all(), func(a, b *statement) bool { return slices.Equal(a.words, b.words) }) {
			c.notNeeded(sec, "it is the same as in "+p.head.at.File)
			return true
		}
	}
	return false
}

func (c *converter) defaultsOf(sec *section) *proxy {
	from := slices.Index(sec.head.words, "from")
	named := from > 0 && (from > 1 || sec.kind() == "defaults")
	if !named && sec.kind() == "defaults" {
		return nil
	}
	for _, p := range slices.Backward(c.proxies) {
		if p.kind() == "defaults" && (!named || p.name() == sec.head.arg(from+1)) {
			c.Report.Converted(p.head.at)
			return p
		}
	}
	if named {
		c.fail(sec.head, "no earlier section defaults is named %s", escape.Quote(sec.head.arg(from+1)))
	}
	return nil
}

// file puts a line where its proxy keeps those of its kind.
func (c *converter) file(p *proxy, s *statement) {
	key := s.keyword()
	negated := among(s.words[0], "no default")
	if negated {
		key = (&statement{words: append(slices.Clone(s.from(1)), "")}).keyword()
	}
	if alias, ok := aliases[key]; ok {
		key = alias
	}
	group := groupOf(s)
	switch why := needlessReason(key); {
	case why != "":
		c.needless(s, why)
	case s.unset != "" && key != "log" && (!strings.HasPrefix(key, "stats ") || key == "stats auth"):
		p.strays = append(p.strays, s)
	case negated && (isSetting(key) || key == "log"):
		delete(p.settings, key)
		delete(p.lists, key)
		c.Report.Converted(s.at)
	case key == "default-server":
		p.serverDefaults = append(p.serverDefaults, c.serverParams(s, s.from(1))...)
	case key == "server", key == "server-template":
		c.readServer(p, s)
	case isSetting(key):
		p.settings[key] = s
	case group != "":
		p.lists[group] = append(p.lists[group], s)
	default:
		p.strays = append(p.strays, s)
	}
}

// backend finds a backend by its name, best in the file of the line that names it.
func (c *converter) backend(s *statement, name string) (found *proxy) {
	c.spend(s, len(c.proxies)/16)
	for _, p := range c.proxies {
		if p.name() == name && (p.kind() == "backend" || p.kind() == "listen") && (found == nil || p.head.at.File == s.at.File) {
			found = p
		}
	}
	return found
}

// use returns a setting, which then counts as converted, or nil.
func (c *converter) use(p *proxy, key string) *statement {
	s := p.settings[key]
	if s != nil {
		c.Report.Converted(s.at)
	}
	return s
}
