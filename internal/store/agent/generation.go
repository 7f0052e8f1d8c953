package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
)

const (
	// revisionBump lifts etcd's revision above any that the lost data may have
	// reached, so that revisions, and fencing numbers made of them, only rise.
	revisionBump = 1_000_000_000
	// closeWithin bounds the wait for the other members to hold their writes, and
	// closeFor how long they do so for a node that hangs.
	closeWithin, closeFor = 3 * time.Second, 10 * time.Minute
	// retrySettling is the rest after a failed settlement, in which another member may try.
	retrySettling = 30 * time.Second
)

// closeGeneration has every member stop confirming writes, so that a snapshot
// taken after it misses none. They go on after reopen, or if this node dies.
func (a *Agent) closeGeneration(ctx context.Context) (reopen func()) {
	a.closing.set(ofInstance[time.Time]{a.state.Load().Instance, time.Now().Add(closeFor)})
	a.changed.notify()
	a.changed.within(ctx, closeWithin, func() bool { return a.view().held() })
	return func() {
		a.closing.set(ofInstance[time.Time]{})
		a.changed.notify()
	}
}

// held reports whether no member that answers confirms writes.
func (v view) held() bool {
	return !slices.ContainsFunc(v.profiles, func(c profile) bool { return c.history().Known() && c.Entries != nil && !c.Held })
}

// nextCluster returns a generation above all that this node's store has, as far
// as it can see, and above those of the stores that it absorbs.
func (a *Agent) nextCluster(absorbed []string) founding.Cluster {
	next := a.state.Load().Cluster
	for _, peer := range a.peers.answering() {
		theirs := peer.profile.Cluster
		if next.Blank() {
			next.ID = theirs.ID
		}
		if theirs.ID == next.ID || slices.Contains(absorbed, theirs.ID) || peer.profile.founder().Supersedes(next) {
			next.Generation = max(next.Generation, theirs.Generation)
		}
	}
	if next.Blank() {
		next.ID = random()
	}
	next.Generation, next.Token = next.Generation+1, random()
	return next
}

// beginGeneration makes a staged snapshot a new generation, with this node its only voter.
func (a *Agent) beginGeneration(ctx context.Context, cluster founding.Cluster, origin lineage.Origin, data staged) error {
	highest := max(data.Revision, a.inputs.Load().Running.Index, a.usage.get().Revision)
	for _, peer := range a.peers.answering() {
		highest = max(highest, peer.profile.Passing.Usage.Revision, peer.profile.Running.Index)
	}
	fresh := a.freshState(cluster)
	fresh.Founder, fresh.Started, fresh.Origin = true, true, origin
	unfinished := a.stagingPath() // so that a crash leaves nothing
	err := member.Restore(a.log, data.path, unfinished, fresh.Instance, cluster.Token, highest-data.Revision+revisionBump)
	if err == nil {
		err = os.Rename(unfinished, a.dataDir(fresh.Instance))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("nothing was changed: %w", err), os.RemoveAll(unfinished))
	}
	return a.moveOn(ctx, fresh)
}

// settleDispute starts the next generation if this node has been the heir of a
// dispute for long enough. It returns why that has failed, for a while.
func (k *instanceKeeper) settleDispute(ctx context.Context, v view) error {
	if time.Now().Before(k.restUntil) {
		return k.unsettled
	}
	d := v.dispute(len(k.inputs.Load().Nodes))
	if d.heir == "" || d.heir != v.own.Instance {
		k.heirSince = time.Time{}
		return nil
	}
	if k.heirSince.IsZero() {
		k.heirSince = time.Now()
		time.AfterFunc(d.patience, k.changed.notify)
	}
	if time.Since(k.heirSince) < d.patience {
		return nil
	}
	k.heirSince = time.Time{}
	if err := k.settle(ctx, d); err != nil {
		k.unsettled, k.restUntil = fmt.Errorf("%s, and this node cannot start the next generation: %w", d.reason, err), time.Now().Add(retrySettling)
		return k.unsettled
	}
	return nil
}

func (a *Agent) settle(ctx context.Context, d dispute) error {
	need := 2*a.usage.get().Size + minRoom
	if err := needRoom(a.dir, need, fmt.Errorf("that takes %d MiB of free space under %s", need>>20, a.dir)); err != nil {
		return err
	}
	reopen := a.closeGeneration(ctx)
	defer reopen()
	s := a.state.Load()
	data, err := a.stage(func(w io.Writer) error { return a.snapshotOwn(ctx, s, w) })
	if err != nil {
		return err
	}
	defer os.Remove(data.path)
	if len(a.view().successors) > 0 {
		return nil // another node was first
	}
	origin := s.Origin.Settle(copyOf(s.Cluster.Token, data.Contents), d.outvoted, d.absorbed)
	cluster := a.nextCluster(d.absorbed)
	if err := a.beginGeneration(ctx, cluster, origin, data); err != nil {
		return err
	}
	a.event(notice.StoreSettled, a.inputs.Load().Self.Name, "the store goes on from this node's copy as generation %d, because %s", cluster.Generation, d.reason)
	return nil
}
