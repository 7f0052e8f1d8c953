package keepalived

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// address is one floating address, as each node's file has it. The first counts
// where they differ.
type address []*unit

func addAddresses(imp *draft.Import, units []*unit) {
	var addresses []address
	index, nodes := map[netip.Addr]int{}, map[*node]bool{}
	for _, u := range units {
		nodes[u.node] = true
		i := len(addresses)
		for _, f := range u.ips {
			if earlier, known := index[f.ip]; known {
				i = min(i, earlier)
			}
		}
		if i == config.MaxAddresses {
			u.from.unsupported("passes drover's limit of %d addresses", config.MaxAddresses)
			continue
		}
		if i == len(addresses) {
			addresses = append(addresses, nil)
			for _, f := range u.ips {
				index[f.ip] = i
			}
		}
		addresses[i] = append(addresses[i], u)
	}
	imp.Config.NodeCount = len(nodes)
	for _, a := range addresses {
		if slices.ContainsFunc(a, (*unit).guarded) {
			continue
		}
		a.add(imp)
		if len(a) < len(nodes) {
			a[0].from.changed("only some of the files have it, but any drover node may hold it; restrict that with `where`")
		}
		// A machine may have an address on each of several networks, so one list must do.
		if machines, complete := a.machines(); complete && len(machines) > max(len(imp.Config.Nodes), 1) {
			imp.Config.Nodes = machines
		}
	}
}

func (a address) add(imp *draft.Import) {
	first := a[0]
	out := &draft.Address{}
	out.From, out.Keys = first.from.at, draft.Map()
	out.Name = draft.FreeName(first.name(), func(name string) bool {
		return slices.ContainsFunc(imp.Config.Addresses, func(other *draft.Address) bool { return other.Name == name })
	})
	for _, f := range first.ips {
		out.IPs = append(out.IPs, f.ip)
	}
	imp.Config.Addresses = append(imp.Config.Addresses, out)
	for _, u := range a[1:] {
		if !slices.EqualFunc(u.ips, first.ips, func(f, g floatingIP) bool { return f.ip == g.ip }) {
			u.from.unsupported("its IPs are not those of %s, which are used", first.from.at)
		}
	}
	machines, _ := a.machines()
	machines = append(machines, imp.Nodes...)
	out.Lengths = first.lengths(machines)
	sameLinks := a.setInterfaces(out.Keys)
	if device := out.Keys.Get("interface").Value(); device == first.members[0].device && device != "" && first.within(machines) {
		// Nodes whose files are not at hand may have another name for it.
		out.Keys.Set("interface", nil)
		out.Comment = "It goes on the interface that has an address in its subnet. keepalived.conf said: interface " + device
	}
	a.setCommands(out)
	preferred := a.preferred()
	out.Keys.Set("prefer", draft.Texts(preferred...)).Set("vrrp", a.vrrp(imp, sameLinks, preferred != nil))
}

// lengths has each prefix length that the nodes' own addresses may not share.
func (u *unit) lengths(machines []netip.Addr) map[netip.Addr]int {
	lengths := map[netip.Addr]int{}
	for _, f := range u.ips {
		subnet, err := f.ip.Prefix(f.bits)
		if err == nil && f.bits > 0 && !subnet.IsSingleIP() && !f.ip.IsLinkLocalUnicast() && !slices.ContainsFunc(machines, subnet.Contains) {
			lengths[f.ip] = f.bits
		}
	}
	return lengths
}

// within reports whether each IP is in the subnet of one of the machines. With no
// prefix length, that is taken to be the usual /24 or /64.
func (u *unit) within(machines []netip.Addr) bool {
	return !slices.ContainsFunc(u.ips, func(f floatingIP) bool {
		subnet, err := f.ip.Prefix(max(f.bits, min(f.ip.BitLen()-8, 64)))
		return err != nil || f.ip.IsLinkLocalUnicast() || !slices.ContainsFunc(machines, subnet.Contains)
	})
}

// setInterfaces names the interfaces, and reports whether all nodes have the same.
func (a address) setInterfaces(keys *draft.Node) (same bool) {
	first := a[0]
	for _, u := range a[1:] {
		if !slices.EqualFunc(u.ips, first.ips, func(f, g floatingIP) bool { return f.device == g.device }) ||
			!slices.Equal(u.tracked(), first.tracked()) {
			u.from.changed("its interfaces are not those of %s, so the config names and tracks none: "+
				"each node uses the one that has an address in the IP's subnet", first.from.at)
			return false
		}
	}
	each := draft.Map()
	for _, f := range first.ips {
		if f.device != "" {
			each.Set(f.ip.String(), draft.Text(f.device))
		}
	}
	if device := first.ips[0].device; device != "" && !slices.ContainsFunc(first.ips, func(f floatingIP) bool { return f.device != device }) {
		each = draft.Text(device)
	}
	keys.Set("interface", each).Set("track", draft.Texts(first.tracked()...))
	return true
}

// tracked lists the interfaces that the unit needs besides those of its IPs and adverts.
func (u *unit) tracked() []string {
	names := slices.DeleteFunc(slices.Clone(u.interfaces), func(name string) bool {
		return name == "" || u.speaker != nil && name == u.speaker.device ||
			slices.ContainsFunc(u.ips, func(f floatingIP) bool { return f.device == name })
	})
	slices.Sort(names)
	return slices.Compact(names)
}

// setCommands takes each command from the first node that has one.
func (a address) setCommands(out *draft.Address) {
	all := make([]*draft.Node, len(a))
	for i, u := range a {
		check, release := u.check()
		all[i] = draft.Map().Set("check", check)
		if release {
			all[i].Set("when_all_fail", draft.Text("release"))
		}
		setHooks(all[i], out.Name, u.hooks)
	}
	for _, key := range []string{"check", "when_all_fail", "on_master", "on_backup", "on_fault", "on_stop", "notify"} {
		i := slices.IndexFunc(all, func(keys *draft.Node) bool { return keys.Get(key) != nil })
		if i < 0 {
			continue
		}
		chosen := all[i].Get(key)
		out.Keys.Set(key, chosen)
		for j, u := range a {
			switch own := all[j].Get(key); {
			case own.Equal(chosen):
			case own == nil || key == "check" && own.Get("command").Equal(chosen.Get("command")):
				u.from.changed("all nodes get the `%s` of %s", key, a[i].from.at)
			default:
				u.from.unsupported("its `%s` differs from that of %s, which all nodes get; let the script find out where it runs", key, a[i].from.at)
			}
		}
	}
}

// preferred ranks the nodes, if conditions have given their host names.
func (a address) preferred() (names []string) {
	if slices.ContainsFunc(a, func(u *unit) bool {
		return u.speaker == nil || !u.speaker.preempt || u.node.id != draft.Name(u.node.id)
	}) {
		return nil
	}
	ranked := slices.SortedStableFunc(slices.Values(a), func(x, y *unit) int { return y.speaker.priority - x.speaker.priority })
	for _, u := range ranked {
		if u.speaker.priority > ranked[len(a)-1].speaker.priority && !slices.Contains(names, u.node.id) {
			names = append(names, u.node.id)
		}
	}
	return names
}

// machines lists the nodes' own addresses, and tells whether the files name them all.
func (a address) machines() (ips []netip.Addr, complete bool) {
	complete = true
	var lists [][]netip.Addr
	for _, u := range a {
		in := cmp.Or(u.speaker, u.members[0])
		ips, lists = append(append(ips, in.source), in.peers...), append(lists, in.peers)
		complete = complete && len(in.peers) > 0 && in.source.IsValid()
	}
	ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return !ip.IsValid() || a[0].has(ip) })
	slices.SortFunc(ips, netip.Addr.Compare)
	// Nodes with different lists of peers name each other.
	return slices.Compact(ips), complete || len(slices.CompactFunc(lists, slices.Equal)) > 1
}

func (a address) vrrp(imp *draft.Import, sameLinks, preferred bool) *draft.Node {
	if slices.ContainsFunc(a, func(u *unit) bool { return u.speaker == nil }) {
		return nil
	}
	first, lowest := a[0].speaker, 255
	for _, u := range a {
		lowest = min(lowest, u.healthyPriority())
		if what := u.speaker.mismatch(first); what != "" {
			u.speaker.from.unsupported("its %s is not that of %s, which is used", what, first.from.at)
		}
	}
	priority := max(lowest-1, 1)
	for _, u := range a {
		u.notePriority(priority, preferred)
	}
	keys := draft.Map().Set("id", draft.Int(first.id)).Set("version", draft.Int(first.version)).Set("priority", draft.Int(priority))
	if len(first.peers) == 0 {
		keys.Set("multicast", draft.Bool(true))
	} else {
		keys.Set("peers", a.peers(imp))
	}
	if first.interval != time.Second {
		keys.Set("interval", draft.Duration(first.interval))
	}
	if first.password != "" {
		keys.Set("password", draft.Text(first.password))
	}
	if !slices.ContainsFunc(a, func(u *unit) bool { return u.speaker.preempt }) {
		keys.Set("preempt", draft.Bool(false))
	}
	if first.plainChecksum {
		keys.Set("checksum", draft.Text("rfc9568"))
	}
	if sameLinks && first.device != "" && first.device != a[0].ips[0].device {
		keys.Set("interface", draft.Text(first.device))
	}
	var excluded []netip.Addr
	for _, f := range a[0].ips {
		if !slices.ContainsFunc(first.ips, func(own floatingIP) bool { return own.ip == f.ip && !own.excluded }) {
			excluded = append(excluded, f.ip)
		}
	}
	return keys.Set("exclude", draft.Strings(excluded)).From(first.from.at).
		Comment("To run beside keepalived, with a priority just below its nodes'.\nAnyone on the link can forge VRRP: remove this once the last keepalived is gone.")
}

func (u *unit) notePriority(priority int, preferred bool) {
	for _, s := range u.speaker.wire {
		if s.keyword() != "priority" {
			continue
		}
		note := fmt.Sprintf("the cluster's priority is %d, below every keepalived that is well", priority)
		if u.speaker.preempt && !preferred {
			note += "; among drover's nodes the address returns to none in particular, unless you list host names under `prefer`"
		}
		s.changed("%s", note)
	}
}

// mismatch names a setting in which the routers of one instance must agree, and do not.
func (in *instance) mismatch(other *instance) string {
	switch {
	case in.id != other.id:
		return "virtual_router_id"
	case in.version != other.version:
		return "version"
	case in.password != other.password:
		return "password"
	case in.version == 2 && in.interval != other.interval:
		return "advert_int"
	case (len(in.peers) == 0) != (len(other.peers) == 0):
		return "choice of unicast or multicast"
	}
	return ""
}

func (a address) peers(imp *draft.Import) *draft.Node {
	peers, complete := a.machines()
	if !complete && len(imp.Nodes) == 0 {
		a[0].speaker.from.toDo("it may not name the machine that it is from; see that `peers` lists all, or give them with --nodes")
		return draft.Strings(peers).Comment("TODO: list every machine, also the one that " + escape.Quote(a[0].name()) + " came from.")
	}
	// Nodes given by their addresses on another network are no peers.
	if slices.ContainsFunc(imp.Nodes, func(ip netip.Addr) bool { return slices.Contains(peers, ip) }) || !complete {
		peers = append(peers, imp.Nodes...)
		slices.SortFunc(peers, netip.Addr.Compare)
	}
	return draft.Strings(slices.Compact(peers))
}
