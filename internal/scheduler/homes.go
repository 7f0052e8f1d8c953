package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/placement"
)

const (
	// joinWait is how long a new or restored store waits for the config's other nodes,
	// before it takes it that they have no data.
	joinWait = 30 * time.Second
	// vanishWait is how long a replica runs on an empty folder before it counts as having no data.
	vanishWait = 10 * time.Second
)

// whereabouts is what a round has found out about the replicas' data.
type whereabouts struct {
	holders map[folder][]Host
	folders map[string][]folder // those of holders, in order, by service
	// unheard are the nodes that may have data of which nobody knows yet.
	unheard []placement.Refusal
}

// findHomes makes the homes follow the folders. A home moves only if it is known
// not to have the data, and then only if exactly one node does.
func (r *round) findHomes() {
	r.forgetFolders()
	r.data = whereabouts{r.holders(r.next.Abandoned), map[string][]folder{}, r.findUnheard()}
	var claimed []Home
	for _, f := range sortedFolders(r.data.holders) {
		r.data.folders[f.service] = append(r.data.folders[f.service], f)
		holders, i := r.data.holders[f], r.home(f.service, f.index)
		if !r.services[f.service].Data || len(holders) == 0 || len(r.data.unheard) > 0 || i >= 0 && !r.vacant(r.next.Homes[i]) {
			continue
		}
		if len(holders) > 1 {
			r.release(f, "its data is on "+sayHosts(holders))
			continue
		}
		r.settle(f.on(holders[0]))
		r.events.Add(notice.DataFound, f.service, "%s has its data on %s", f.replica(), holders[0].Name)
		claimed = append(claimed, f.on(holders[0]))
	}
	for _, home := range claimed {
		r.makeRoom(home)
	}
	r.trackFilled()
}

// forgetFolders drops the records that stand for no data any more.
func (r *round) forgetFolders() {
	gone := func(h Home) bool {
		writes := func(a Assignment) bool { return a.ID == h.ID && a.folder() == h.folder() }
		return r.lacks(h.ID, h.folder()) && !slices.ContainsFunc(r.next.Assignments, writes)
	}
	r.next.Homes = slices.DeleteFunc(r.next.Homes, func(h Home) bool { return !r.services[h.Service].Data && gone(h) })
	r.next.Abandoned = slices.DeleteFunc(slices.Clone(r.next.Abandoned), func(h Home) bool {
		i := r.home(h.Service, h.Index)
		return gone(h) || r.member(h.ID).ID == "" || i >= 0 && r.next.Homes[i].ID == h.ID
	})
}

func (r *round) findUnheard() (unheard []placement.Refusal) {
	accounted := 0
	for _, m := range r.Members {
		reported := r.Reports[m.ID].Era == r.Era
		if !reported && (m.Heard || m.Alive) {
			unheard = append(unheard, placement.Refusal{Node: m.Name, Reason: "may have its data, and has not reported yet"})
		}
		if reported || m.Heard || m.Alive {
			accounted++
		}
	}
	waited := r.lasted(condition{what: "gathering in " + r.Era}, joinWait, r.Quorum)
	if missing := r.Expected - accounted; missing > 0 && !waited {
		reason := fmt.Sprintf("may have its data, and may take %s to join", joinWait)
		unheard = append(unheard, placement.Refusal{Node: phrase.Count(missing, "other node"), Reason: reason})
	}
	return unheard
}

// vacant reports whether a home is known not to have the data. One that is down
// may have written since its last report.
func (r *round) vacant(h Home) bool {
	m := r.member(h.ID)
	return m.ID == "" || m.Heard && !m.OffStore && r.lacks(h.ID, h.folder())
}

// settle gives a replica its home, and stops its copies elsewhere.
func (r *round) settle(home Home) {
	r.unhouse(home.folder(), home.ID, "its data is on "+home.Name)
	r.next.Homes = append(r.next.Homes, home)
}

// release leaves a replica with no home and no copy.
func (r *round) release(f folder, reason string) { r.unhouse(f, "", reason) }

func (r *round) unhouse(f folder, spared, reason string) {
	r.next.Homes = slices.DeleteFunc(r.next.Homes, func(h Home) bool { return h.folder() == f })
	leaves := func(a Assignment) bool { return a.folder() == f && a.ID != spared }
	r.next.Assignments = slices.DeleteFunc(r.next.Assignments, func(a Assignment) bool { return leaves(a) && a.Phase == placement.Reserved })
	for i, a := range r.next.Assignments {
		if leaves(a) && a.Runs() {
			r.next.Assignments[i].Phase, r.next.Assignments[i].Serial = placement.Stopping, unnumbered
			r.events.Add(notice.ReplicaStop, a.Service, "%s stops on %s: %s", a.replica(), a.Name, reason)
		}
	}
}

// makeRoom gives the place of a replica that has written nothing to one whose data has turned up.
func (r *round) makeRoom(found Home) {
	s, placed := r.services[found.Service], map[int]bool{}
	var empty []folder
	for _, a := range r.next.Assignments {
		if a.Service != s.Name || a.Phase == placement.Stopping {
			continue
		}
		placed[a.Index] = true
		if len(r.data.holders[a.folder()]) == 0 && r.vacant(a.folder().on(a.Host)) && (!s.Everywhere || a.ID == found.ID) {
			empty = append(empty, a.folder())
		}
	}
	if placed[found.Index] || len(empty) == 0 {
		return
	}
	for _, home := range r.next.Homes {
		if home.Service == s.Name && len(r.data.holders[home.folder()]) > 0 {
			placed[home.Index] = true
		}
	}
	if s.Everywhere || len(placed) > s.Replicas {
		r.release(empty[len(empty)-1], fmt.Sprintf("it has no data, and %s has", found.folder().replica()))
	}
}

// trackFilled notes which homes have data, so that their nodes can tell a folder
// that has vanished from one that was never written. A removed service's may be deleted.
func (r *round) trackFilled() {
	for i, home := range r.next.Homes {
		f := home.folder()
		missed := home.Filled && r.member(home.ID).ID != "" && r.vacant(home) && len(r.data.unheard) == 0
		switch {
		case !r.services[home.Service].Data:
			r.next.Homes[i].Filled = false
		case r.has(home.ID, f):
			r.next.Homes[i].Filled = true
		case r.lasted(condition{what: "vanished", node: home.ID, key: f.key()}, vanishWait, missed && r.runsAtHome(home)):
			r.next.Homes[i].Filled = false
			r.events.Add(notice.DataVanished, home.Service, "the folder of %s on %s is empty now, and no other node has its data", f.replica(), home.Name)
		}
	}
}

// runsAtHome reports whether a replica runs on its folder, and so may have emptied it itself.
// Otherwise the data may be on a disk that is not mounted, and no sibling need have a copy.
func (r *round) runsAtHome(home Home) bool {
	return slices.ContainsFunc(r.next.Assignments, func(a Assignment) bool {
		if a.folder() != home.folder() || a.ID != home.ID || r.down[a.ID] {
			return false
		}
		c, _ := r.copyOf(a)
		return c.PID != 0 || c.State == stateReady
	})
}

// missesData reports whether a copy's data has gone from its node.
func (r *round) missesData(a Assignment) bool {
	return r.keepsData(a) && r.next.Homes[r.home(a.Service, a.Index)].Filled && r.lacks(a.ID, a.folder())
}

// holdBack keeps a service's replicas from starting while it is unclear where their data is.
func (r *round) holdBack(rules *placement.Service) {
	if !rules.Data {
		return
	}
	rules.Held, rules.Unheard = map[int][]placement.Refusal{}, r.data.unheard
	for _, f := range r.data.folders[rules.Name] {
		holders := r.data.holders[f]
		if _, housed := rules.Homes[f.index]; housed || len(holders) < 2 {
			continue
		}
		rules.Homes[f.index] = ""
		for _, h := range holders {
			reason := fmt.Sprintf("each has data for it; choose with `drover data use %s NODE`", f.replica())
			rules.Held[f.index] = append(rules.Held[f.index], placement.Refusal{Node: h.Name, Reason: reason})
		}
	}
	for _, home := range r.next.Homes {
		if home.Service == rules.Name && len(r.data.unheard) > 0 && r.vacant(home) {
			rules.Held[home.Index] = r.data.unheard
		}
	}
}

// disputes warns of the replicas whose data is also on another node than their home.
func (r *round) disputes(service string) (warnings notice.Warnings) {
	if !r.services[service].Data {
		return nil
	}
	var said []string
	for _, f := range r.data.folders[service] {
		others, i := slices.Clone(r.data.holders[f]), r.home(f.service, f.index)
		if i < 0 {
			if len(others) > 1 {
				said = append(said, fmt.Sprintf("%s has data on %s, and waits", f.replica(), sayHosts(others)))
			}
			continue
		}
		home := r.next.Homes[i]
		others = slices.DeleteFunc(others, func(h Host) bool { return h.ID == home.ID })
		if len(others) > 0 {
			said = append(said, fmt.Sprintf("%s is tied to %s, and has other data on %s", f.replica(), r.nodeName(home.Host), sayHosts(others)))
		}
	}
	if len(said) > 0 {
		warnings.Add(notice.DataDisputed, "%s", strings.Join(phrase.AtMost(5, said), "; "))
	}
	return warnings
}

func sortedFolders[T any](all map[folder]T) []folder {
	return slices.SortedFunc(maps.Keys(all), func(a, b folder) int {
		return cmp.Or(strings.Compare(a.service, b.service), a.index-b.index)
	})
}

func sayHosts(hosts []Host) string {
	return strings.Join(phrase.Each(hosts, func(h Host) string { return h.Name }), " and ")
}
