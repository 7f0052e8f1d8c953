package mesh

import (
	"net/netip"
	"slices"
	"time"

	"drover/internal/notice"
	"drover/internal/wakeup"
)

// maxEvents bounds the events that wait for Run, or for a slow callback.
const maxEvents = 256

// view is what the getters return. It is replaced, never changed.
type view struct {
	self     Member
	members  []Member
	seeds    []netip.Addr
	warnings notice.Warnings
}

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

func (m *Mesh) warnings(v view, now time.Time) notice.Warnings {
	warnings := slices.Concat(m.troubles.Warnings(), m.roster.warnings(m.config.Ports.Gossip(), now), m.strangers.warnings(v.members, now))
	for i := range warnings {
		warnings[i].Node = v.self.Name
	}
	return warnings
}

// memberEvents leaves it to the election, which knows sooner, to say who is up.
func memberEvents(old, next []Member) (events notice.Events) {
	for _, is := range next {
		was, known := findMember(old, is.ID)
		switch {
		case !known:
			events.Add(notice.NodeJoined, is.Name, "%s joined at %s", is.Name, is.Addr)
		case was.Addr != is.Addr && is.Addr.IsValid():
			events.Add(notice.NodeAddress, is.Name, "%s now has the address %s", is.Name, is.Addr)
		case was.Addr != is.Addr:
			events.Add(notice.NodeAddress, is.Name, "%s lost its address %s", is.Name, was.Addr)
		}
		if known && was.Name != is.Name {
			events.Add(notice.NodeRenamed, is.Name, "%s is the new name of %s", is.Name, was.Name)
		}
	}
	for _, was := range old {
		if _, known := findMember(next, was.ID); !known {
			events.Add(notice.NodeForgotten, was.Name, "%s with the ID %s is no longer listed", was.Name, was.ID)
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
