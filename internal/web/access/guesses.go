package access

import (
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"
)

// allowance is some wrong passwords in a row, and then one in each interval.
type allowance struct {
	burst    int
	interval time.Duration
}

func perClient() allowance { return allowance{5, 15 * time.Second} }
func perName() allowance   { return allowance{20, 15 * time.Second} }

// wait and spend work on the time at which the whole allowance is back.
func (a allowance) wait(now, whole time.Time) time.Duration {
	if !whole.After(now) {
		return 0
	}
	return max(0, whole.Sub(now)-time.Duration(a.burst-1)*a.interval)
}

func (a allowance) spend(now, whole time.Time) time.Time {
	if whole.Before(now) {
		whole = now
	}
	return whole.Add(a.interval)
}

const (
	// maxClients bounds the memory. Beyond it, all further clients count as one.
	maxClients = 4096
	// maxFamiliar is how many clients are remembered for each user.
	maxFamiliar = 16
)

// TooManyGuesses turns a client away for a while.
type TooManyGuesses struct{ For time.Duration }

func (e TooManyGuesses) Error() string {
	return fmt.Sprintf("too many wrong passwords; try again in %.0f s", math.Ceil(e.For.Seconds()))
}

// Client is what counts as one client: an IPv4 address, or an IPv6 subnet, since
// a host there may have any number of addresses.
func Client(ip netip.Addr) netip.Prefix {
	client, _ := ip.Prefix(min(ip.BitLen(), 64)) // no IP has fewer bits
	return client
}

// guesses limits wrong passwords by client, and by name against many clients. A
// client from which a user has logged in is spared the latter, so that others
// cannot lock that user out.
type guesses struct {
	byClient map[netip.Prefix]time.Time
	// byName goes by a hash, and so treats names that do not exist like the rest.
	byName   [1024]time.Time
	seed     maphash.Seed
	familiar map[string][]netip.Prefix
}

func newGuesses() guesses {
	return guesses{byClient: map[netip.Prefix]time.Time{}, seed: maphash.MakeSeed(), familiar: map[string][]netip.Prefix{}}
}

func (g *guesses) ofName(name string) *time.Time {
	return &g.byName[maphash.String(g.seed, name)%uint64(len(g.byName))]
}

// entry returns the key under which a client counts.
func (g *guesses) entry(now time.Time, client netip.Prefix, name string) netip.Prefix {
	if _, known := g.byClient[client]; known || len(g.byClient) < maxClients || slices.Contains(g.familiar[name], client) {
		return client
	}
	maps.DeleteFunc(g.byClient, func(_ netip.Prefix, whole time.Time) bool { return whole.Before(now) })
	if len(g.byClient) < maxClients {
		return client
	}
	return netip.Prefix{}
}

func (g *guesses) wait(now time.Time, client netip.Prefix, name string) time.Duration {
	wait := perClient().wait(now, g.byClient[g.entry(now, client, name)])
	if slices.Contains(g.familiar[name], client) {
		return wait
	}
	return max(wait, perName().wait(now, *g.ofName(name)))
}

func (g *guesses) failed(now time.Time, client netip.Prefix, name string) {
	entry := g.entry(now, client, name)
	g.byClient[entry] = perClient().spend(now, g.byClient[entry])
	if !slices.Contains(g.familiar[name], client) {
		*g.ofName(name) = perName().spend(now, *g.ofName(name))
	}
}

// passed gives no guesses back, or one account would buy guesses at the others.
func (g *guesses) passed(client netip.Prefix, name string) {
	known := slices.DeleteFunc(g.familiar[name], func(c netip.Prefix) bool { return c == client })
	g.familiar[name] = append(known[max(0, len(known)-maxFamiliar+1):], client)
}
