package discovery

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"drover/internal/config"
)

// The most addresses that one name gives in each family, and SRV records.
const (
	maxAddresses = 1024
	maxRecords   = 256
)

// Answer is what is known of a name, or of a scanned range.
type Answer struct {
	Addrs   []netip.Addr // sorted; the last good ones while the resolver fails
	Pending bool         // no address yet, and a first lookup is under way
	Failure string       // why the answer is empty or old
}

// Records is Answer for a name's SRV records.
type Records struct {
	Records []net.SRV // by priority
	Pending bool
	Failure string
}

// Names follows the addresses and SRV records of DNS names.
type Names struct {
	resolver Resolver
	changed  func()
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	hosts    map[string]*host
	services map[string]*lookup[net.SRV]
}

// host has each family looked up by itself, so that a resolver that fails for
// one neither delays nor erases the other.
type host struct{ ipv4, ipv6 *lookup[netip.Addr] }

// NewNames returns a Names that calls changed, holding no lock, after an answer
// has changed.
func NewNames(resolver Resolver, changed func()) *Names {
	n := &Names{resolver: resolver, changed: changed, hosts: map[string]*host{}, services: map[string]*lookup[net.SRV]{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Follow follows the names that the balancers need. Those that stay keep their
// answers. SRV records lead to more names, so call it again after each change.
func (n *Names) Follow(balancers []config.Balancer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return
	}
	hosts, services := map[string]*host{}, map[string]*lookup[net.SRV]{}
	for _, balancer := range balancers {
		for _, entry := range balancer.Backends {
			switch entry.Kind {
			case config.BackendName:
				hosts[entry.Host] = n.host(entry.Host)
			case config.BackendSRV:
				services[entry.Host] = n.service(entry.Host)
				for _, record := range services[entry.Host].values {
					hosts[record.Target] = n.host(record.Target)
				}
			}
		}
	}
	for name, h := range n.hosts {
		if hosts[name] == nil {
			h.ipv4.stop()
			h.ipv6.stop()
		}
	}
	for name, l := range n.services {
		if services[name] == nil {
			l.stop()
		}
	}
	n.hosts, n.services = hosts, services
}

func (n *Names) host(name string) *host {
	family := func(network string) *lookup[netip.Addr] {
		return startLookup(n, func(ctx context.Context) ([]netip.Addr, time.Duration, error) {
			found, ttl, err := n.resolver.Addrs(ctx, network, name)
			return usableAddrs(found), ttl, err
		})
	}
	if n.hosts[name] == nil {
		n.hosts[name] = &host{family("ip4"), family("ip6")}
	}
	return n.hosts[name]
}

func (n *Names) service(name string) *lookup[net.SRV] {
	if n.services[name] == nil {
		n.services[name] = startLookup(n, func(ctx context.Context) ([]net.SRV, time.Duration, error) {
			found, ttl, err := n.resolver.Records(ctx, name)
			return usableRecords(found), ttl, err
		})
	}
	return n.services[name]
}

func usableAddrs(found []netip.Addr) (addrs []netip.Addr) {
	for _, ip := range found {
		// Filtering resolvers answer 0.0.0.0, and a connect to it reaches this host.
		if ip = ip.Unmap(); !ip.IsUnspecified() && !ip.IsMulticast() {
			addrs = append(addrs, ip)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	addrs = slices.Compact(addrs)
	return addrs[:min(len(addrs), maxAddresses)]
}

// usableRecords keeps the final dot of each target, so that the search list is
// not tried on it. A target of only a dot says that there is no service (RFC 2782).
func usableRecords(found []*net.SRV) (records []net.SRV) {
	for _, record := range found {
		if record.Target != "." && record.Port != 0 {
			records = append(records, net.SRV{Target: strings.ToLower(record.Target), Port: record.Port, Priority: record.Priority, Weight: record.Weight})
		}
	}
	slices.SortFunc(records, func(a, b net.SRV) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Weight, b.Weight))
	})
	return records[:min(len(records), maxRecords)]
}

// Answer is the latest on a name that is followed.
func (n *Names) Answer(name string) Answer {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.hosts[name]
	if h == nil {
		return Answer{Pending: true}
	}
	answer := Answer{Addrs: slices.Concat(h.ipv4.values, h.ipv6.values)}
	empty := len(answer.Addrs) == 0
	for _, f := range []*lookup[netip.Addr]{h.ipv6, h.ipv4} {
		answer.Pending = answer.Pending || (empty && !f.asked)
		if f.failure != "" && (empty || len(f.values) > 0) {
			answer.Failure = f.failure
		}
	}
	if empty && !answer.Pending && answer.Failure == "" {
		answer.Failure = "no such host"
	}
	return answer
}

// Records is the latest on a name whose SRV records are followed.
func (n *Names) Records(name string) Records {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.services[name]
	if l == nil || !l.asked {
		return Records{Pending: true}
	}
	if len(l.values) == 0 {
		return Records{Failure: cmp.Or(l.failure, "no SRV record")}
	}
	return Records{Records: l.values, Failure: l.failure}
}

// Doubt says that a host found by this name is gone, so that the name, and the SRV
// records that lead to it, are looked up often for a while, whatever their TTLs.
func (n *Names) Doubt(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	target := strings.TrimSuffix(name, ".") + "."
	for _, h := range []*host{n.hosts[name], n.hosts[target]} {
		if h != nil {
			h.ipv4.doubt()
			h.ipv6.doubt()
		}
	}
	for _, l := range n.services {
		if slices.ContainsFunc(l.values, func(record net.SRV) bool { return record.Target == target }) {
			l.doubt()
		}
	}
}

// Close ends all lookups and waits for them.
func (n *Names) Close() {
	n.mu.Lock()
	n.cancel() // under the lock, so that no lookup starts after it
	n.mu.Unlock()
	n.workers.Wait()
}
