package haproxy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/source"
)

// fail notes a syntax error. The first ends the import.
func (c *converter) fail(s *statement, format string, args ...any) {
	if c.err == nil {
		c.err = s.at.Errorf("%s: %s", s.keyword(), fmt.Sprintf(format, args...))
	}
}

func (c *converter) number(s *statement, text string) int {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		c.fail(s, "expected a number, not %s", escape.Quote(text))
	}
	return int(n)
}

func (c *converter) port(s *statement, text string) int {
	n := c.number(s, text)
	if n < 1 || n > 65535 {
		c.fail(s, "expected a port from 1 to 65535, not %s", escape.Quote(text))
	}
	return n
}

var timeFormat = regexp.MustCompile(`^(\d{1,11})(us|ms|s|m|h|d|)$`)

// duration reads a time (section 2.5). HAProxy counts in 31 bits of milliseconds.
func (c *converter) duration(s *statement, text string) time.Duration {
	if m := timeFormat.FindStringSubmatch(text); m != nil {
		n, _ := strconv.ParseInt(m[1], 10, 64) // it has few digits
		n *= map[string]int64{"ms": 1, "": 1, "us": 1, "s": 1e3, "m": 6e4, "h": 36e5, "d": 864e5}[m[2]]
		if m[2] == "us" {
			n = (n + 999) / 1000
		}
		if n >= 0 && n < 1<<31 {
			return time.Duration(n) * time.Millisecond
		}
	}
	c.fail(s, "expected a time of under 25 days, such as 5000 or 5s, not %s", escape.Quote(text))
	return 0
}

// within writes a time, cut to what drover's key takes.
func (c *converter) within(s *statement, d, low, high time.Duration) *draft.Node {
	if cut := min(max(d, low), high); cut != d {
		c.Report.Changed(s.at, "drover takes from %s to %s here", low, high)
		d = cut
	}
	return draft.Duration(d)
}

// splitAddress reads [FAMILY@]HOST[:PORT]. The last colon begins the port, also in
// an IPv6 address with no brackets.
func splitAddress(text string) (family, host, port string) {
	if before, after, ok := strings.Cut(text, "@"); ok {
		family, text = before, after
	} else if strings.HasPrefix(text, "/") {
		return "unix", text, ""
	}
	host = text
	if i := strings.LastIndexByte(text, ':'); i >= 0 && !strings.HasSuffix(text, "]") {
		host, port = text[:i], text[i+1:]
	}
	return family, strings.Trim(host, "[]"), port
}

// firstInnerPort is the first of the loopback ports that stand in for abstract sockets.
const firstInnerPort = 7700

// overLoopback replaces an abstract socket that the config itself listens on. Both are
// open to every process of the machine, and to nothing else.
func (c *converter) overLoopback(s *statement, address string) string {
	i := slices.Index(c.abstract, address)
	if i < 0 {
		return address
	}
	port := firstInnerPort + i
	c.Report.Changed(s.at, "%s becomes port %d of 127.0.0.1", escape.Quote(address), port)
	return fmt.Sprint("127.0.0.1:", port)
}

func isTCP(family string) bool {
	return family == "" || family == "ipv4" || family == "ipv6" || family == "tcp" || family == "tcp4" || family == "tcp6"
}

// param is a keyword on a line of bind, server or their like.
type param struct {
	name, value string
	in          *statement
}

// params are in the order in which they count: a later one wins.
type params []param

// readParams cuts words into keywords. valued says which take a value.
func (c *converter) readParams(s *statement, words []string, valued string) (all params) {
	for i := 0; i < len(words); i++ {
		p := param{name: words[i], in: s}
		if among(p.name, valued) {
			i++
			if i == len(words) {
				c.fail(s, "%s needs a value", p.name)
				break
			}
			p.value = words[i]
		}
		all = append(all, p)
	}
	return all
}

// last finds the last of some keywords. Its name is empty if there is none.
func (all params) last(names string) (found param) {
	for _, p := range all {
		if among(p.name, names) {
			found = p
		}
	}
	return found
}

func (all params) has(name string) bool { return all.last(name).name != "" }

// on reports whether a switch is set, and not taken back by its no- form.
func (all params) on(name string) bool { return all.last(name+" no-"+name).name == name }

func (all params) value(name string) string { return all.last(name).value }

// among reports whether word is one of those in a list with spaces.
func among(word, list string) bool {
	for item := range strings.FieldsSeq(list) {
		if item == word {
			return true
		}
	}
	return false
}

// unless is n, or absent.
func unless(absent bool, n *draft.Node) *draft.Node {
	if absent {
		return nil
	}
	return n
}

// text is absent if s is empty.
func text(s string) *draft.Node { return unless(s == "", draft.Text(s)) }

// list is absent if it is empty.
func list(items []*draft.Node) *draft.Node { return unless(len(items) == 0, draft.List(items...)) }

// locate finds a file that a statement names, also beside a copy of the config.
func (c *converter) locate(s *statement, name string) (path string, found bool) {
	if path, found = c.Loader.Find(s.at.File, name); found {
		c.Loader.Use(path)
		path = source.Abs(path)
	}
	return path, found
}

// lines reads a file of patterns, a map or a list of certificates, without its comments.
func (c *converter) lines(s *statement, name string) (lines []string, err error) {
	path, found := c.locate(s, name)
	if !found {
		return nil, fmt.Errorf("%s is missing; put it there or beside the config, and import again", name)
	}
	if known, ok := c.read[path]; ok {
		return known, nil
	}
	f, err := c.Loader.Include(&source.File{}, s.at, path)
	if err != nil {
		return nil, err
	}
	for _, line := range f.Lines {
		if line != "" && line[0] != '#' {
			lines = append(lines, strings.TrimLeft(line, " \t"))
		}
	}
	c.read[path] = lines
	return lines, nil
}
