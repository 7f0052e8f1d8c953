package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
)

const (
	// listenFor is how long a node looks for others before it founds a store, or
	// starts one whose folder was last used at another address.
	listenFor = 2 * time.Second
	// crashLimit crashes in a row mean that the data is damaged.
	crashLimit = 2
	// retryDamaged is how long damaged data rests before it is tried again.
	retryDamaged = 30 * time.Second
	// unlistedFor covers a new leader that has not yet applied its log.
	unlistedFor = 1500 * time.Millisecond
)

// fatal is a failure after which etcd may have left files locked, so that only
// a new process can try again.
type fatal struct{ error }

// instanceKeeper is the memory of the loop that keeps this node in its instance.
type instanceKeeper struct {
	*Agent
	suspect  member.Instance // its data has crashed the process
	copied   bool            // this folder is a copy of a live node's
	unlisted time.Time       // since when the leader has not listed the instance

	heirSince time.Time // of a dispute
	unsettled error     // why the last settlement failed
	restUntil time.Time // after that failure
}

func (a *Agent) keepInstance(ctx context.Context) (err error) {
	k := instanceKeeper{Agent: a}
	if a.inputs.Load().Crashes >= crashLimit {
		k.suspect = a.state.Load().Instance
	}
	a.changed.until(ctx, time.Second, func() bool {
		a.own.Lock()
		defer a.own.Unlock()
		failure := k.step(ctx)
		if errors.As(failure, new(fatal)) {
			err = failure
			return true
		}
		a.setFault(notice.StoreUnable, failure)
		return false
	})
	return err
}

// step returns why this node cannot run etcd, if it cannot.
func (k *instanceKeeper) step(ctx context.Context) error {
	if err := k.state.Load().unreadable; errors.Is(err, disk.ErrNewer) {
		return err
	}
	if err := k.refuseCopy(); err != nil {
		return err
	}
	if err := k.chooseCluster(ctx); err != nil {
		return err
	}
	s, v := *k.state.Load(), k.view()
	leader := v.leader
	if s.Cluster.Blank() {
		return nil
	}
	if k.removed(s, v) {
		k.event(notice.StoreLeft, k.inputs.Load().Self.Name, "this node is no longer a member of the store; its data is kept in %s", filepath.Join(k.dir, keptFolder))
		fresh := k.freshState(s.Cluster)
		fresh.Left = true
		return k.switchTo(fresh, keptRemoved)
	}
	if etcd := k.etcd.Load(); etcd != nil && !etcd.Stopped() {
		if err := k.relay.Serve(ctx, instancesOf(etcd.Entries(), v.entries)); err != nil {
			return err
		}
		return k.settleDispute(ctx, v)
	}
	k.stopEtcd()
	if err := roomOnDisk(k.dir); err != nil {
		return err
	}
	if err := k.damage(s); err != nil && !v.quorumWithout(s.Instance) {
		return err
	} else if err != nil {
		k.event(notice.StoreRepair, k.inputs.Load().Self.Name, "%v; taking a new copy from %s", err, leader.Name)
		return k.switchTo(k.freshState(s.Cluster), "damaged")
	}
	return k.start(ctx, s, leader)
}

// refuseCopy keeps a copied folder's etcd from running. Of two machines with one
// ID, the original is the one at the address that the folder remembers.
func (k *instanceKeeper) refuseCopy() error {
	inputs, s := k.inputs.Load(), *k.state.Load()
	moved := s.Addr.IsValid() && inputs.Self.Addr.IsValid() && s.Addr != inputs.Self.Addr
	if k.copied = k.copied || (moved && inputs.Disputed); k.copied {
		k.stopEtcd()
		return fmt.Errorf("its data folder is a copy of that of the node at %s; stop drover, move the folder aside and start it again", s.Addr)
	}
	if moved && time.Since(k.began) > time.Minute {
		s.Addr = inputs.Self.Addr
		_ = k.save(s) // tried again at every step
	}
	return nil
}

// chooseCluster founds a cluster, joins one, or moves on to its next generation.
func (k *instanceKeeper) chooseCluster(ctx context.Context) error {
	inputs, s := k.inputs.Load(), *k.state.Load()
	own := k.profile()
	var others []founding.Node
	for _, node := range inputs.Nodes {
		if profile, answers := k.peers.profile(node.ID); answers {
			others = append(others, profile.founder())
		} else if node.Up && node.ID != own.ID {
			others = append(others, founding.Node{ID: node.ID, Name: node.Name, Silent: true})
		}
	}
	next := founding.Decide(own.founder(), others, founding.Rule(inputs.Founders), random())
	k.waiting.set(next.Reason)
	switch {
	case s.unreadable != nil && (next.Cluster.Blank() || next.Found):
		return s.unreadable
	case next.Found && time.Since(k.began) < listenFor:
		return nil
	case next.Cluster.Blank() && next.Standing != s.Standing:
		s.Standing = next.Standing
		return k.save(s)
	case next.Cluster.Blank() || (next.Cluster == s.Cluster && s.Instance != ""):
		return nil
	}
	// The last writes may be in the log alone, where nothing would find them.
	if s.Started && k.etcd.Load() == nil && k.canStart(s) {
		if err := k.start(ctx, s, nil); err != nil {
			return err
		}
	}
	fresh := k.freshState(next.Cluster)
	fresh.Founder = next.Found
	if err := k.moveOn(ctx, fresh); err != nil {
		if !next.Found {
			// Without a disk, the node can still follow the cluster.
			k.state.Store(&state{Node: s.Node, Standing: fresh.Standing})
		}
		return err
	}
	switch {
	case next.Found:
		k.event(notice.StoreFounded, "", "founded the store %s: every founder was blank and promised it", next.Cluster.ID)
	case !s.Cluster.Blank() && s.Cluster != next.Cluster:
		k.event(notice.StoreSuperseded, "", "the store goes on as generation %d; this node stopped generation %d and keeps its data in %s",
			next.Cluster.Generation, s.Cluster.Generation, filepath.Join(k.dir, keptFolder))
	}
	return nil
}

// removed reports whether the leader has struck this node's instance off its list.
// Its data must have been compared first, and stays while it is in dispute.
func (k *instanceKeeper) removed(s state, v view) bool {
	leader, etcd, own := v.leader, k.etcd.Load(), v.own.history()
	listed := func(e member.Entry) bool { return e.Instance == s.Instance && (s.Founder || e.ID == s.Member) }
	if leader == nil || leader.Term < s.Term || !s.Started || slices.ContainsFunc(leader.Entries, listed) ||
		own.Conflicts(leader.history()) || (!own.Known() && k.canStart(s)) {
		k.unlisted = time.Time{}
		return false
	}
	if k.unlisted.IsZero() {
		k.unlisted = time.Now()
	}
	return (etcd != nil && etcd.Stopped()) || time.Since(k.unlisted) > unlistedFor
}

func (k *instanceKeeper) canStart(s state) bool {
	return k.damage(s) == nil && roomOnDisk(k.dir) == nil
}

func (k *instanceKeeper) damage(s state) error {
	switch {
	case !s.Started:
	case !member.HasData(k.dataDir(s.Instance)):
		return fmt.Errorf("etcd's log is missing from %s", k.dataDir(s.Instance))
	case k.suspect == s.Instance && time.Since(k.began) < retryDamaged:
		return fmt.Errorf("etcd's data is damaged (%s)", k.inputs.Load().LastCrash)
	}
	return nil
}

// start starts etcd if this node has data, is the founder, or has been invited.
func (k *instanceKeeper) start(ctx context.Context, s state, leader *profile) error {
	inputs := k.inputs.Load()
	options := member.Options{
		Log: k.log, Dir: k.dataDir(s.Instance), Name: inputs.Self.Name, Instance: s.Instance,
		Quota: k.quota, Token: s.Cluster.Token, Fence: &k.fence,
	}
	if s.Addr != inputs.Self.Addr && time.Since(k.began) < listenFor {
		return nil
	}
	if !s.Started && !s.Founder {
		if leader == nil {
			return nil
		}
		i := slices.IndexFunc(leader.Entries, func(e member.Entry) bool { return e.Instance == s.Instance })
		if i < 0 {
			return nil
		} else if leader.Entries[i].Name != "" { // the folder has been rolled back
			return k.switchTo(k.freshState(s.Cluster), keptRemoved)
		}
		s.Member, s.Term, options.Join = leader.Entries[i].ID, leader.Term, instancesOf(leader.Entries)
	}
	if err := k.enterRunFolder(); err != nil {
		return err
	}
	if err := k.relay.Serve(ctx, instancesOf(k.view().entries)); err != nil {
		return err
	}
	if !s.Started {
		if err := os.RemoveAll(options.Dir); err != nil { // of a start that never spoke to a peer
			return err
		}
		// An empty history agrees with any other, so raft need not wait for a comparison.
		k.progress.set(ofInstance[progress]{s.Instance, progress{History: lineage.Empty(s.Cluster.Token)}})
	}
	k.started.set(time.Now())
	etcd, err := member.Start(options, func() error {
		if s.Started {
			return nil
		}
		s.Started = true
		return k.save(s)
	})
	switch {
	case err != nil && len(options.Join) > 0 && !member.HasData(options.Dir):
		k.log.Debug("cannot join the store yet", "error", err) // the list changed, or the leader did
		return nil
	case err != nil:
		return fatal{err}
	}
	k.etcd.Store(etcd)
	k.track(etcd, s.Cluster.Token)
	go func() {
		for !etcd.Stopped() && ctx.Err() == nil {
			etcd.Changed(ctx)
			k.changed.notify()
		}
	}()
	k.changed.notify()
	return nil
}

func (a *Agent) stopEtcd() {
	if etcd := a.etcd.Load(); etcd != nil {
		etcd.Stop()
		a.etcd.Store(nil)
		a.changed.notify()
	}
}

func instancesOf(lists ...[]member.Entry) (instances []member.Instance) {
	for _, entry := range slices.Concat(lists...) {
		instances = append(instances, entry.Instance)
	}
	return instances
}
