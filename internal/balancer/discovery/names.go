package discovery

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// lookupInterval is how often a name is looked up. The system's resolver,
	// which also knows /etc/hosts and the search list, does not tell the TTL.
	lookupInterval = 2 * time.Second
	lookupTimeout  = 15 * time.Second
	// maxAddresses is the most addresses that one name gives, in each family.
	maxAddresses = 1024
)

// Lookup has the form of net.Resolver.LookupNetIP.
type Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)

// SystemLookup asks the host's resolver. With StrictErrors, an outage on one
// entry of the search list cannot pass for "no such host" from the next.
func SystemLookup() Lookup { return (&net.Resolver{PreferGo: true, StrictErrors: true}).LookupNetIP }

// Answer is what is known of a name.
type Answer struct {
	Addrs   []netip.Addr // sorted; the last good ones while the resolver fails
	Pending bool         // no address yet, and a first lookup is under way
	Failure string       // why the answer is empty or old
}

// Names follows the addresses of DNS names.
type Names struct {
	lookup  Lookup
	changed func()
	workers sync.WaitGroup

	mu    sync.Mutex
	names map[string]*name
}

// name has each family looked up by itself, so that a resolver that fails for
// one neither delays nor erases the other.
type name struct {
	stop       context.CancelFunc
	ipv4, ipv6 family
}

type family struct {
	asked   bool
	addrs   []netip.Addr
	failure string
}

// NewNames returns a Names that calls changed, holding no lock, after an Answer
// has changed.
func NewNames(lookup Lookup, changed func()) *Names {
	return &Names{lookup: lookup, changed: changed, names: map[string]*name{}}
}

// Follow sets which names are followed. Those that stay keep their answers.
func (n *Names) Follow(hosts []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for host, entry := range n.names {
		if !slices.Contains(hosts, host) {
			entry.stop()
			delete(n.names, host)
		}
	}
	for _, host := range hosts {
		if n.names[host] != nil {
			continue
		}
		ctx, stop := context.WithCancel(context.Background())
		entry := &name{stop: stop}
		n.names[host] = entry
		n.workers.Go(func() { n.follow(ctx, "ip4", host, &entry.ipv4) })
		n.workers.Go(func() { n.follow(ctx, "ip6", host, &entry.ipv6) })
	}
}

// Answer is the latest on a name that is followed.
func (n *Names) Answer(host string) Answer {
	n.mu.Lock()
	defer n.mu.Unlock()
	entry := n.names[host]
	if entry == nil {
		return Answer{Pending: true}
	}
	answer := Answer{Addrs: slices.Concat(entry.ipv4.addrs, entry.ipv6.addrs)}
	empty := len(answer.Addrs) == 0
	for _, f := range []family{entry.ipv6, entry.ipv4} {
		answer.Pending = answer.Pending || (empty && !f.asked)
		if f.failure != "" && (empty || len(f.addrs) > 0) {
			answer.Failure = f.failure
		}
	}
	if empty && !answer.Pending && answer.Failure == "" {
		answer.Failure = "no such host"
	}
	return answer
}

// Close ends all lookups and waits for them.
func (n *Names) Close() {
	n.Follow(nil)
	n.workers.Wait()
}

func (n *Names) follow(ctx context.Context, network, host string, f *family) {
	for {
		addrs, failure := n.resolve(ctx, network, host)
		if ctx.Err() != nil {
			return
		}
		n.mu.Lock()
		if failure != "" {
			addrs = f.addrs
		}
		changed := !f.asked || failure != f.failure || !slices.Equal(addrs, f.addrs)
		*f = family{asked: true, addrs: addrs, failure: failure}
		n.mu.Unlock()
		if changed {
			n.changed()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(lookupInterval):
		}
	}
}

// resolve tells a resolver's word that there is no address, which is an answer,
// from its failure.
func (n *Names) resolve(ctx context.Context, network, host string) (addrs []netip.Addr, failure string) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := n.lookup(ctx, network, host)
	dnsErr, fromDNS := errors.AsType[*net.DNSError](err)
	_, otherFamilyOnly := errors.AsType[*net.AddrError](err)
	switch {
	case otherFamilyOnly, fromDNS && dnsErr.IsNotFound:
		return nil, ""
	case fromDNS && dnsErr.IsTimeout:
		return nil, "the resolver does not answer"
	case err != nil:
		return nil, "the resolver is down or reports a failure"
	}
	for _, ip := range found {
		// Filtering resolvers answer 0.0.0.0, and a connect to it reaches this host.
		if ip = ip.Unmap(); !ip.IsUnspecified() && !ip.IsMulticast() {
			addrs = append(addrs, ip)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	addrs = slices.Compact(addrs)
	return addrs[:min(len(addrs), maxAddresses)], ""
}
