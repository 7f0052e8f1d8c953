package site

import (
	"bytes"
	"hash/fnv"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// ErrRewritten refuses a request that rules have made unfit to pass on.
const ErrRewritten http1.Fault = "a rule has made a malformed or too long target, Host or header"

// rule is a config.Rule, ready for use.
type rule struct {
	config.Rule
	end    *Route // the answer, if the rule gives one
	byPath bool   // its condition tests the path
}

// Response is what the rules need of a response.
type Response struct {
	Status int
	Fields []http1.Field
}

func (s *Site) prepare(h config.Handling, of config.Route) (rules []rule) {
	for _, r := range h.RequestRules {
		ready := rule{Rule: r, byPath: s.leniency.learn(r.When)}
		if r.Redirect != nil || r.Respond != nil || r.Reject {
			answer := config.Handling{Redirect: r.Redirect, Respond: r.Respond, Reject: r.Reject, ResponseHeaders: h.ResponseHeaders}
			ready.end = &Route{Handling: answer, rule: of}
		}
		rules = append(rules, ready)
	}
	return rules
}

// Inspects reports whether the site needs a request's Fields, and calls of Depart
// and Return. A site that does not pays nothing for any of it.
func (s *Site) Inspects() bool { return s.inspects }

func inspects(h config.Handling) bool {
	headers := slices.Concat(h.RequestHeaders.Add, h.ResponseHeaders.Add)
	if h.Redirect != nil {
		headers = append(headers, config.Header{Value: h.Redirect.To})
	}
	if h.Respond != nil {
		headers = append(headers, h.Respond.Headers...)
	}
	named := func(part config.TemplatePart) bool { return part.Name != "" || part.Variable == config.VarBackendsUp }
	return h.RequestRules != nil || h.HashBy != nil || editsResponses(h) ||
		slices.ContainsFunc(headers, func(h config.Header) bool { return slices.ContainsFunc(h.Value, named) })
}

func editsResponses(h config.Handling) bool {
	return h.ResponseRules != nil || h.Compress != nil || h.Sticky != nil && h.Sticky.Prefix
}

// follow runs rules until one answers.
func (r *Request) follow(rules []rule) (*Route, error) {
	for i := range rules {
		rule := &rules[i]
		switch triggered, err := r.triggers(rule); {
		case err != nil:
			return nil, err
		case !triggered:
		case rule.Redirect != nil && rule.Redirect.PlainOnly && r.Secure:
		case rule.end != nil:
			return rule.end, nil
		case !r.apply(&rule.Rule, &r.Fields):
			return nil, ErrRewritten
		}
	}
	return nil, nil
}

// apply makes a rule's change to a request, or to the fields of its response. It
// reports false if the result is not fit to be sent.
func (r *Request) apply(rule *config.Rule, fields *[]http1.Field) (ok bool) {
	if rule.Rewrite != nil {
		return r.rewrite(rule.Rewrite, *fields)
	}
	var added []http1.Field // first, as they may quote what is deleted
	ok = true
	for _, h := range rule.Headers.Add {
		switch value := r.Append(nil, h.Value); {
		case len(value) > http1.MaxHead:
			ok = false
		case r.response == nil && strings.EqualFold(h.Name, "host"):
			r.Host, ok = value, ok && len(value) > 0 && http1.ValidHost(value)
		case len(value) > 0:
			added = append(added, http1.NewField(h.Name, value))
		}
	}
	*fields = append(slices.DeleteFunc(*fields, func(f http1.Field) bool { return Deletes(rule.Headers, f.Name()) }), added...)
	return ok
}

func (r *Request) rewrite(w *config.Rewrite, fields []http1.Field) (ok bool) {
	if w.Of.Name != "" {
		for i := range fields {
			if f := &fields[i]; f.Kind != http1.Hop && http1.Is(f.Name(), w.Of.Name) {
				if value, matched := r.replacement(w, f.Value()); len(value) > http1.MaxHead {
					return false
				} else if matched {
					*f = http1.NewField(string(f.Name()), value)
				}
			}
		}
		return true
	}
	value, matched := r.replacement(w, r.single(w.Of))
	path, _, _ := bytes.Cut(r.Target, []byte("?"))
	switch {
	case !matched:
		return true
	case w.Of.Variable == config.VarHost:
		r.Host = value
		return len(value) > 0 && len(value) <= http1.MaxHead && http1.ValidHost(value)
	case w.Of.Variable == config.VarPath:
		value = append(value, r.Target[len(path):]...)
	case w.Of.Variable == config.VarQuery && len(value) > 0:
		value = slices.Concat(path, []byte("?"), value)
	case w.Of.Variable == config.VarQuery:
		value = path
	}
	r.Target = value
	r.Target = r.AppendTarget(nil)
	return len(r.Target) <= http1.MaxHead && http1.ValidTarget(r.Target)
}

func (r *Request) replacement(w *config.Rewrite, old []byte) (value []byte, matched bool) {
	var groups [][]byte
	if w.Regex != nil {
		if groups = w.Regex.FindSubmatch(old); groups == nil {
			return nil, false
		}
	}
	for i, part := range w.To {
		if part.Variable == config.VarGroup {
			value = append(value, groups[part.Name[0]-'0']...)
		} else {
			value = r.Append(value, w.To[i:i+1])
		}
	}
	return value, true
}

// SetsCookie reports whether the route has a sticky cookie of drover's own.
func (r *Route) SetsCookie() bool { return r.Sticky != nil && !r.Sticky.Prefix }

// Depart readies a request for the route's backends. It returns what to balance by
// in place of the client's IP, and the token that a prefixed cookie had.
func (r *Route) Depart(request *Request) (key netip.Addr, token uint64) {
	key = request.Peer.Addr()
	if text := request.Append(nil, r.HashBy); len(text) > 0 {
		hash := fnv.New128a() // all nodes and versions must agree
		hash.Write(text)
		key, _ = netip.AddrFromSlice(hash.Sum(nil))
	}
	if r.Sticky == nil || !r.Sticky.Prefix {
		return key, 0
	}
	for i := range request.Fields {
		f := &request.Fields[i]
		if f.Kind != http1.Cookie {
			continue
		}
		cookies := strings.Split(string(f.Value()), ";")
		for j, cookie := range cookies {
			name, value, _ := strings.Cut(cookie, "=")
			// A prefix that is not a token was made by another balancer, and goes too.
			if prefix, rest, ok := strings.Cut(value, "~"); ok && strings.TrimSpace(name) == r.Sticky.Cookie {
				cookies[j] = name + "=" + rest
				token, _ = strconv.ParseUint(prefix, 16, 64)
			}
		}
		*f = http1.NewField("Cookie", []byte(strings.Join(cookies, ";")))
	}
	return key, token
}

// Remember copies a request for Return, or returns nil if the route has no use for it.
func (r *Route) Remember(request *Request) *Request {
	if !editsResponses(r.Handling) {
		return nil
	}
	kept := *request
	kept.Host, kept.Target, kept.Method = bytes.Clone(kept.Host), bytes.Clone(kept.Target), bytes.Clone(kept.Method)
	kept.Fields = slices.Clone(kept.Fields)
	for i := range kept.Fields {
		kept.Fields[i].Line = bytes.Clone(kept.Fields[i].Line)
	}
	return &kept
}

// Return readies a backend's response for the client.
func (r *Route) Return(request *Request, response *Response, from *pool.Backend) {
	request.response = response
	for i := range r.ResponseRules {
		if rule := &r.ResponseRules[i]; rule.When == nil || request.Meets(rule.When) {
			request.apply(rule, &response.Fields) // a header that would be too long is not made
		}
	}
	request.response = nil
	for i := 0; r.Sticky != nil && r.Sticky.Prefix && i < len(response.Fields); i++ {
		f := &response.Fields[i]
		if rest, ok := bytes.CutPrefix(f.Value(), []byte(r.Sticky.Cookie+"=")); ok && http1.Is(f.Name(), "set-cookie") {
			value := strconv.AppendUint([]byte(r.Sticky.Cookie+"="), from.Token(), 16)
			*f = http1.NewField("Set-Cookie", append(append(value, '~'), rest...))
		}
	}
}
