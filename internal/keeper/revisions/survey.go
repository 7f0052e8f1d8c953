package revisions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/phrase"
)

// Verdict is what would come of a config on one node.
type Verdict struct {
	Node    string `json:"node"`
	Refusal string `json:"refusal,omitempty"` // why it could not run it at all
	Failure string `json:"failure,omitempty"` // what would not work
	// Unfit says why it could never hold an address, by the address's name.
	Unfit map[string]string `json:"unfit,omitempty"`
	// Releases says that the node knows Bundle.Releases, which an earlier drover would pass over.
	Releases bool `json:"releases,omitempty"`
	// Silent stands for a node that gave no answer.
	Silent bool `json:"-"`
}

// Prepare says what would come of a config on this node, and changes nothing.
func (r *Revisions) Prepare(bundle config.Bundle) Verdict {
	cfg, err := r.Origin().parse(bundle)
	if err != nil {
		return Verdict{Refusal: err.Error()}
	}
	return r.try(cfg)
}

func (r *Revisions) try(cfg *config.Config) Verdict {
	verdict := r.opts.Host.Try(cfg)
	verdict.Releases = true
	if err := r.Origin().admit(cfg); err != nil {
		verdict.Refusal = err.Error()
	}
	return verdict
}

// findings are what speaks against a config.
type findings struct {
	verdicts []Verdict // this node's first
	dark     []string  // served addresses that no node could hold, with why
	notes    []string  // the same for other addresses
	outdated []string  // the nodes that would pass over its Releases
}

// survey asks every live node about a draft.
func (r *Revisions) survey(ctx context.Context, d draft) (found findings) {
	others := make(chan []Verdict, 1)
	go func() { others <- r.opts.Peers.Prepare(ctx, d.bundle) }()
	found.verdicts = append([]Verdict{r.try(d.cfg)}, <-others...)
	for _, v := range found.verdicts {
		if len(d.bundle.Releases) > 0 && !v.Releases && !v.Silent && v.Refusal == "" {
			found.outdated = append(found.outdated, v.Node)
		}
	}
	// What an earlier release allowed, or more nodes did, may stay or shrink.
	nodes := max(d.cfg.Nodes.Count, len(found.verdicts))
	if err := d.cfg.CheckDemand(nodes); err != nil && d.cfg.Demand(nodes) > r.Origin().Config.Demand(nodes) {
		found.verdicts[0].Refusal = err.Error()
	}
	present := r.opts.Peers.Addresses(ctx)
	for _, a := range d.cfg.Addresses {
		why, holderless := whyNoHolder(a.Name, r.Origin().unchangedHolder(a, present), found.verdicts)
		said := fmt.Sprintf("no node that is up could hold the address %s (%s)", a.Name, why)
		switch {
		case !holderless:
		case isServed(a, d.cfg, present):
			found.dark = append(found.dark, said)
		default:
			found.notes = append(found.notes, said)
		}
	}
	return found
}

// unchangedHolder names the node that holds an address now, if what that takes stays the same.
func (o Origin) unchangedHolder(a config.Address, present []api.Address) string {
	isSame := func(old config.Address) bool {
		return old.Name == a.Name && slices.Equal(old.IPs, a.IPs) && old.Interface == a.Interface && reflect.DeepEqual(old.Where, a.Where)
	}
	i := slices.IndexFunc(present, func(old api.Address) bool { return old.Name == a.Name })
	if i < 0 || !slices.ContainsFunc(o.Config.Addresses, isSame) {
		return ""
	}
	return present[i].Holder
}

// whyNoHolder counts on a silent node only if that is the address's unchanged holder.
func whyNoHolder(address, holder string, verdicts []Verdict) (why string, holderless bool) {
	var reasons []api.Lag
	for _, v := range verdicts {
		reason := v.Unfit[address]
		if v.Silent && v.Node != holder {
			reason = "it does not answer, or runs an earlier drover"
		}
		if reason == "" {
			return "", false
		}
		reasons = append(reasons, api.Lag{Node: v.Node, Reason: reason})
	}
	return describeFailures(reasons), true
}

// isServed reports whether an address has a holder now or, if it is new, a listener.
func isServed(a config.Address, cfg *config.Config, present []api.Address) bool {
	isNew := true
	for _, old := range present {
		if old.Name == a.Name || slices.ContainsFunc(old.IPs, func(ip netip.Addr) bool { return slices.Contains(a.IPs, ip) }) {
			if old.Holder != "" {
				return true
			}
			isNew = false
		}
	}
	listens := slices.Concat(cfg.Listens(), cfg.Web.Listens())
	return isNew && slices.ContainsFunc(listens, func(l config.Listen) bool { return l.Floating == a.Name })
}

// here leaves out what concerns only the other nodes.
func (f findings) here() findings {
	f.verdicts, f.outdated = f.verdicts[:1], nil
	return f
}

// reasons lists why the config is refused.
func (f findings) reasons() []string {
	var failures []api.Lag
	for _, v := range f.verdicts {
		if reason := cmp.Or(v.Refusal, v.Failure); reason != "" {
			failures = append(failures, api.Lag{Node: v.Node, Reason: reason})
		}
	}
	if len(failures) == 0 {
		return f.dark
	}
	return append([]string{describeFailures(failures)}, f.dark...)
}

// refusal is nil if the config may be applied. Force overrides all but this node's own refusal.
func (f findings) refusal(force bool) error {
	reasons := f.reasons()
	switch own := f.verdicts[0].Refusal; {
	case own != "":
		return errors.New("nothing was changed: " + own)
	case !force && len(f.outdated) > 0:
		return fmt.Errorf("nothing was changed: first upgrade %s, whose drover cannot restart or roll back one service", strings.Join(f.outdated, ", "))
	case force || len(reasons) == 0:
		return nil
	}
	return fmt.Errorf("nothing was changed: %s; if that is meant, use `drover apply --force`", strings.Join(reasons, "; "))
}

// describeFailures names together the nodes that have the same reason.
func describeFailures(failures []api.Lag) string {
	var reasons []string
	for _, g := range phrase.Gather(failures, func(f api.Lag) (string, string) { return f.Node, f.Reason }) {
		slices.Sort(g.Names)
		reasons = append(reasons, fmt.Sprintf("on %s: %s", g.List(), g.Text))
	}
	return strings.Join(reasons, "; ")
}
