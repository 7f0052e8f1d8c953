package keepalived

import (
	"cmp"
	"net/netip"
	"slices"

	"drover/internal/escape"
)

// unit is what moves together on one node: a sync group, or an instance in none.
type unit struct {
	node    *node
	from    *statement
	members []*instance
	// speaker is the instance whose adverts drover sends; nil if it can send none.
	// keepalived keeps a whole group in backup while one instance hears a master.
	speaker *instance
	ips     []floatingIP // sorted
	tracking
	hooks []hook
}

func (n *node) units() []*unit {
	defer n.dismissUnusedTrackers()
	groupOf := map[string]*unit{}
	var all []*unit
	for _, s := range n.statements {
		if s.keyword() == "vrrp_sync_group" {
			all = append(all, n.syncGroup(s, groupOf))
		}
	}
	var instances []*instance
	for _, s := range n.statements {
		if s.keyword() != "vrrp_instance" {
			continue
		}
		u := groupOf[s.arg(1)]
		if u == nil {
			u = &unit{node: n, from: s}
			all = append(all, u)
		}
		in := n.instance(s)
		u.members, instances = append(u.members, in), append(instances, in)
	}
	separateLinks(instances)
	return slices.DeleteFunc(all, func(u *unit) bool { return !u.finish() })
}

// separateLinks gives a zone to each link-local IP that is on several interfaces.
func separateLinks(instances []*instance) {
	device, several := map[netip.Addr]string{}, map[netip.Addr]bool{}
	for _, in := range instances {
		for _, f := range in.ips {
			device[f.ip] = cmp.Or(device[f.ip], f.device)
			several[f.ip] = several[f.ip] || device[f.ip] != f.device
		}
	}
	for _, in := range instances {
		for i, f := range in.ips {
			if several[f.ip] && f.ip.IsLinkLocalUnicast() {
				in.ips[i].ip = f.ip.WithZone(f.device)
			}
		}
	}
}

func (n *node) syncGroup(block *statement, groupOf map[string]*unit) *unit {
	u := &unit{node: n, from: block}
	block.converted()
	for _, s := range block.block {
		switch s.keyword() {
		case "group":
			s.converted()
			s.covered()
			for _, entry := range s.block {
				for _, name := range entry.words {
					groupOf[name] = cmp.Or(groupOf[name], u)
				}
			}
		case "track_script", "track_process", "track_file", "track_interface":
			n.track(s, &u.tracking)
		case "notify", "notify_master", "notify_backup", "notify_fault", "notify_stop":
			u.hooks = append(u.hooks, n.readHook(s, block)...)
		case "smtp_alert":
			n.readAlert(s)
		}
	}
	return u
}

// finish gathers the members' settings, and reports whether the unit makes an address.
func (u *unit) finish() bool {
	var hooks []hook
	for _, in := range u.members {
		for _, f := range in.ips {
			if !u.has(f.ip) {
				u.ips = append(u.ips, f)
			}
			if len(u.ips) > maxIPs {
				u.from.unsupported("has more IPs than the %d that one address of drover's may have", maxIPs)
				return false
			}
		}
		hooks = append(hooks, in.hooks...)
		u.trackers, u.interfaces = append(u.trackers, in.trackers...), append(u.interfaces, in.interfaces...)
		u.tracking.from = cmp.Or(u.tracking.from, in.tracking.from)
		if in.speaks && u.speaker == nil {
			u.speaker = in
		}
	}
	u.hooks = append(hooks, u.hooks...)
	slices.SortFunc(u.ips, func(a, b floatingIP) int { return a.ip.Compare(b.ip) })
	switch {
	case len(u.members) == 0:
		u.from.changed("none of its instances exists, so keepalived drops it, and so does the import")
		return false
	case len(u.ips) == 0:
		u.from.unsupported("it has no floating IP, and drover holds no election without one")
		return false
	}
	for _, in := range u.members {
		u.interfaces = append(u.interfaces, in.device)
		if in != u.speaker && u.speaker != nil {
			in.from.changed("the sync group becomes one address, for which drover sends the adverts of %s alone; "+
				"that keeps keepalived's whole group in backup", escape.Quote(u.speaker.from.arg(1)))
		}
	}
	return true
}

// maxIPs is the limit of an address in drover.yaml.
const maxIPs = 32

func (u *unit) guarded() bool {
	return slices.ContainsFunc(u.members, func(in *instance) bool { return in.guarded })
}

func (u *unit) has(ip netip.Addr) bool {
	return slices.ContainsFunc(u.ips, func(f floatingIP) bool { return f.ip == ip })
}

// name is the instance's where there is only one, as its scripts are told that.
func (u *unit) name() string {
	if len(u.members) == 1 {
		return u.members[0].from.arg(1)
	}
	return u.from.arg(1)
}

// healthyPriority is the speaker's priority while all that it tracks is well.
func (u *unit) healthyPriority() int {
	if in := u.speaker; in.priority < 255 && len(u.members) == 1 {
		return min(in.priority+in.bonus+u.bonus, 254)
	}
	return u.speaker.priority // weights do not count for the owner or in a group
}
