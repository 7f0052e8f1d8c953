package agent

import (
	"context"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

const profileFormat = 1

// profile is what one node's store tells the others about itself.
type profile struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Name   string `json:"name"`
	founding.Standing
	Unknown  bool          `json:"unknown,omitempty"` // whether it is blank
	Seeds    []string      `json:"seeds,omitempty"`
	Eligible bool          `json:"eligible,omitempty"`
	Drained  bool          `json:"drained,omitempty"`
	Keys     []string      `json:"keys"` // the IDs of its secrets, the one in use first
	Running  wire.Running  `json:"running"`
	Faults   notice.Faults `json:"faults,omitempty"`
	Awaits   int64         `json:"awaits,omitempty"` // the Running.Index up to which it wants to hear of others'

	Instance member.Instance `json:"seat,omitempty"`
	HasData  bool            `json:"has_data,omitempty"`
	Serving  bool            `json:"serving,omitempty"`
	Term     uint64          `json:"term,omitempty"`
	Entries  []member.Entry  `json:"entries,omitempty"`
	Full     bool            `json:"full,omitempty"` // it refuses outside clients' writes

	// Only the leader fills these in.
	Leads   bool              `json:"leads,omitempty"`
	Healthy []member.Instance `json:"healthy,omitempty"`

	Compares bool            `json:"compares,omitempty"` // its release knows the fields below
	Origin   lineage.Origin  `json:"origin,omitzero"`
	Epochs   []lineage.Epoch `json:"epochs,omitempty"` // none until its etcd has replayed its log
	Digest   lineage.Digest  `json:"digest,omitzero"`
	Used     bool            `json:"used,omitempty"`    // its store has more than the first config
	Closing  bool            `json:"closing,omitempty"` // it prepares the next generation
	Held     bool            `json:"held,omitempty"`    // it confirms no write

	Passing passing `json:"passing"`
}

// passing is the part of a profile whose changes are not news.
type passing struct {
	Boot  string       `json:"boot"` // random for each process
	Seq   uint64       `json:"seq"`  // rises within it
	Time  time.Time    `json:"time"`
	Usage member.Usage `json:"usage"`
	// Revision was read at one instant with the profile's Epochs.
	Revision int64 `json:"revision,omitempty"`
}

// isNewsTo reports whether a peer must be told of this profile, given its own and the last
// that it had. Every write changes every node's index, and all would tell all.
func (c profile) isNewsTo(peer, had profile) bool {
	if had.Running.Index >= peer.Awaits {
		had.Running.Index = c.Running.Index
	}
	return !c.sameNews(had)
}

func (c profile) sameNews(other profile) bool {
	c.Passing, other.Passing = passing{Boot: c.Passing.Boot}, passing{Boot: other.Passing.Boot}
	return reflect.DeepEqual(c, other)
}

func (c profile) founder() founding.Node {
	return founding.Node{
		Standing: c.Standing, ID: c.ID, Name: c.Name, Seeds: c.Seeds, Eligible: c.Eligible, Silent: c.Unknown, Absorbed: c.Origin.Absorbed,
	}
}

func (c profile) history() lineage.History {
	return lineage.History{Token: c.Cluster.Token, Epochs: c.Epochs, Revision: c.Passing.Revision}
}

// able reports whether the node could start a generation from its data.
func (c profile) able() bool { return c.Entries != nil && c.Faults[notice.StoreUnable] == "" }

func (c profile) hasVote() bool {
	return slices.ContainsFunc(c.Entries, func(e member.Entry) bool { return e.Instance == c.Instance && !e.Learner })
}

// votes reports whether the node can take a client's request now.
func (c profile) votes() bool { return c.Serving && c.hasVote() }

// profile describes this node as of now.
func (a *Agent) profile() profile {
	a.peers.issuing.Lock() // a higher Seq must never carry older news
	defer a.peers.issuing.Unlock()
	a.peers.seq++
	inputs, s := a.inputs.Load(), a.state.Load()
	progress := a.progress.get().of(s.Instance)
	c := profile{
		Format: profileFormat, ID: inputs.Self.ID, Name: inputs.Self.Name,
		Standing: s.Standing, Unknown: s.unreadable != nil, Seeds: a.seeds.get(),
		Eligible: inputs.Settings.Admits(inputs.Self.Labels), Drained: inputs.Drained,
		Running: inputs.Running, Faults: a.faults.all(), Awaits: a.peers.awaits, Instance: s.Instance, HasData: s.Started,
		Compares: true, Origin: s.Origin, Epochs: progress.Epochs, Digest: a.digest.get().of(s.Instance),
		Used:    progress.outside || inputs.Running.Revision > 1,
		Closing: a.closing.get().of(s.Instance).After(time.Now()), Held: a.heldAt.get().of(s.Instance) > 0,
		Passing: passing{a.peers.boot, a.peers.seq, time.Now(), a.usage.get(), progress.Revision},
	}
	c.Keys = phrase.Each(inputs.Keys, seal.Key.ID)
	etcd := a.etcd.Load()
	if etcd == nil || etcd.Instance != s.Instance {
		return c
	}
	c.Serving, c.Leads, c.Term, c.Entries = etcd.Serving(), etcd.Leads(), etcd.Term(), etcd.Entries()
	c.Serving, c.Full = c.Serving && !a.fence.Barred.Load(), etcd.Full()
	if !c.Leads {
		return c
	}
	for _, entry := range c.Entries {
		if peer, answers := a.peers.profile(entry.Instance.Node()); entry.Instance == c.Instance || (answers && peer.Instance == entry.Instance && peer.Serving) {
			c.Healthy = append(c.Healthy, entry.Instance)
		}
	}
	return c
}

// findSeeds works out, while the node is blank, which entries of `nodes` mean it.
func (a *Agent) findSeeds(ctx context.Context) {
	a.changed.until(ctx, time.Second, func() bool {
		if !a.state.Load().Cluster.Blank() {
			return true
		}
		inputs := a.inputs.Load()
		own := []netip.Addr{inputs.Self.Addr}
		locals, _ := net.InterfaceAddrs() // the node's own address usually suffices
		for _, local := range locals {
			if prefix, err := netip.ParsePrefix(local.String()); err == nil && !prefix.Addr().IsLoopback() {
				own = append(own, prefix.Addr())
			}
		}
		seeds := slices.DeleteFunc(slices.Clone(inputs.Founders.Seeds), func(seed string) bool { return !means(ctx, seed, own) })
		if !slices.Equal(seeds, a.seeds.get()) {
			a.seeds.set(seeds)
			a.changed.notify()
		}
		return false
	})
}

func means(ctx context.Context, seed string, own []netip.Addr) bool {
	if addr, err := netip.ParseAddr(seed); err == nil {
		// A lone node may be written as 127.0.0.1.
		return slices.Contains(own, addr) || (addr.IsLoopback() && !own[0].IsLoopback())
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", seed) // the mesh warns of names that fail
	// Many systems resolve their own name to a loopback address.
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.IsLoopback() || slices.Contains(own, a.Unmap()) })
}
