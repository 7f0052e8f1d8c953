package floating

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/keeper/workers"
)

const (
	// capturePatience lets the standbys look for the holder's NAT rule among their own, also
	// while it is being added to one node after another.
	capturePatience = 3 * time.Second
	// firewallPatience outlasts a reload, and the time in which the standbys look at their own firewalls.
	firewallPatience = 6 * time.Second
	// pathOnset covers a self-check that goes through many listeners, and linkOnset the
	// comparison of who reaches whom.
	pathOnset = time.Minute
	linkOnset = 10 * time.Second
)

// fault is one reason why this node is less than fit for an address.
type fault struct {
	kind            election.Faults
	fitness         election.Fitness
	reason          string
	patience, onset time.Duration // as in election.Local
}

// ownFault is the first of those that only this node can have, if any.
func (l *Loop) ownFault(e *entry, labels config.Labels, state address.State, path workers.Health) fault {
	f := fault{kind: election.OwnFault, fitness: election.Ineligible}
	exclusion := excluded(e.Address, labels, l.opts.NoExec)
	switch {
	case l.leaving:
		f.reason = "it is stopping"
	case exclusion != "":
		f.reason = exclusion
	case e.unleased() && l.shortfall != "":
		f.reason = l.shortfall
	case state.Problem != "" && e.view.Role == election.Holding:
		// It may be a moment's loss of the link, or one that all nodes share.
		f.fitness, f.patience, f.reason = election.Broken, l.cfg.Election.DownAfter, state.Problem
	case state.Problem != "":
		f.reason = state.Problem
	default:
		f.fitness, f.reason = election.Broken, path.Broken
	}
	return f
}

// faults lists all that this node has for an address, the gravest first.
func (l *Loop) faults(e *entry, labels config.Labels, state address.State, path workers.Health) (faults []fault) {
	if own := l.ownFault(e, labels, state, path); own.reason != "" {
		faults = append(faults, own)
	}
	if e.checkFails() {
		// A check that fails everywhere does so within one interval.
		c := e.Check
		onset := time.Duration(c.Fall)*(c.Interval+c.Timeout) + time.Second
		faults = append(faults, fault{election.CheckFault, election.CheckFailed, "its check fails: " + e.result.Reason, c.Interval * 5 / 4, onset})
	}
	// Not the later ones: they show only on a holder or beside one, so the address would come and go.
	for i := range faults {
		if e.Release {
			faults[i].fitness = election.Ineligible
		}
	}
	if h := e.view.Handicap; h.By != 0 {
		faults = append(faults, fault{election.LinkFault, h.Fitness, l.describeHandicap(h, state), 0, linkOnset})
	}
	// A standby with the rule stays fit, for the day when the holder has a fault of its own too.
	if path.Misrouted != "" && (e.view.Role.InCharge() || !path.Captured) {
		f := fault{kind: election.PathFault, fitness: election.Broken, reason: path.Misrouted, onset: pathOnset}
		if path.Captured {
			f.patience = capturePatience
		}
		faults = append(faults, f)
	}
	if l.drained {
		faults = append(faults, fault{kind: election.DrainFault, fitness: election.Drained, reason: "it is drained"})
	}
	if len(path.CutOff) > 0 {
		patience, reason := l.cutOffPatience(path.CutOff), "it reaches no backend of "+strings.Join(path.CutOff, ", ")
		faults = append(faults, fault{election.BackendsFault, election.CutOff(len(path.CutOff)), reason, patience, patience})
	}
	if len(path.Closed) > 0 {
		// Every node sees its own firewall, holder or not, so one that all share moves nothing.
		faults = append(faults, fault{election.LinkFault, election.CutOff(len(path.Closed)), path.Closed[0].String(), firewallPatience, linkOnset})
	}
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(a.fitness, b.fitness) })
	return faults
}

func (l *Loop) describeHandicap(h election.Handicap, state address.State) string {
	if h.Host.IsValid() {
		return fmt.Sprintf("%s does not answer it on %s, but answers %s", h.Host, state.Interface, l.name(h.By))
	}
	return fmt.Sprintf("its interface %s has a carrier, but does not reach the hosts that %s reaches", state.Interface, l.name(h.By))
}

// cutOffPatience outlasts the time in which nodes can disagree about backends
// that fail or recover for all of them.
func (l *Loop) cutOffPatience(balancers []string) time.Duration {
	patience := 4 * time.Second
	for _, b := range l.cfg.Balancers {
		if slices.Contains(balancers, b.Name) {
			patience = max(patience, time.Duration(b.Check.Rise+b.Check.Fall)*b.Check.Interval+b.Check.Timeout)
		}
	}
	return patience
}
