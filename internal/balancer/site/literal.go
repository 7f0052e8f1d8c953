package site

import (
	"slices"
	"strings"

	"drover/internal/config"
)

// matchLiterally chooses a route as config.HTTP.Literal says.
func (s *Site) matchLiterally(r *Request, host string) (*Route, error) {
	parent := ""
	if dot := strings.IndexByte(host, '.'); dot > 0 {
		parent = host[dot:]
	}
	named := func(pattern string) bool { return pattern == host || pattern[0] == '*' && pattern[1:] == parent }
	path := "" // until a route asks for it
	for i := range s.routes[:len(s.routes)-1] {
		rule := &s.routes[i].rule
		if rule.Hosts != nil && !slices.ContainsFunc(rule.Hosts, named) {
			continue
		}
		if rule.Paths != nil && path == "" {
			if err := r.refuseDots(); err != nil {
				return nil, err
			}
			path = unescape(r.path(), isPlain)
		}
		fits := func(own string) bool {
			own = unescape(own, isPlain)
			return own == path || !rule.Exact && config.PathMatches(own, path)
		}
		if rule.Paths == nil || slices.ContainsFunc(rule.Paths, fits) {
			return &s.routes[i], nil
		}
	}
	return &s.routes[len(s.routes)-1], nil
}

// refuseDots keeps /open/../closed from a backend of which only /open is routed.
func (r *Request) refuseDots() error {
	var room [2]reading
	all, err := r.readings(room[:0])
	if err == nil && slices.ContainsFunc(all, reading.hasDots) {
		return ErrDotSegment
	}
	return err
}

// isPlain reports whether a byte means the same in a path with and without an escape.
func isPlain(c byte) bool { return c != '/' && c != '%' }
