package site

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strings"

	"drover/internal/balancer/http1"
	"drover/internal/config"
)

// A reading is one way in which a backend may take a request's path. Routes and
// rules are judged for each, and a guard holds if it does for any.
type reading struct {
	path      string
	respelled bool // else path is as it was sent
	lenient   bool
}

func (as reading) hasDots() bool { return hasDotSegment(as.path) }

// path is the request's, as it was sent or as rules have left it.
func (r *Request) path() string {
	return cmp.Or(before(view(r.Target), "?"), "/")
}

// readings lists the strict readings of the request's path, the one as sent first.
func (r *Request) readings(room []reading) ([]reading, error) {
	sent := r.path()
	if sent != r.respelledFrom {
		others, err := respellings(sent)
		if err != nil {
			return nil, err
		}
		r.respelledFrom, r.respelled, r.lenient = sent, others, r.leniency.matters(sent)
	}
	room = append(room, reading{path: sent})
	for _, path := range r.respelled {
		room = append(room, reading{path: path, respelled: true})
	}
	return room, nil
}

// matters reports whether a lenient server might judge one of the readings otherwise.
func (r *Request) matters(as reading) bool {
	if as.respelled {
		return r.leniency.matters(as.path)
	}
	return r.lenient
}

// triggers reports whether a rule's condition holds. For a rule that answers or only
// deletes, a lenient reading counts too.
func (r *Request) triggers(rule *rule) (bool, error) {
	if !rule.byPath {
		return rule.When == nil || r.Meets(rule.When), nil
	}
	var room [2]reading
	all, err := r.readings(room[:0])
	guards := rule.end != nil || rule.Rewrite == nil && len(rule.Headers.Add) == 0
	holds := func(as reading) bool { return r.meets(rule.When, as) }
	return slices.ContainsFunc(all, func(as reading) bool {
		if holds(as) {
			return !as.respelled || !r.staysOnPath(rule.Redirect)
		}
		as.lenient = true
		return guards && r.matters(as) && holds(as) && !r.corrects(rule.Redirect, holds)
	}), err
}

// corrects reports whether a redirect, which may be nil, only leads to another spelling
// of what it matches, as from /docs to /docs/. Taken leniently, it would be a loop.
func (r *Request) corrects(redirect *config.Redirect, matches func(reading) bool) bool {
	location, to := r.destination(redirect)
	if to == nil {
		return false
	}
	quotesPath := func(part config.TemplatePart) bool {
		return part.Variable == config.VarPath || part.Variable == config.VarURI
	}
	if strings.HasSuffix(before(location, "?"), r.path()) && slices.ContainsFunc(redirect.To, quotesPath) {
		return false // it passes the path on, as to another scheme
	}
	return matches(reading{path: to.EscapedPath(), lenient: true})
}

// staysOnPath reports whether a redirect, which may be nil, at most adds a final slash. That
// guards nothing, and for another reading it would be a loop: /c%23/ can be read as /c.
func (r *Request) staysOnPath(redirect *config.Redirect) bool {
	_, to := r.destination(redirect)
	if to == nil || to.Host != "" && to.Host != view(r.Host) || to.Scheme != "" && (to.Scheme == "https") != r.Secure {
		return false
	}
	return strings.TrimRight(to.EscapedPath(), "/") == strings.TrimRight(r.path(), "/")
}

// destination is where a redirect leads. to is nil unless that is on the request's own host.
func (r *Request) destination(redirect *config.Redirect) (location string, to *url.URL) {
	if redirect == nil {
		return "", nil
	}
	location = string(r.Append(nil, redirect.To))
	to, err := url.Parse(location)
	if err != nil || to.Host != "" && !strings.EqualFold(to.Hostname(), string(bytes.Trim(http1.Hostname(r.Host), "[]"))) {
		return location, nil
	}
	return location, to
}

// passesAs makes a test of the path or the URI under a reading.
func (r *Request) passesAs(c *config.Condition, as reading) bool {
	query := ""
	if c.Of.Variable == config.VarURI {
		query = view(r.Target)[len(before(view(r.Target), "?")):]
	}
	test := func(path string) bool {
		return passes(c, path+query) || as.lenient && r.leniency.tests[c].passes(path, query)
	}
	return test(as.path) || as.respelled && (test(escape(as.path)) || followsPattern(c, r.path(), as.path))
}

// followsPattern reports whether a path was sent just as an untidy pattern has it, such
// as /a%2Fb, and has been respelled along with that.
func followsPattern(c *config.Condition, sent, respelled string) bool {
	follows := func(patterns []string, fits func(text, pattern string) bool) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			if !fits(sent, pattern) {
				return false
			}
			others, _ := respellings(pattern) // if there are too many, it has none
			return slices.ContainsFunc(others, func(other string) bool { return fits(respelled, other) })
		})
	}
	return follows(c.Is, func(a, b string) bool { return a == b }) || follows(c.Prefix, strings.HasPrefix)
}

// isBelow reports whether the path lies at or below one of a route's.
func (as reading) isBelow(prefixes []string) bool {
	path := unescape(as.path, needsEscape)
	ascii := as.lenient && isASCII(path)
	for _, prefix := range prefixes {
		switch n := len(prefix); {
		case config.PathMatches(prefix, path):
			return true
		case !as.lenient:
		case ascii && n <= len(path) && strings.EqualFold(path[:n], prefix) && config.PathMatches("", path[n:]):
			return true
		case !ascii && config.PathMatches(fold(prefix), fold(path)):
			return true
		}
	}
	return false
}
