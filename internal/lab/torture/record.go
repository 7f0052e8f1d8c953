package torture

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A flow is one thing that the clients keep doing.
type flow int

const (
	connections      flow = iota // through a balancer to a backend outside the cluster
	connections6                 // the same over IPv6
	outerConnections             // the same on the network where the nodes do not talk
	queries                      // to DNS
	requests                     // through a balancer to a service's replicas
	writes                       // to the store
	flows
)

func (f flow) String() string {
	return [...]string{"connections", "IPv6 connections", "outer connections", "queries", "requests", "writes"}[f]
}

// Outages holds, for each flow, a time without any answer.
type Outages [flows]time.Duration

// bounds gives outages for what needs only an address, for what needs a replica
// too, and for the store.
func bounds(address, replica, store time.Duration) Outages {
	return Outages{connections: address, connections6: address, outerConnections: address, queries: address, requests: replica, writes: store}
}

// ErrOutage is a flow that went unanswered for longer than its fault allows.
var ErrOutage = errors.New("an outage is too long")

func (o Outages) within(bounds Outages, slack float64) (err error) {
	for f := range flows {
		if bound := time.Duration(float64(bounds[f]) * slack); o[f] > bound {
			err = errors.Join(err, fmt.Errorf("%w: %v got no answer for %v, and the bound is %v", ErrOutage, f, o[f].Round(time.Millisecond), bound))
		}
	}
	return err
}

// Outcome is what one fault did.
type Outcome struct {
	Fault    string
	Failed   bool
	Outages  Outages
	Moves    int           // of the address that moved most
	Recovery time.Duration // from the healing until every invariant held
}

func (o Outcome) String() string {
	var outages []string
	for f := range flows {
		outages = append(outages, fmt.Sprint(f, " ", o.Outages[f].Round(time.Millisecond)))
	}
	return fmt.Sprintf("recovery took %v; moves: %d; longest outages: %s", o.Recovery.Round(time.Millisecond), o.Moves, strings.Join(outages, ", "))
}

// Record is the faults that clusters were dealt.
type Record []Outcome

// Print writes a table with the worst that each kind of fault did.
func (r Record) Print(out io.Writer) error {
	counts, worst := map[string]int{}, map[string]Outcome{}
	failed := 0
	for _, o := range r {
		if o.Failed {
			failed++
		}
		w := worst[o.Fault]
		for f := range flows {
			w.Outages[f] = max(w.Outages[f], o.Outages[f])
		}
		w.Recovery, w.Moves = max(w.Recovery, o.Recovery), max(w.Moves, o.Moves)
		counts[o.Fault], worst[o.Fault] = counts[o.Fault]+1, w
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(w, "\n%d faults passed, and %d failed. The worst of each kind, in seconds:\nfault\ttimes", len(r)-failed, failed)
	for f := range flows {
		_, _ = fmt.Fprint(w, "\t", f)
	}
	_, _ = fmt.Fprintln(w, "\trecovery\tmoves")
	for _, name := range slices.Sorted(maps.Keys(worst)) {
		_, _ = fmt.Fprint(w, name, "\t", counts[name])
		for _, outage := range worst[name].Outages {
			_, _ = fmt.Fprintf(w, "\t%.2f", outage.Seconds())
		}
		_, _ = fmt.Fprintf(w, "\t%.1f\t%d\n", worst[name].Recovery.Seconds(), worst[name].Moves)
	}
	return w.Flush()
}
