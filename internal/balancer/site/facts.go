package site

import (
	"bytes"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/http1"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// Hello is what a client said before its first request.
type Hello struct {
	ServerName string
	Protocols  []string
	Opening    string
}

// NewClient gathers the facts of a connection to the address local.
func NewClient(client accept.Client, local netip.AddrPort) Client {
	c := Client{Peer: client.Peer, Local: local}
	if g := client.Greeting; g != nil {
		c.Secure, c.Subject, c.Hello = g.TLS != nil, Subject(g.TLS), &Hello{Protocols: g.Protocols, Opening: g.Opening}
		if http1.ValidHost([]byte(g.ServerName)) { // it may end up in a header
			c.Hello.ServerName = g.ServerName
		}
	}
	return c
}

// Pools are a balancer's pools, by the names of their routes. Its own has none.
type Pools map[string]*pool.Pool

// PoolsOf finds a balancer's pools.
func PoolsOf(b config.Balancer, backends func(name string) Backends) Pools {
	pools := Pools{"": backends(b.Name).Pool}
	for _, r := range b.Routes {
		if len(r.Backends) > 0 {
			pools[r.Name] = backends(b.RoutePool(r)).Pool
		}
	}
	return pools
}

// values appends those of a fact, which may have none or many.
func (r *Request) values(all [][]byte, fact config.Fact) [][]byte {
	switch fact.Variable {
	case config.VarHeader:
		return fieldValues(all, r.Fields, fact.Name)
	case config.VarResponseHeader:
		return fieldValues(all, r.response.Fields, fact.Name)
	case config.VarHeaderItem:
		for _, line := range fieldValues(nil, r.Fields, fact.Name) {
			all = appendItems(all, line)
		}
	case config.VarCookie:
		for _, line := range fieldValues(nil, r.Fields, "cookie") {
			all = appendNamed(all, line, ";", fact.Name)
		}
	case config.VarParam:
		_, query, _ := bytes.Cut(r.Target, []byte("?"))
		return appendNamed(all, query, "&", fact.Name)
	case config.VarALPN:
		for i := 0; r.Hello != nil && i < len(r.Hello.Protocols); i++ {
			if protocol := r.Hello.Protocols[i]; protocol != "" {
				all = append(all, []byte(protocol))
			}
		}
	default:
		if value := r.single(fact); len(value) > 0 {
			return append(all, value)
		}
	}
	return all
}

// single is the value of a fact that has at most one.
func (r *Request) single(fact config.Fact) []byte {
	path, query, _ := bytes.Cut(r.Target, []byte("?"))
	switch fact.Variable {
	case config.VarHost:
		return r.Host
	case config.VarMethod:
		return r.Method
	case config.VarPath:
		if len(path) == 0 {
			return []byte("/")
		}
		return path
	case config.VarQuery:
		return query
	case config.VarVersion:
		return []byte(r.Version)
	case config.VarStatus:
		return strconv.AppendInt(nil, int64(r.response.Status), 10)
	case config.VarBackendsUp:
		if p := r.Pools[fact.Name]; p != nil {
			return strconv.AppendInt(nil, int64(p.Up()), 10)
		}
	case config.VarServerName, config.VarOpening:
		if r.Hello != nil && fact.Variable == config.VarOpening {
			return []byte(r.Hello.Opening)
		} else if r.Hello != nil {
			return []byte(r.Hello.ServerName)
		}
	case config.VarClientIP, config.VarClientPort, config.VarClientSubject, config.VarServerIP, config.VarServerPort,
		config.VarScheme, config.VarHostname, config.VarURI:
		return r.Append(nil, config.Template{{Variable: fact.Variable}})
	}
	return nil
}

// appendLast writes a fact's last value: a proxy in front adds its own at the end.
func (r *Request) appendLast(out []byte, fact config.Fact) []byte {
	if all := r.values(nil, fact); len(all) > 0 {
		return append(out, all[len(all)-1]...)
	}
	return out
}

func fieldValues(all [][]byte, fields []http1.Field, lower string) [][]byte {
	for i := range fields {
		if f := &fields[i]; http1.Is(f.Name(), lower) {
			all = append(all, f.Value())
		}
	}
	return all
}

// appendItems splits a header's value at the commas outside quotes.
func appendItems(all [][]byte, list []byte) [][]byte {
	start, quoted := 0, false
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == ',' && !quoted:
			all, start = append(all, bytes.TrimSpace(list[start:i])), i+1
		}
	}
	return append(all, bytes.TrimSpace(list[start:]))
}

// appendNamed finds the values of NAME=VALUE in a list.
func appendNamed(all [][]byte, list []byte, separator, name string) [][]byte {
	for pair := range bytes.SplitSeq(list, []byte(separator)) {
		if key, value, ok := bytes.Cut(bytes.TrimSpace(pair), []byte("=")); ok && string(key) == name {
			all = append(all, value)
		}
	}
	return all
}

// Meets reports whether a condition holds for the request as it was sent.
func (r *Request) Meets(c *config.Condition) bool { return r.meets(c, reading{}) }

func (r *Request) meets(c *config.Condition, as reading) bool {
	switch {
	case c.Not != nil:
		return !r.meets(c.Not, as)
	case c.Any != nil:
		for i := range c.Any {
			if r.meets(&c.Any[i], as) {
				return true
			}
		}
		return false
	case c.All != nil:
		for i := range c.All {
			if !r.meets(&c.All[i], as) {
				return false
			}
		}
		return true
	case as.path != "" && testsPath(c):
		return r.passesAs(c, as)
	}
	return slices.ContainsFunc(r.values(nil, c.Of), func(value []byte) bool { return passes(c, view(value)) })
}

func passes(c *config.Condition, text string) bool {
	if c.IgnoreCase {
		text = view(appendLower(nil, []byte(text)))
	}
	fits := func(patterns []string, test func(text, pattern string) bool) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return test(text, pattern) })
	}
	switch {
	case c.Is != nil:
		return slices.Contains(c.Is, text)
	case c.Prefix != nil:
		return fits(c.Prefix, strings.HasPrefix)
	case c.Suffix != nil:
		return fits(c.Suffix, strings.HasSuffix)
	case c.Contains != nil:
		return fits(c.Contains, strings.Contains)
	case c.Regex != nil:
		return slices.ContainsFunc(c.Regex, func(re *regexp.Regexp) bool { return re.MatchString(text) })
	case c.In != nil:
		ip, err := netip.ParseAddr(text)
		return err == nil && c.In.Contains(ip.Unmap().WithZone(""))
	case c.Between != nil:
		n, err := strconv.Atoi(text) // too large a number is read as the largest
		return (err == nil || n != 0) && c.Between.Low <= n && n <= c.Between.High
	}
	return true
}
