// Package haproxy converts HAProxy's config, as its manual for version 2.6 has it,
// with the common forms of older and newer versions.
//
// Sections become proxies, which hold their own lines and those that they inherit.
// A line gets its verdict when a listener is built from it, so one that no listener
// uses is not needed.
package haproxy

import (
	"regexp"
	"slices"
	"strings"

	"drover/internal/importer/draft"
	"drover/internal/importer/source"
)

// The limits of a conversion, beside those of package source.
const (
	maxProxies   = 4096
	maxListeners = 1024
	// maxWork bounds the lines and patterns that are looked at, counting each time
	// that one is inherited or used.
	maxWork = 2_000_000
)

var typical = regexp.MustCompile(`^\s*(?:(?:global|defaults)\s*(?:#.*)?$|(?:defaults|frontend|backend|listen|userlist|resolvers)\s+[^\s{=;][^{;]*$|` +
	`(?:default_backend|use_backend|default-server|http-request|tcp-request|balance|maxconn)\s|timeout\s+(?:connect|client|server)\s|mode\s+(?:tcp|http)\b)`)

// Score counts the lines that only HAProxy has.
func Score(f *source.File) (score int) {
	for _, line := range f.Lines {
		if typical.MatchString(line) {
			score++
		}
	}
	return score
}

// converter is the state of one import.
type converter struct {
	*draft.Import
	global   global
	proxies  []*proxy
	others   []*section
	read     map[string][]string // files of patterns, by path
	told     map[string]bool     // changes that are reported only once
	abstract []string            // the abstract sockets that are bound
	work     int
	err      error
}

// Convert reads the files in order, as HAProxy does with several -f.
func Convert(imp *draft.Import, files []*source.File) error {
	p := &parser{report: imp.Report, env: imp.Env, set: map[string]*string{}}
	for _, f := range files {
		if err := p.read(f); err != nil {
			return err
		}
	}
	c := &converter{Import: imp, read: map[string][]string{}, told: map[string]bool{}}
	for _, sec := range p.sections {
		for _, s := range sec.body {
			if s.words[0] == "bind" && strings.HasPrefix(s.arg(1), "abns@") && len(c.abstract) < maxListeners {
				c.abstract = append(c.abstract, s.arg(1))
			}
		}
	}
	for _, s := range p.sections {
		c.section(s)
		if c.err != nil {
			return c.err
		}
	}
	for _, front := range c.proxies {
		if front.listens() && c.err == nil {
			c.frontend(front)
		}
	}
	for _, unused := range c.proxies {
		c.notNeeded(unused.section, "no listener uses it: it is overridden or disabled, has no effect in its mode, or nothing refers to it")
	}
	return c.err
}

func (c *converter) section(s *section) {
	switch kind := s.kind(); kind {
	case "global":
		c.readGlobal(s)
	case "defaults", "frontend", "backend", "listen":
		c.readProxy(s)
	case "http-errors", "userlist", "cache", "fcgi-app", "crt-store":
		c.others = append(c.others, s)
		c.notNeeded(s, "it acts only through the lines that refer to it")
	case "resolvers":
		c.notNeeded(s, "see the head of its section")
		c.Report.Changed(s.head.at, "drover looks names up through /etc/hosts and /etc/resolv.conf, for their TTL")
	case "peers":
		c.notNeeded(s, "drover's nodes agree on a client's backend without sharing tables")
	case "ring", "traces", "log-profile":
		c.notNeeded(s, "drover writes its own log")
	default:
		c.notNeeded(s, "see the head of its section")
		c.Report.Unsupported(s.head.at, "drover has nothing like the section %s, with its %d lines", kind, len(s.body))
	}
}

// notNeeded gives way to any other verdict on a line.
func (c *converter) notNeeded(sec *section, why string) {
	for _, s := range sec.all() {
		if !c.told[s.at.String()] {
			c.Report.NotNeeded(s.at, "%s", why)
		}
	}
}

// needless says why a line is not needed, in place of its section's reason.
func (c *converter) needless(s *statement, why string) {
	c.told[s.at.String()] = true
	c.Report.NotNeeded(s.at, "%s", why)
}

// once reports a change that holds for the whole import, at the first line that it touches.
func (c *converter) once(s *statement, change string) {
	if !c.told[change] {
		c.told[change] = true
		c.Report.Changed(s.at, "%s (here and in all later cases)", change)
	}
}

// spend counts work, and reports whether the import may go on.
func (c *converter) spend(s *statement, work int) bool {
	c.work += work
	if c.work > maxWork {
		c.fail(s, "with all that is inherited and used again, the config passes the limit of %d lines and patterns", maxWork)
	}
	return c.err == nil
}

func (c *converter) other(kind, name string) *section {
	if i := slices.IndexFunc(c.others, func(s *section) bool { return s.kind() == kind && s.name() == name }); i >= 0 {
		return c.others[i]
	}
	return nil
}

func unsetVariable(s *statement) string {
	return "the variable " + s.unset + " is not set; set it in the environment, and import again"
}

// looksLikeGuard judges a line that is not in the manual, and may be a slip of the pen.
func looksLikeGuard(s *statement) bool {
	return slices.ContainsFunc(s.words, func(word string) bool {
		return among(word, "if unless") || slices.ContainsFunc(
			[]string{"deny", "reject", "allow", "auth", "verify", "block", "tarpit", "drop", "acl"},
			func(part string) bool { return strings.Contains(strings.ToLower(word), part) })
	})
}
