package mesh

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	resolveEvery   = 15 * time.Second
	resolveRetry   = 2 * time.Second
	resolveTimeout = 10 * time.Second
	// discoveryLasts spans several beacons.
	discoveryLasts = time.Minute
)

// seedBook is where other nodes may be found.
type seedBook struct {
	listed     map[string][]netip.Addr // by entry of `nodes`; a name keeps its last answer
	discovered map[place]time.Time
}

func newSeedBook() seedBook { return seedBook{discovered: map[place]time.Time{}} }

func (b *seedBook) configure(nodes config.Nodes) {
	listed := map[string][]netip.Addr{}
	for _, entry := range nodes.Seeds {
		listed[entry] = b.listed[entry]
		if addr, err := netip.ParseAddr(entry); err == nil {
			listed[entry] = []netip.Addr{addr.Unmap()}
		}
	}
	b.listed = listed
}

// names lists the entries that DNS has to answer.
func (b *seedBook) names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.listed)), func(entry string) bool {
		_, err := netip.ParseAddr(entry)
		return err == nil
	})
}

// resolved is every address of every entry.
func (b *seedBook) resolved() []netip.Addr {
	return sortedSet(slices.Concat(slices.Collect(maps.Values(b.listed))...))
}

func (b *seedBook) forget(id ID) {
	maps.DeleteFunc(b.discovered, func(at place, _ time.Time) bool { return at.id == id })
}

// all lists the seeds. Of a name's several addresses it keeps those that its
// node will have chosen, if it chose as this one did.
func (b *seedBook) all(own netip.Addr, network []netip.Prefix, now time.Time) []netip.Addr {
	var seeds []netip.Addr
	for _, addrs := range b.listed {
		addrs = prefer(addrs, func(a netip.Addr) bool { return inAny(network, a) })
		seeds = append(seeds, prefer(addrs, func(a netip.Addr) bool { return a.Is4() == own.Is4() })...)
	}
	maps.DeleteFunc(b.discovered, func(_ place, seen time.Time) bool { return now.Sub(seen) > discoveryLasts })
	for at := range b.discovered {
		seeds = append(seeds, at.addr)
	}
	return sortedSet(seeds)
}

// prefer keeps the good items, or all if none is good.
func prefer[T any](items []T, good func(T) bool) []T {
	if !slices.ContainsFunc(items, good) {
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !good(item) })
}

func inAny(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// keepResolving looks the names in `nodes` up, each by itself so that a silent
// one delays no other.
func (m *Mesh) keepResolving(ctx context.Context) {
	for pause := time.Duration(0); wakeup.Wait(ctx, m.wakeResolver, pause); {
		m.mu.Lock()
		names := m.seeds.names()
		m.mu.Unlock()

		failures := make([]string, len(names))
		wakeup.All(names, func(i int, name string) {
			if err := m.resolve(ctx, name); err != nil {
				failures[i] = fmt.Sprintf("%s (%s)", name, lookupFailure(err))
			}
		})

		var trouble error
		if failures = slices.DeleteFunc(failures, func(f string) bool { return f == "" }); len(failures) == 0 {
			pause = resolveEvery
		} else if ctx.Err() == nil {
			pause = min(pause+resolveRetry, resolveEvery)
			trouble = fmt.Errorf("cannot look up these entries of `nodes`: %s", strings.Join(failures, ", "))
		}
		m.setTrouble(notice.NodeUnresolved, trouble)
	}
}

func (m *Mesh) resolve(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	answers, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return err
	}
	var addrs []netip.Addr
	for _, a := range answers {
		// Debian's /etc/hosts gives a machine's own name as 127.0.1.1.
		if a = a.Unmap(); a.IsGlobalUnicast() || name == "localhost" {
			addrs = append(addrs, a)
		}
	}
	addrs = sortedSet(addrs)
	m.update(func() {
		if old, listed := m.seeds.listed[name]; listed && !slices.Equal(old, addrs) {
			m.seeds.listed[name] = addrs
			m.chooseAddress()
			wakeup.Raise(m.wakeSurvey)
		}
	})
	return nil
}

// lookupFailure words an error the same way each time, without port numbers.
func lookupFailure(err error) string {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return "no such name"
	}
	return "no answer from the DNS server"
}
