package mesh

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/wakeup"
)

// The codes of the mesh's warnings.
const (
	warnNoAddress      = "no-address"
	warnGossipPort     = "gossip-port"
	warnDiscoveryPort  = "discovery-port"
	warnGossipFiltered = "gossip-filtered"
	warnUnresolved     = "node-unresolved"
	warnSharedName     = "duplicate-name"
	warnSharedID       = "duplicate-id"
	warnOtherCluster   = "other-cluster"
	warnWrongSecret    = "wrong-secret"
	warnNewerProtocol  = "newer-protocol"
	warnNotSaved       = "members-not-saved"
)

// maxEvents bounds the events that wait for Run, or for a slow callback.
const maxEvents = 256

// view is what the getters return. It is replaced, never changed.
type view struct {
	self     Member
	members  []Member
	seeds    []netip.Addr
	warnings []api.Warning
}

type event struct{ kind, subject, message string }

// refresh works out the view, and wakes whoever its changes concern.
func (m *Mesh) refresh(now time.Time) {
	if m.roster.settle(now) {
		wakeup.Raise(m.wakeSaver)
		wakeup.Raise(m.wakeGossip)
	}
	old, next := m.view, view{members: m.roster.members(m.config.Labels)}
	next.self, _ = findMember(next.members, m.opts.ID)
	next.seeds = slices.DeleteFunc(m.seeds.all(next.self.Addr, m.config.Network, now), func(a netip.Addr) bool {
		return m.isLocal(a) || slices.Contains(m.floating, a)
	})
	next.warnings = m.warnings(next, now)
	if slices.EqualFunc(old.members, next.members, Member.equal) &&
		slices.Equal(old.seeds, next.seeds) && slices.Equal(old.warnings, next.warnings) {
		return
	}
	m.view = next
	if old.members != nil {
		m.events = append(m.events, memberEvents(old.members, next.members)...)
		m.events = m.events[max(0, len(m.events)-maxEvents):]
	}
	if !slices.Equal(old.seeds, next.seeds) {
		wakeup.Raise(m.wakeGossip)
	}
	if old.self.Addr != next.self.Addr {
		wakeup.Raise(m.wakeDiscovery)
	}
	wakeup.Raise(m.wakeNotifier)
}

func (m *Mesh) warnings(v view, now time.Time) []api.Warning {
	var warnings []api.Warning
	for _, code := range slices.Sorted(maps.Keys(m.troubles)) {
		warnings = append(warnings, api.Warning{Code: code, Message: m.troubles[code]})
	}
	warnings = append(warnings, m.roster.warnings(m.config.Ports.Gossip(), now)...)
	warnings = append(warnings, m.strangers.warnings(v.members, now)...)
	for i := range warnings {
		warnings[i].Node = v.self.Name
	}
	return warnings
}

// memberEvents leaves it to the election, which knows sooner, to say who is up.
func memberEvents(old, next []Member) []event {
	var events []event
	add := func(kind string, m Member, format string, args ...any) {
		events = append(events, event{kind, m.Name, m.Name + " " + fmt.Sprintf(format, args...)})
	}
	for _, is := range next {
		was, known := findMember(old, is.ID)
		switch {
		case !known:
			add("node-joined", is, "joined at %s", is.Addr)
		case was.Addr != is.Addr && is.Addr.IsValid():
			add("node-address", is, "now has the address %s", is.Addr)
		case was.Addr != is.Addr:
			add("node-address", is, "lost its address %s", was.Addr)
		}
		if known && was.Name != is.Name {
			add("node-renamed", is, "is the new name of %s", was.Name)
		}
	}
	for _, was := range old {
		if _, known := findMember(next, was.ID); !known {
			add("node-forgotten", was, "with the ID %s is no longer listed", was.ID)
		}
	}
	return events
}

func findMember(members []Member, id ID) (Member, bool) {
	if i := slices.IndexFunc(members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return Member{}, false
}

func aliveAt(members []Member, addr netip.Addr) bool {
	return slices.ContainsFunc(members, func(m Member) bool { return m.Alive && m.Addr == addr })
}
