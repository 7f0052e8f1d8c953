// Package discovery turns the backend entries of a config into the hosts that
// they stand for right now.
package discovery

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"drover/internal/api"
	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/notice"
)

// Node is a member of the cluster.
type Node struct {
	Name   string        `json:"name"`
	Addr   netip.Addr    `json:"addr"`
	Labels config.Labels `json:"labels,omitempty"`
	Down   bool          `json:"down,omitempty"` // it stays a backend, for the checks to judge
}

// Sources is what backend entries are looked up in.
type Sources struct {
	Nodes      []Node
	NodesKnown bool
	Replicas   []api.Location
	Answer     func(host string) Answer
	Records    func(name string) Records
	Scanned    func(balancer string, entry config.Backend) Answer
	Balancers  []config.Balancer
	Addresses  []config.Address

	KubernetesNodes map[string][]Node // by selector
}

// Found is the hosts of one balancer.
type Found struct {
	Members  []pool.Member
	Pending  bool // a source has yet to give its first answer
	Warnings notice.Warnings
	// Unattended are the replicas whose nodes' keepers are not heard, whether members or not.
	Unattended []netip.AddrPort
}

// Find lists a balancer's hosts in the order of its entries. Of two entries that
// give the same address, the first counts.
func (s Sources) Find(balancer config.Balancer) Found { return s.search(balancer).found }

func (s Sources) search(balancer config.Balancer) *search {
	search := &search{Sources: s, balancer: balancer, seen: map[netip.AddrPort]bool{}}
	for _, entry := range balancer.Backends {
		switch entry.Kind {
		case config.BackendStatic:
			search.add(entry, entry.IP.String(), entry.IP)
		case config.BackendName:
			search.addName(entry, entry.Host)
		case config.BackendNodes:
			search.addNodes(entry)
		case config.BackendSRV:
			search.addRecords(entry)
		case config.BackendScan:
			search.addScanned(entry)
		case config.BackendSameHosts:
			search.addSameHosts(entry)
		case config.BackendService:
			search.addReplicas(entry)
		case config.BackendKubernetes:
			search.addKubernetesNodes(entry)
		}
	}
	return search
}

// search is one run of Find.
type search struct {
	Sources
	balancer config.Balancer
	seen     map[netip.AddrPort]bool
	found    Found
	origins  []origin // of each member
}

// origin is what a member's name is made of.
type origin struct{ given, host string }

func (s *search) addName(entry config.Backend, followed string) {
	answer := s.Answer(followed)
	switch {
	case answer.Pending:
		s.found.Pending = true
	case len(answer.Addrs) == 0:
		s.warn(notice.BackendUnresolved, "%s has no address: %s", entry.Host, answer.Failure)
	case answer.Failure != "":
		s.warn(notice.BackendNameStale, "%s keeps its last known addresses: %s", entry.Host, answer.Failure)
	}
	for _, ip := range answer.Addrs {
		s.add(entry, entry.Host, ip)
	}
}

func (s *search) addNodes(entry config.Backend) {
	s.found.Pending = s.found.Pending || !s.NodesKnown
	for _, node := range s.Nodes {
		if node.Addr.IsValid() && entry.Nodes.Matches(node.Labels) {
			s.add(entry, node.Name, node.Addr)
		}
	}
}

func (s *search) add(entry config.Backend, name string, ip netip.Addr) {
	s.addAs(pool.Role{}, entry, name, ip)
}

func (s *search) addAs(role pool.Role, entry config.Backend, name string, ip netip.Addr) {
	addr := netip.AddrPortFrom(ip.Unmap(), entry.Port)
	if s.seen[addr] {
		return
	}
	s.seen[addr] = true
	if s.isListener(addr) {
		s.warn(notice.BackendLoop, "%s is left out: the balancer itself listens on %s", name, addr)
		return
	}
	s.found.Members = append(s.found.Members, pool.Member{
		Name: cmp.Or(entry.Name, net.JoinHostPort(name, strconv.Itoa(int(entry.Port)))),
		Addr: addr, Host: entry.Host, Weight: entry.Weight, Backup: entry.Backup, MaxConnections: entry.MaxConnections,
		CheckPort: entry.CheckPort, Role: role,
	})
	s.origins = append(s.origins, origin{entry.Name, name})
}

// isListener reports whether a connection to addr would come back to this
// balancer, here or on another node, and go round until descriptors run out.
func (s *search) isListener(addr netip.AddrPort) bool {
	ip := addr.Addr()
	return slices.ContainsFunc(s.balancer.Listen, func(listen config.Listen) bool {
		own := listen.Addr.Addr()
		if listen.Addr.Port() != addr.Port() {
			return false
		}
		if !own.IsUnspecified() || (own.Is4() && !ip.Is4()) {
			return own == ip
		}
		return ip.IsLoopback() || slices.ContainsFunc(s.Nodes, func(n Node) bool { return n.Addr.Unmap() == ip }) ||
			slices.ContainsFunc(s.Addresses, func(a config.Address) bool { return slices.Contains(a.IPs, ip) })
	})
}

func (s *search) warn(code notice.Code, format string, args ...any) {
	message := fmt.Sprintf("balancer %s: backend ", s.balancer.Name) + fmt.Sprintf(format, args...)
	s.found.Warnings.Add(code, "%s", message)
}
