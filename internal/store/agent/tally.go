package agent

import (
	"fmt"
	"slices"

	"drover/internal/notice"
	"drover/internal/store/voters"
	"drover/internal/store/wire"
)

// Discount returns a report in which the nodes with these IDs are not up. The
// keeper knows of a death seconds before the store does. Whether there is a
// quorum stays the store's word, since it may outlive its keepers.
func Discount(r wire.Report, down []string) wire.Report {
	r.Voters = slices.Clone(r.Voters)
	for i, v := range r.Voters {
		r.Voters[i].Up = v.Up && !slices.Contains(down, v.ID)
	}
	if r.Store.Quorum {
		others := slices.DeleteFunc(slices.Clone(r.Warnings), func(w notice.Warning) bool { return w.Code == notice.StoreVoterDown })
		r.Warnings = append(tally(&r), others...)
	}
	return r
}

// tally says in the report of a store with a quorum how many failures it
// survives, and returns the warning if a voter is missing.
func tally(r *wire.Report) notice.Warnings {
	all, names := len(r.Voters), missing(r.Voters)
	up := all - len(names)
	r.Store.Survives, r.Store.Summary = max(0, up-voters.Majority(all)), summary(all, up)
	if len(names) == 0 {
		return nil
	}
	return notice.Warnings{notice.StoreVoterDown.Warn("the store has %s%s", r.Store.Summary, listed("; missing: ", names))}
}

func missing(all []wire.Voter) (names []string) {
	for _, v := range all {
		if !v.Up {
			names = append(names, v.Name)
		}
	}
	return names
}

func summary(all, up int) string {
	votes := fmt.Sprintf("%d of %d voters up", up, all)
	if all == 1 && up == 1 {
		votes = "1 voter"
	}
	switch spare := up - voters.Majority(all); {
	case spare < 0:
		return votes + ", so its quorum is in doubt"
	case spare == 0:
		return votes + ", and survives no failure of a voter"
	case spare == 1:
		return votes + ", and survives 1 failure"
	default:
		return fmt.Sprintf("%s, and survives %d failures", votes, spare)
	}
}
