// Package draft is a drover.yaml in the making. What the formats must combine
// has types here, and the rest is a tree of commented YAML values.
package draft

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

// Import is what a format reads from and writes to.
type Import struct {
	Config *Config
	Report *report.Report
	Loader *source.Loader
	// These are what the user gave: the machines' addresses, further floating
	// ones, and the name servers to forward to.
	Nodes, Floating []netip.Addr
	Forward         []string
	// Env looks up a variable that the input uses.
	Env func(name string) (string, bool)
}

// Config is the draft.
type Config struct {
	Nodes     []netip.Addr // the machines' own addresses, as far as the files tell
	NodeCount int          // at least this many, if Nodes is empty
	Addresses []*Address
	Balancers []*Balancer
	DNS       *DNS
	Services  []*Entry
	Keys      *Node // other top-level keys, such as admin_socket; never nil
}

// NewConfig returns an empty draft.
func NewConfig() *Config { return &Config{Keys: Map()} }

// Entry is a named part of a section.
type Entry struct {
	Name    string
	From    source.Pos
	Comment string
	Keys    *Node // a map of the keys that have no field of their own
}

// Address is a floating address.
type Address struct {
	Entry
	IPs     []netip.Addr
	Lengths map[netip.Addr]int // of the prefixes that are to be written
}

// Written is the value of the key `ip`.
func (a *Address) Written() *Node {
	texts := make([]string, len(a.IPs))
	for i, ip := range a.IPs {
		texts[i] = ip.String()
		if bits, stated := a.Lengths[ip]; stated {
			texts[i] = netip.PrefixFrom(ip, bits).String()
		}
	}
	return Texts(texts...).Single()
}

// Balancer is a balancer.
type Balancer struct {
	Entry
	Listen []Listen
}

// DNS is the name server.
type DNS struct {
	From    source.Pos
	Listen  []Listen
	Comment string
	Zones   []*Entry
	Keys    *Node
}

// Listen is a listener as the input has it.
type Listen struct {
	Host string // an IP, "localhost", or "" for every address
	Port uint16
	From source.Pos
}

// AddBalancer adds a balancer with no keys, under a free and valid form of name.
func (c *Config) AddBalancer(name string, from source.Pos) *Balancer {
	name = FreeName(name, func(s string) bool {
		return slices.ContainsFunc(c.Balancers, func(b *Balancer) bool { return b.Name == s })
	})
	b := &Balancer{Entry: Entry{Name: name, From: from, Keys: Map()}}
	c.Balancers = append(c.Balancers, b)
	return b
}

// Floating returns the address that has ip, or nil.
func (c *Config) Floating(ip netip.Addr) *Address {
	for _, a := range c.Addresses {
		if slices.Contains(a.IPs, ip) {
			return a
		}
	}
	return nil
}

// Listeners writes listeners. One on a floating address gets that address's
// name, unless the address has IPs that the input did not listen on.
func (c *Config) Listeners(listens []Listen) *Node {
	has := map[netip.AddrPort]bool{}
	for _, l := range listens {
		if ip, err := netip.ParseAddr(l.Host); err == nil {
			has[netip.AddrPortFrom(ip, l.Port)] = true
		}
	}
	list, written := List(), map[string]bool{}
	for _, l := range listens {
		ip, _ := netip.ParseAddr(l.Host) // no address has the zero IP
		lacks := func(ip netip.Addr) bool { return !has[netip.AddrPortFrom(ip, l.Port)] }
		if a := c.Floating(ip); a != nil && !slices.ContainsFunc(a.IPs, lacks) {
			l.Host = a.Name
		}
		if text := net.JoinHostPort(l.Host, strconv.Itoa(int(l.Port))); !written[text] {
			written[text] = true
			list.Add(Text(text).From(l.From))
		}
	}
	return list.Single()
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// Name turns any text into a name that drover accepts.
func Name(text string) string {
	name := strings.TrimLeft(notInName.ReplaceAllString(text, "-"), "_.-")
	if name == "" {
		return "unnamed"
	}
	return name[:min(len(name), 56)] // with room for FreeName's number
}

// FreeName is Name, with a number after it if it is taken.
func FreeName(text string, taken func(string) bool) string {
	base := Name(text)
	name := base
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}
