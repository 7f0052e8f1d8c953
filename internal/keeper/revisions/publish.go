package revisions

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
)

// intent is how a change is to be made.
type intent struct {
	note  string // for the history
	base  *int64 // the revision that must be current
	force bool   // in spite of what the nodes say against it
}

// builder drafts the successor of a config, which is head's with any pending change. It
// is called again if another revision comes first. A draft without a cfg changes nothing.
type builder func(head Head, before config.Bundle) (draft, error)

// published is a revision that the store has accepted.
type published struct {
	api.Revision
	changed bool
	notes   []string
	forced  bool
	// These are what an undo goes back to.
	before Head
	seen   revision.Seen
}

// revise makes a revision, and waits for the nodes to run it.
func (r *Revisions) revise(ctx context.Context, how intent, build builder) (api.Applied, error) {
	r.changing.Lock()
	made, err := r.publish(ctx, how, build)
	r.changing.Unlock()
	if errors.Is(err, wire.ErrNoQuorum) {
		err = fmt.Errorf("%w, so nothing was changed", err)
	}
	if err != nil {
		return api.Applied{}, err
	}
	return r.confirm(ctx, made)
}

// publish makes a revision, if every live node could run it. The caller holds changing.
func (r *Revisions) publish(ctx context.Context, how intent, build builder) (published, error) {
	for {
		made, err := r.tryPublish(ctx, how, build)
		if !errors.Is(err, wire.ErrStale) || how.base != nil || ctx.Err() != nil {
			return made, err
		}
	}
}

func (r *Revisions) tryPublish(ctx context.Context, how intent, build builder) (published, error) {
	head, before, err := r.predecessor(ctx)
	if err != nil {
		return published{}, err
	}
	d, err := build(head, before)
	now := r.now()
	made := published{Revision: head.Revision, notes: d.notes, forced: how.force, before: head, seen: now.origin.memory.Seen}
	if err != nil || d.cfg == nil {
		return made, err
	}
	from := now.origin
	if now.cannot == "" || from.onTrial() { // the draft has taken the local config's place
		from = from.along()
	}
	if head.Revision.Number > 0 && d.bundle.SameContent(head.Bundle) {
		r.hear(ctx, from, head)
		return made, nil
	}
	if how.base != nil && *how.base != head.Revision.Number {
		return made, wire.ErrStale.Saying(
			"the plan is stale: it was made at revision %d, and the cluster is at %d", *how.base, head.Revision.Number)
	}
	found := r.survey(ctx, d)
	if err := found.refusal(how.force); err != nil {
		return made, err
	}
	proposed, err := r.propose(ctx, head, d.after(head, r.opts.Now()), how.note, from)
	made.Revision, made.changed, made.notes = proposed.Revision, proposed.Changed, append(made.notes, found.notes...)
	return made, err
}

// predecessor returns the current revision, and the config that the next one is made from.
func (r *Revisions) predecessor(ctx context.Context) (head Head, before config.Bundle, err error) {
	if head, err = r.readHead(ctx); err != nil {
		return head, before, err
	}
	if head.Bundle.Main != nil && head.Bundle.Ledger.Files == nil {
		if head.Bundle.Ledger, err = r.rebuildLedger(ctx, head.Revision); err != nil {
			return head, before, err
		}
	}
	if now := r.now(); head.Revision.Number == 0 || now.origin.state.Pending && now.cannot == "" {
		return head, now.origin.Bundle, nil
	}
	return head, head.Bundle, nil
}

// rebuildLedger is for a revision that was stored without a ledger. It reads the
// revisions back to the last that has one.
func (r *Revisions) rebuildLedger(ctx context.Context, head api.Revision) (ledger config.Ledger, err error) {
	list, err := r.opts.Store.Revisions(ctx)
	if err != nil {
		return ledger, err
	}
	var before config.Files
	for _, listed := range slices.DeleteFunc(list, func(listed api.Revision) bool { return listed.Number > head.Number }) {
		bundle, err := r.content(ctx, listed.Number)
		if errors.Is(err, wire.ErrNoQuorum) {
			return ledger, err
		} else if err != nil {
			continue // under a lost secret, or pruned meanwhile
		}
		files := bundle.Unpack()
		if before == nil && listed.Number > 1 {
			ledger.Horizon = listed.Time
		}
		if bundle.Ledger.Files != nil {
			ledger = bundle.Ledger
		} else {
			ledger = ledger.After(before, files, config.Moment{Revision: listed.Number, Time: listed.Time}, nil)
		}
		before = files
	}
	return ledger, nil
}

func (r *Revisions) content(ctx context.Context, number int64) (config.Bundle, error) {
	stored, err := r.opts.Store.Revision(ctx, number)
	if err != nil {
		return config.Bundle{}, err
	}
	return unpack(stored.Content)
}

// propose has the store accept a bundle as the successor of head, and runs it in place of an origin.
func (r *Revisions) propose(ctx context.Context, head Head, bundle config.Bundle, note string, from Origin) (wire.Proposed, error) {
	ctx = context.WithoutCancel(ctx) // so that the outcome is known
	era := r.opts.Store.Report().Store
	made, err := r.opts.Store.Propose(ctx, wire.Proposal{Digest: bundle.Digest(), Content: pack(bundle), Note: note, Base: &head.Revision})
	if err == nil {
		at := revision.Position{Store: era.ID, Generation: era.Generation, Number: made.Revision.Number}
		r.hear(ctx, from, Head{Revision: made.Revision, Position: at, Bundle: bundle})
	}
	return made, err
}

// confirm waits for every live node to run a revision. If it fails on one, which none
// had foreseen, the revision is undone.
func (r *Revisions) confirm(ctx context.Context, made published) (api.Applied, error) {
	ctx = context.WithoutCancel(ctx) // an operator who leaves does not stop the undo
	lagging, err := r.opts.Store.Await(ctx, wire.Goal{Revision: made.Number})
	up := r.opts.Peers.Up(ctx)
	for i, lag := range lagging {
		if !slices.Contains(up, lag.Node) {
			lagging[i] = api.Lag{Node: lag.Node, Reason: "it is down", Down: true}
		}
	}
	applied := api.Applied{Revision: made.Revision, Changed: made.changed, Lagging: append([]api.Lag{}, lagging...), Notes: made.notes}
	if err != nil { // which must not pass for a refusal
		return applied, fmt.Errorf("revision %d was made, but it is not known which nodes run it: %s", made.Number, err.Error())
	}
	if r.now().latest.Note == undoNote(made.Number) {
		return applied, fmt.Errorf("revision %d failed on a node, and was undone; `drover events` says why", made.Number)
	}
	allRunIt := !slices.ContainsFunc(lagging, func(lag api.Lag) bool { return !lag.Down })
	if allRunIt || !made.changed || made.forced || made.before.Bundle.Main == nil {
		return applied, nil
	}
	if failures := r.opts.Peers.Failures(ctx); len(failures) > 0 {
		return applied, r.undo(ctx, made, failures)
	}
	return applied, nil
}

func undoNote(number int64) string { return fmt.Sprint("undo of ", number) }

// undo returns the error for the operator.
func (r *Revisions) undo(ctx context.Context, made published, failures []api.Lag) error {
	why := describeFailures(failures)
	r.changing.Lock()
	// The earlier ledger comes back too, so that the same files may be tried again.
	undone, err := r.propose(ctx, Head{Revision: made.Revision}, made.before.Bundle, undoNote(made.Number), r.Origin())
	if err == nil {
		r.see(made.seen)
	}
	r.changing.Unlock()
	if err != nil {
		return fmt.Errorf("revision %d failed, and could not be undone (%s): %s", made.Number, err.Error(), why)
	}
	r.opts.Event(notice.RevisionUndone, "", fmt.Sprintf("undid revision %d: %s", made.Number, why))
	_, _ = r.opts.Store.Await(ctx, wire.Goal{Revision: undone.Revision.Number}) // status tells of any node that lags
	return fmt.Errorf("revision %d failed, so revision %d has put the config before it back: %s", made.Number, undone.Revision.Number, why)
}

// runAlone makes a change on this node only. If it is pending, it becomes a revision
// once there is a quorum. The caller holds changing.
func (r *Revisions) runAlone(ctx context.Context, how intent, pending bool, build builder) (applied api.Applied, err error) {
	if pending {
		if newer, found := r.opts.Peers.Newer(ctx, r.Origin().memory.Position); found {
			r.hearPeer(ctx, newer)
		}
	}
	o := r.Origin()
	before := Head{Revision: o.state.Cluster, Bundle: o.current()}
	d, err := build(before, before.Bundle)
	applied = api.Applied{Revision: o.state.Cluster, Lagging: []api.Lag{}, Notes: d.notes}
	if err != nil || d.cfg == nil {
		return applied, err
	}
	if err := r.survey(ctx, d).here().refusal(how.force); err != nil {
		return applied, err
	}
	next, bundle := o.alone(pending || o.state.Pending), d.after(before, r.opts.Now())
	if base := next.memory.Base; base != nil && bundle.SameContent(*base) {
		next, bundle = o.along(), *base
	}
	if next, err = next.running(bundle); err != nil {
		return applied, err
	}
	next.locked = false // or the change would not outlast a restart
	if err := r.become(ctx, next); err != nil {
		return applied, err
	}
	r.retries, r.retryAt = 0, r.opts.Now()
	r.save()
	applied.Changed, applied.Pending = next.Digest != o.Digest, next.state.Pending
	return applied, nil
}
