package site

import (
	"bytes"
	"slices"
	"strings"

	"drover/internal/balancer/http1"
	"drover/internal/config"
)

// ErrDotSegment refuses a path that a backend might place under another route.
const ErrDotSegment http1.Fault = "a path with a . or .. segment"

// match chooses a route. If the readings of the path lead to several, one that lets
// the request reach no backend wins, and else the first.
func (s *Site) match(r *Request) (*Route, error) {
	if len(s.routes) == 1 {
		return &s.routes[0], nil
	}
	var hostRoom [256]byte
	host := strings.TrimSuffix(view(appendLower(hostRoom[:0], bytes.Trim(http1.Hostname(r.Host), "[]"))), ".")
	if s.literal {
		return s.matchLiterally(r, host)
	}
	if !s.byPrefix && !s.byCondition {
		return &s.routes[s.next(0, r, host, reading{})], nil
	}
	var readingRoom [2]reading
	all, err := r.readings(readingRoom[:0])
	if err != nil {
		return nil, err
	}
	if s.byPrefix && len(all) > 1 && slices.ContainsFunc(all, reading.hasDots) {
		return nil, ErrDotSegment
	}
	var reachedRoom [4]int
	reached, chosen := reachedRoom[:0], len(s.routes)-1
	for _, as := range all {
		strict := s.next(0, r, host, as)
		reached, chosen = append(reached, strict), min(chosen, strict)
		if !r.matters(as) {
			continue
		}
		as.lenient = true
		for i := s.next(0, r, host, as); i != strict; i = s.next(i+1, r, host, as) {
			route := &s.routes[i]
			if !r.corrects(route.Redirect, func(to reading) bool { return route.matches(r, host, to) }) {
				reached = append(reached, i)
				// A condition says for itself whether case counts, so it only ever closes.
				if route.rule.Paths != nil && !route.differsInCase(&s.routes[strict]) {
					chosen = min(chosen, i)
					break
				}
			}
			if i == len(s.routes)-1 {
				break
			}
		}
	}
	if len(reached) > 1 {
		slices.Sort(reached)
		for _, i := range slices.Compact(reached) {
			if s.routes[i].closes(r) {
				return &s.routes[i], nil
			}
		}
	}
	return &s.routes[chosen], nil
}

// next finds the first route from the ith on that matches under a reading.
func (s *Site) next(i int, r *Request, host string, as reading) int {
	for !s.routes[i].matches(r, host, as) {
		i++
	}
	return i
}

func (route *Route) matches(r *Request, host string, as reading) bool {
	rule := &route.rule
	named := func(pattern string) bool { return config.HostMatches(pattern, host) }
	return (rule.Hosts == nil || slices.ContainsFunc(rule.Hosts, named)) &&
		(rule.Paths == nil || as.isBelow(rule.Paths)) &&
		(rule.From == nil || rule.From.Contains(r.Peer.Addr())) &&
		(rule.When == nil || r.meets(rule.When, as) && !route.wouldLoop(r, as))
}

func (route *Route) wouldLoop(r *Request, as reading) bool {
	return as.respelled && route.redirects(r) && r.staysOnPath(route.Redirect)
}

// differsInCase reports whether the config itself tells two routes apart by letter case.
func (route *Route) differsInCase(other *Route) bool {
	return slices.ContainsFunc(route.rule.Paths, func(own string) bool {
		return slices.ContainsFunc(other.rule.Paths, func(path string) bool { return path != own && strings.EqualFold(path, own) })
	})
}

// closes reports whether the route would keep the request from all backends.
func (route *Route) closes(r *Request) bool {
	if route.Reject || route.Respond != nil || route.Pool == nil || route.redirects(r) {
		return true
	}
	if route.rules == nil {
		return false
	}
	trial := *r
	trial.Fields = slices.Clone(r.Fields)
	end, err := trial.follow(route.rules)
	return end != nil || err != nil
}

func (route *Route) redirects(r *Request) bool {
	return route.Redirect != nil && (!route.Redirect.PlainOnly || !r.Secure)
}
