package revisions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/notice"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

const (
	tick = time.Second
	// What has failed is tried again ever more slowly.
	fastestRetry = time.Second
	slowestRetry = 30 * time.Second
	// Without a quorum, a node asks the others for a newer revision at this pace.
	askPerNode     = 500 * time.Millisecond
	askAfterChange = 200 * time.Millisecond
	// leaderFirst is the leader's head start in making the first revision. It may lack the files.
	leaderFirst = 5 * time.Second
	// aloneFor is how long a node that lacks files waits to meet another.
	aloneFor = 10 * time.Second
)

// Run keeps the node on the current revision until ctx ends.
func (r *Revisions) Run(ctx context.Context) error {
	for began := r.opts.Now(); ; {
		r.Step(ctx)
		if o := r.Origin(); o.lacks != nil && r.opts.Now().Sub(began) > aloneFor && r.liveNodes() < 2 {
			return o.errAlone()
		}
		if !wakeup.Wait(ctx, r.wake, tick) {
			r.save()
			return nil
		}
	}
}

func (r *Revisions) liveNodes() int {
	return len(slices.DeleteFunc(r.opts.Peers.Members(), func(m mesh.Member) bool { return !m.Alive }))
}

// Step does whatever is due.
func (r *Revisions) Step(ctx context.Context) {
	report := r.opts.Store.Report()
	var newer Head
	found := false
	if now := r.opts.Now(); !report.Store.Quorum && !now.Before(r.now().askAt) {
		next := now.Add(time.Duration(r.liveNodes()) * askPerNode)
		r.mu.Lock()
		r.askAt = next
		r.mu.Unlock()
		newer, found = r.opts.Peers.Newer(ctx, r.Origin().memory.Position)
	}
	r.changing.Lock()
	if found {
		r.hearPeer(ctx, newer)
	} else if report.Store.Quorum {
		r.followStore(ctx, report)
	}
	r.watchFiles(ctx)
	if broken := r.opts.Host.Broken(); broken != r.now().broken {
		r.update(func() { r.broken = broken })
	}
	r.changing.Unlock()
	r.save()
}

// Head is the last revision that the node took, for a peer that has an older one.
func (r *Revisions) Head() Head {
	head, known := r.Origin().head()
	if !known || head.Revision.Number == 0 {
		return Head{}
	}
	return head
}

// hearPeer takes a revision from another node. The caller holds changing.
func (r *Revisions) hearPeer(ctx context.Context, head Head) {
	now := r.now()
	failedBefore := head.Revision.Is(now.latest) && now.cannot != "" && r.opts.Now().Before(r.retryAt)
	if head.Position.After(now.origin.memory.Position) && !failedBefore {
		r.hear(ctx, now.origin, head)
		r.update(func() { r.unchecked = true })
	}
}

// followStore takes the store's revision, and gives it the one that it lacks.
func (r *Revisions) followStore(ctx context.Context, report wire.Report) {
	now, due := r.now(), !r.opts.Now().Before(r.retryAt)
	at := now.origin.memory.Position
	replaced := now.latest.Number > 0 && now.cannot == "" && (at.Store != report.Store.ID || at.Generation != report.Store.Generation)
	unfinished := now.cannot != "" || now.latest.Number == 0 || now.origin.state.Pending
	if !now.unchecked && !replaced && (!unfinished || !due) {
		return
	}
	head, err := r.readHead(ctx)
	switch o := r.Origin(); {
	case err != nil || o.Bundle.Bare:
	case head.Revision.Number == 0:
		r.proposeFirst(ctx, report.Leads)
	case o.state.Pending && r.now().cannot == "":
		r.publishPending(ctx)
	}
}

// readHead reads the current revision from a quorum, and follows it. Its bundle is empty
// if no secret here opens it. The caller holds changing.
func (r *Revisions) readHead(ctx context.Context) (Head, error) {
	r.mu.Lock()
	r.unchecked = false // before the read, so that no announcement is lost
	r.mu.Unlock()
	era := r.opts.Store.Report().Store
	stored, err := r.opts.Store.Revision(ctx, 0)
	if err != nil {
		r.update(func() { r.unchecked = true })
		return Head{}, err
	}
	head := Head{Revision: stored.Revision, Position: revision.Position{Store: era.ID, Generation: era.Generation, Number: stored.Number}}
	if stored.Number == 0 {
		r.update(func() { r.latest, r.cannot = stored.Revision, "" })
		return head, nil
	}
	r.emptyAt = time.Time{}
	if head.Bundle, err = unpack(stored.Content); err != nil {
		r.refuse(head.Revision, err)
	} else {
		r.hear(ctx, r.Origin(), head)
	}
	return head, nil
}

// hear runs a revision in place of an origin. The caller holds changing.
func (r *Revisions) hear(ctx context.Context, from Origin, head Head) {
	before := r.now()
	isNews := !head.Revision.Is(before.origin.state.Cluster) || before.cannot != ""
	next, err := from.hearing(head, r.opts.Now())
	if err == nil && (isNews || next.Digest != before.origin.Digest || next.state != before.origin.state || next.memory.Position != before.origin.memory.Position) {
		err = r.become(ctx, next)
	}
	if err != nil {
		r.refuse(head.Revision, err)
		return
	}
	r.update(func() { r.latest, r.cannot = head.Revision, "" })
	if !isNews {
		return
	}
	r.retries, r.retryAt = 0, time.Time{}
	r.opts.Event(notice.Revision, "", fmt.Sprintf("runs revision %d, made on %s by %s", head.Revision.Number, head.Revision.Node, head.Revision.Note))
	if conflicts := next.memory.Conflicts; len(conflicts) > len(before.origin.memory.Conflicts) {
		r.opts.Event(notice.ConfigConflict.Kind(), "", conflicts[len(conflicts)-1].describe())
	}
}

// refuse leaves the node on the config that it has.
func (r *Revisions) refuse(head api.Revision, why error) {
	if before := r.now(); !head.Is(before.latest) || before.cannot != why.Error() {
		r.retries = 0
		r.opts.Event(notice.RevisionRefused, "", fmt.Sprintf("cannot run revision %d: %v", head.Number, why))
	}
	r.update(func() { r.latest, r.cannot = head, why.Error() })
	r.retryLater()
}

func (r *Revisions) retryLater() {
	r.retryAt = r.opts.Now().Add(min(fastestRetry<<min(r.retries, 8), slowestRetry))
	r.retries++
}

// become puts an origin into effect, in all parts of the node or in none. The caller holds changing.
func (r *Revisions) become(ctx context.Context, next Origin) error {
	if next.Config != r.Origin().Config {
		if err := r.opts.Host.Configure(context.WithoutCancel(ctx), next.Config, next.Bundle); err != nil {
			return err
		}
	}
	next, broken := next.looking(), r.opts.Host.Broken()
	r.remember(func(o *Origin) { *o, r.broken, r.stuck = next, broken, "" })
	return nil
}

// proposeFirst makes a revision of what the node runs, in a store that has none.
func (r *Revisions) proposeFirst(ctx context.Context, leads bool) {
	now := r.opts.Now()
	if r.emptyAt.IsZero() {
		r.emptyAt = now
	}
	if !leads && now.Sub(r.emptyAt) < leaderFirst {
		return
	}
	o := r.Origin()
	first := draft{bundle: o.Bundle}.after(Head{}, now)
	_, _ = r.propose(ctx, Head{}, first, "start", o.along()) // another node's revision is on its way, or this is tried again
}

// publishPending makes a revision of the change that was made without a quorum.
func (r *Revisions) publishPending(ctx context.Context) {
	_, err := r.publish(ctx, intent{note: "a change without a quorum"}, func(_ Head, pending config.Bundle) (draft, error) {
		return draft{cfg: r.Origin().Config, bundle: pending, sources: pending.Ledger.Provenances()}, nil
	})
	if err != nil && !errors.Is(err, wire.ErrNoQuorum) {
		r.update(func() { r.stuck = err.Error() })
		r.retryLater()
	}
}
