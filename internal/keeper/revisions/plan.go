package revisions

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/diff"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/phrase"
)

// Plan says what Apply would do, from the current revision or, without a quorum, from
// what this node runs.
func (r *Revisions) Plan(ctx context.Context, request api.PlanRequest) (api.Plan, error) {
	head, bundle := r.planBase(ctx)
	o := r.Origin()
	d, err := r.offered(request.Bundle, request.Offer)(head, bundle)
	if err != nil {
		return api.Plan{}, err
	}
	base := head.Bundle
	base.ReadAt, base.Ledger = time.Time{}, config.Ledger{} // or every file would count as changed
	before, err := o.parse(base)
	if err != nil {
		base, before = o.Bundle, o.Config
	}
	plan := api.Plan{Base: head.Revision, Changed: !d.bundle.SameContent(base), Consequences: append([]string{}, d.notes...)}
	if !plan.Changed {
		return plan, nil
	}
	members, labels := r.opts.Peers.Members(), map[string]config.Labels{}
	for _, m := range members {
		labels[m.ID.String()] = Relabel(m, before, d.cfg)
	}
	foreseen, err := r.opts.Host.Foresee(ctx, d.cfg, labels)
	found := r.survey(ctx, d)
	plan.Diff = string(diff.Diff(fmt.Sprint("revision ", head.Revision.Number), base.Main, request.Name, d.bundle.Main))
	plan.Consequences = slices.Concat(plan.Consequences, fileChanges(base, d.bundle), consequences(before, d.cfg, members), foreseen, found.notes)
	plan.Refusals = found.reasons()
	return plan, err
}

// planBase is predecessor, with or without a quorum.
func (r *Revisions) planBase(ctx context.Context) (Head, config.Bundle) {
	if r.opts.Store.Report().Store.Quorum {
		r.changing.Lock()
		defer r.changing.Unlock()
		if head, before, err := r.predecessor(ctx); err == nil && head.Revision.Number > 0 {
			return head, before
		}
	}
	o := r.Origin()
	return Head{Revision: o.state.Cluster, Bundle: o.current()}, o.current()
}

// Relabel gives a member's labels under another config. What the present rules
// do not explain is from the node's command line.
func Relabel(m mesh.Member, present, other *config.Config) config.Labels {
	labels, ruled := other.Labels.For(m.Name, m.Addr), present.Labels.For(m.Name, m.Addr)
	for name, value := range m.Labels {
		if ruled[name] != value {
			labels[name] = value
		}
	}
	return labels
}

// fileChanges never shows content, which may be a private key.
func fileChanges(before, after config.Bundle) []string {
	said := []string{}
	for _, name := range slices.Sorted(maps.Keys(after.Files)) {
		if old, had := before.Files[name]; had && !config.IsFolder(name) && !bytes.Equal(old, after.Files[name]) {
			said = append(said, fmt.Sprintf("the file %q has new content", name))
		}
	}
	old, next := before.Unpack(), after.Unpack()
	for _, name := range old.Names(next) {
		_, had := old[name]
		_, has := next[name]
		if had && !has && next.Knows(name) {
			said = append(said, fmt.Sprintf("the file %q leaves its folder", name))
		} else if has && !had && old.Knows(name) {
			said = append(said, fmt.Sprintf("the file %q is new in its folder", name))
		}
	}
	return said
}

// consequences says in words what going from one config to another does.
func consequences(before, after *config.Config, members []mesh.Member) (said []string) {
	say := func(format string, args ...any) { said = append(said, fmt.Sprintf(format, args...)) }
	if !reflect.DeepEqual(before.Nodes, after.Nodes) {
		say("the founders change; a new machine joins when it starts, and a node leaves only by `drover forget`")
	}
	selected := func(cfg *config.Config, picks func(config.Labels) bool) string {
		var names []string
		for _, m := range members {
			if picks(Relabel(m, before, cfg)) {
				names = append(names, m.Name)
			}
		}
		if len(names) == 0 {
			return "no node"
		}
		return strings.Join(names, ", ")
	}
	if was, is := selected(before, before.Store.Admits), selected(after, after.Store.Admits); was != is {
		say("the store may run on %s instead of %s, and moves while it runs", is, was)
	}
	if was, is := selected(before, config.Labels.Witness), selected(after, config.Labels.Witness); was != is {
		say("the witness, which only votes, is %s instead of %s", is, was)
	}
	compare(before.Addresses, after.Addresses, func(a config.Address) string { return a.Name }, func(name string, was, is *config.Address) {
		switch {
		case was == nil:
			say("address %s: %s is taken by one of %s", name, phrase.Join(is.IPs, ", "), selected(after, is.Where.Matches))
		case is == nil:
			say("address %s: %s is released, and connections to it end", name, phrase.Join(was.IPs, ", "))
		case !slices.Equal(was.IPs, is.IPs):
			say("address %s: %s becomes %s, and connections to a dropped IP end", name, phrase.Join(was.IPs, ", "), phrase.Join(is.IPs, ", "))
		case is.Exclusive && !was.Exclusive:
			say("address %s: becomes exclusive; its connections end, and no node has it until the first lease, for about 3 s", name)
		case selected(before, was.Where.Matches) != selected(after, is.Where.Matches):
			say("address %s: may be held by %s, and moves if its holder is not among them", name, selected(after, is.Where.Matches))
		case !reflect.DeepEqual(was, is):
			say("address %s: %s change, which may move it", name, differing(*was, *is))
		}
	})
	compare(before.Balancers, after.Balancers, func(b config.Balancer) string { return b.Name }, func(name string, was, is *config.Balancer) {
		switch {
		case was == nil:
			say("balancer %s: starts listening on %s", name, listeners(is))
		case is == nil:
			say("balancer %s: stops listening on %s", name, listeners(was))
		case listeners(was) != listeners(is):
			say("balancer %s: listens on %s instead of %s", name, listeners(is), listeners(was))
		case !reflect.DeepEqual(was, is):
			say("balancer %s: %s change; established connections stay", name, differing(*was, *is))
		}
	})
	if web := differing(before.Web, after.Web); web != "" {
		say("%s change", web)
	}
	// The rest is named without comment, so that no section can go unmentioned.
	a, b := *before, *after
	b.Cluster, b.Ports, b.Nodes, b.Store.Where = a.Cluster, a.Ports, a.Nodes, a.Store.Where
	b.Addresses, b.Balancers, b.Services, b.Warnings = a.Addresses, a.Balancers, a.Services, a.Warnings
	b.Witness = a.Witness
	b.Web, b.Jobs, b.EnvFiles = a.Web, a.Jobs, a.EnvFiles
	if rest := differing(a, b); rest != "" {
		say("%s change", rest)
	}
	return said
}

// compare pairs the items of two lists by name; a missing one is nil.
func compare[T any](before, after []T, nameOf func(T) string, visit func(name string, was, is *T)) {
	find := func(items []T, name string) *T {
		if i := slices.IndexFunc(items, func(item T) bool { return nameOf(item) == name }); i >= 0 {
			return &items[i]
		}
		return nil
	}
	for i, item := range after {
		visit(nameOf(item), find(before, nameOf(item)), &after[i])
	}
	for i, item := range before {
		if find(after, nameOf(item)) == nil {
			visit(nameOf(item), &before[i], nil)
		}
	}
}

// differing names the fields in which two structs differ.
func differing[T any](a, b T) string {
	var names []string
	for field, value := range reflect.ValueOf(a).Fields() {
		if field.IsExported() && !reflect.DeepEqual(value.Interface(), reflect.ValueOf(b).FieldByIndex(field.Index).Interface()) {
			names = append(names, strings.ToLower(field.Name))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "the settings for " + strings.Join(names, ", ")
}

func listeners(b *config.Balancer) string {
	return strings.Join(phrase.Each(b.Listen, func(l config.Listen) string { return l.Addr.String() }), ", ")
}
