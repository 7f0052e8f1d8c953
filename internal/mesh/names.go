package mesh

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/notice"
	"drover/internal/phrase"
)

const (
	suffixDigits = 6
	// filteredAfter is how long gossip may lack a node whose heartbeats arrive.
	filteredAfter = 15 * time.Second
)

func suffix(id ID) string { return "-" + id.String()[:suffixDigits] }

// splitName finds the host name in the name that a node goes by.
func splitName(name string, id ID) (host string, twin bool) {
	if host, twin = strings.CutSuffix(name, suffix(id)); twin {
		return host, true
	}
	if host, twin = strings.CutSuffix(name, "-"+id.String()); twin {
		return host, true
	}
	return name, false
}

// names gives every node a name of its own. Twins get a suffix from their ID.
// Any other host name goes to the live node that has it, or else the newest, so
// that a machine that replaces another gets its name.
func (r *roster) names() map[ID]string {
	records := r.records()
	owner := map[string]ID{}
	for _, rec := range records {
		if holder, taken := owner[rec.Host]; !rec.Twin && (!taken || r.isAlive(rec.ID) || !r.isAlive(holder)) {
			owner[rec.Host] = rec.ID
		}
	}
	names, uses := map[ID]string{}, map[string]int{}
	for _, rec := range records {
		names[rec.ID] = rec.Host
		if owner[rec.Host] != rec.ID {
			names[rec.ID] += suffix(rec.ID)
		}
		uses[names[rec.ID]]++
	}
	for _, rec := range records {
		if owner[rec.Host] != rec.ID && uses[names[rec.ID]] > 1 {
			names[rec.ID] = rec.Host + "-" + rec.ID.String()
		}
	}
	return names
}

func (r *roster) warnings(gossipPort uint16, now time.Time) notice.Warnings {
	names := r.names()
	warnings := append(r.sharedNames(names), r.sharedIDs(now)...)
	for _, rec := range r.others {
		if s := r.alive[rec.ID]; s != nil && !s.gossip && s.proof.Sub(s.gossipAt) > filteredAfter {
			warnings.Add(notice.GossipFiltered,
				"%s (%s) sends heartbeats but no gossip; open TCP and UDP port %d between the nodes", names[rec.ID], rec.Addr, gossipPort)
		}
	}
	return warnings
}

func (r *roster) sharedNames(names map[ID]string) notice.Warnings {
	twins := map[string][]string{}
	for _, rec := range r.records() {
		if rec.Twin && r.isAlive(rec.ID) {
			twins[rec.Host] = append(twins[rec.Host], fmt.Sprintf("%s (%s)", names[rec.ID], rec.Addr))
		}
	}
	var warnings notice.Warnings
	for _, host := range slices.Sorted(maps.Keys(twins)) {
		if nodes := twins[host]; len(nodes) > 1 {
			slices.Sort(nodes)
			warnings.Add(notice.DuplicateName,
				"%d nodes have the host name %q and go by %s; give each a host name of its own and restart drover there",
				len(nodes), host, strings.Join(nodes, ", "))
		}
	}
	return warnings
}

func (r *roster) sharedIDs(now time.Time) notice.Warnings {
	clones := map[ID][]netip.Addr{}
	for _, s := range r.sightings {
		believed := r.alive[s.id]
		switch {
		case !s.gossip || s.addr == r.self.Addr:
		case s.id == r.self.ID && s.proved(now):
			clones[s.id] = append(clones[s.id], s.addr, r.self.Addr)
		case believed != nil && believed != s && believed.coexists(s, now):
			clones[s.id] = append(clones[s.id], s.addr, believed.addr)
		}
	}
	var warnings notice.Warnings
	for _, id := range slices.Sorted(maps.Keys(clones)) {
		warnings.Add(notice.DuplicateID,
			"the machines at %s have the same node ID %s, so they count as one: a data folder was copied; "+
				"on each copy, stop drover, move its data folder aside and start it again", phrase.Join(sortedSet(clones[id]), ", "), id)
	}
	return warnings
}
