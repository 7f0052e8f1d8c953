package scheduler

import (
	"fmt"
	"slices"
	"strings"

	"drover/internal/config"
	"drover/internal/placement"
)

// A service that follows another never runs a newer program than that one does. So an
// upgrade reaches it after the other, and a downgrade before. While a service waits for
// its turn, it stays in its last good version.

// Number is what a program says of its version: major, minor and patch.
type Number [3]int

func (n Number) String() string { return fmt.Sprintf("%d.%d.%d", n[0], n[1], n[2]) }

// Before reports whether n is the older.
func (n Number) Before(other Number) bool { return slices.Compare(n[:], other[:]) < 0 }

// Skips reports whether a minor version lies between the two.
func (n Number) Skips(other Number) bool {
	return n[0] != other[0] || n[1] > other[1]+1 || other[1] > n[1]+1
}

// Numbered is the Number of a version's config.Workload.Versioned on one node.
type Numbered struct {
	Service string `json:"service"`
	Version string `json:"version"`
	Number  Number `json:"number"`
}

// numbers returns the oldest and the newest that the nodes have found for a version.
func (r *round) numbers(service, version string) (oldest, newest Number, known bool) {
	for _, m := range r.Members {
		for _, n := range r.Reports[m.ID].Numbers {
			if n.Service != service || n.Version != version {
				continue
			}
			if !known || n.Number.Before(oldest) {
				oldest = n.Number
			}
			if !known || newest.Before(n.Number) {
				newest = n.Number
			}
			known = true
		}
	}
	return oldest, newest, known
}

// A leftover is a version that a service no longer wants, but runs or could fall back on.
type leftover struct {
	version string
	down    string // the node of its copy, if that is down
}

// leftovers counts a copy on a node that is down, which may return with it. Those come last.
func (r *round) leftovers(s config.Service) []leftover {
	var up, down []leftover
	for _, a := range r.next.Assignments {
		switch {
		case a.Service != s.Name || a.Version == s.Version:
		case !r.down[a.ID]:
			up = append(up, leftover{version: a.Version})
		case a.Phase != placement.Stopping && r.member(a.ID).ID != "":
			down = append(down, leftover{a.Version, a.Name})
		}
	}
	if good := r.good[s.Name].Version; good != "" && good != s.Version {
		up = append(up, leftover{version: good})
	}
	return append(up, down...)
}

// outruns finds a leftover of leader that the follower's wanted program would be newer
// than. Where a number is unknown, the change counts as an upgrade.
func (r *round) outruns(follower, leader config.Service) (leftover, bool) {
	_, wanted, known := r.numbers(follower.Name, follower.Version)
	for _, old := range r.leftovers(leader) {
		if oldest, _, told := r.numbers(leader.Name, old.version); !known || !told || oldest.Before(wanted) {
			return old, true
		}
	}
	return leftover{}, false
}

// undercuts finds a leftover of follower that the leader's wanted program would be older than.
func (r *round) undercuts(leader, follower config.Service) (leftover, bool) {
	wanted, _, known := r.numbers(leader.Name, leader.Version)
	if _, waits := r.outruns(follower, leader); waits || !known { // the two never wait for each other
		return leftover{}, false
	}
	for _, old := range r.leftovers(follower) {
		if _, newest, told := r.numbers(follower.Name, old.version); told && wanted.Before(newest) {
			return old, true
		}
	}
	return leftover{}, false
}

// turn says what a service's new version waits for, or is "".
func (r *round) turn(s config.Service) string {
	if s.Versioned == "" || len(r.leftovers(s)) == 0 {
		return ""
	}
	for _, other := range r.Services {
		var (
			old   leftover
			waits bool
		)
		if slices.Contains(s.Follows, other.Name) {
			old, waits = r.outruns(s, other)
		} else if slices.Contains(other.Follows, s.Name) {
			old, waits = r.undercuts(s, other)
		}
		switch {
		case waits && old.down != "":
			return fmt.Sprintf("its new version waits for that of %s on %s, which is down; start that node, or `drover forget` it", other.Name, old.down)
		case waits:
			return "its new version waits for that of " + other.Name
		}
	}
	return ""
}

// sayOrder ends a plan's sentence about a service whose program changes together with those that it follows.
func sayOrder(s config.Service, before, after map[string]config.Service) string {
	moves := func(name string) bool { return before[name].Versioned != after[name].Versioned }
	leaders := slices.DeleteFunc(slices.Clone(s.Follows), func(name string) bool { return !moves(name) })
	if !moves(s.Name) || len(leaders) == 0 {
		return ""
	}
	return "; an upgrade reaches it after " + strings.Join(leaders, ", ") + ", and a downgrade before"
}
