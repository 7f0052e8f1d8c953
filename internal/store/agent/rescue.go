package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/store/founding"
	"drover/internal/store/member"
	"drover/internal/store/seal"
)

// revisionBump lifts etcd's revision above any that the lost data may have
// reached, so that revisions, and fencing numbers made of them, only rise.
const revisionBump = 1_000_000_000

// found starts a store without waiting for the other founders.
func (a *Agent) found(ctx context.Context, confirmed bool) (api.Upheaval, error) {
	sleep(ctx, listenFor-time.Since(a.began))
	result := api.Upheaval{Effects: []string{
		"This node founds a new, empty store, and its config becomes revision 1.",
		"If a node that cannot be reached now has a store already, there will be two, and they never merge.",
	}}
	err := a.replace(ctx, confirmed, func(s *state) error {
		if s.unreadable != nil {
			return s.unreadable
		} else if !s.Cluster.Blank() {
			return errorf("this node belongs to the store %s already; if that has lost its quorum for good, use `drover store recover`", s.Cluster.ID)
		}
		for _, peer := range a.peers.answering() {
			if !peer.card.Cluster.Blank() {
				return errorf("%s has a store already", peer.card.Name)
			}
		}
		if !confirmed {
			return nil
		}
		fresh := a.freshState(founding.Cluster{ID: random(), Generation: 1, Token: random()})
		fresh.Founder = true
		a.event("store-founded", "", "founded the store %s on an operator's word", fresh.Cluster.ID)
		return a.switchTo(fresh, "superseded")
	})
	return result, err
}

// recoverStore starts the next generation from this node's own data.
func (a *Agent) recoverStore(ctx context.Context, confirmed bool) (result api.Upheaval, err error) {
	if a.needQuorum(ctx) == nil {
		return result, errorf("the store has a quorum and needs no recovery; `drover forget NODE` removes a dead node")
	}
	err = a.replace(ctx, confirmed, func(s *state) error {
		path, contents, err := a.stage(func(w io.Writer) error { return a.snapshotOwn(s, w) })
		if err != nil {
			return err
		}
		defer os.Remove(path)
		for _, c := range a.view().cards[1:] {
			if ahead := c.Passing.Usage.Revision - contents.Revision; ahead > 0 {
				return errorf("%s has %d more writes than this node; recover there", c.Name, ahead)
			}
		}
		result.Effects = []string{
			fmt.Sprintf("The store starts again from this node's copy: %s.", describe(contents)),
			"Writes that had not reached this node are lost.",
		}
		return a.supersede(ctx, &result, path, contents, "recovered", confirmed)
	})
	return result, err
}

// restore starts the next generation from a snapshot.
func (a *Agent) restore(ctx context.Context, snapshot io.Reader, confirmed bool) (result api.Upheaval, err error) {
	path, contents, err := a.stage(func(w io.Writer) error { return a.unseal(w, snapshot) })
	if err != nil {
		return result, err
	}
	defer os.Remove(path)
	if err := a.readable(contents); err != nil {
		return result, err
	}
	result.Effects = []string{
		fmt.Sprintf("The store is replaced by the snapshot: %s.", describe(contents)),
		fmt.Sprintf("Every write since then is lost, and all nodes run the snapshot's config instead of revision %d.", a.world.Load().Running.Revision),
	}
	err = a.replace(ctx, confirmed, func(*state) error { return a.supersede(ctx, &result, path, contents, "restored", confirmed) })
	return result, err
}

// replace runs a change of this node's store, and waits until it has a quorum.
func (a *Agent) replace(ctx context.Context, confirmed bool, change func(*state) error) error {
	a.own.Lock()
	s := a.state.Load()
	err := s.unreadable
	if !errors.Is(err, disk.ErrNewer) {
		err = change(s)
	}
	a.own.Unlock()
	if err == nil && confirmed && !a.changed.within(ctx, time.Minute, func() bool {
		v := a.view()
		return v.quorum() && a.shared.Load().cluster == v.own.Cluster
	}) {
		return errors.New("the new store has not come up; see `drover status`")
	}
	return err
}

// supersede makes a staged snapshot the next generation, with this node its only voter.
func (a *Agent) supersede(ctx context.Context, result *api.Upheaval, path string, contents member.Contents, how string, confirmed bool) error {
	v := a.view()
	cluster := founding.Cluster{ID: v.own.Cluster.ID, Generation: v.own.Cluster.Generation + 1, Token: random()}
	if cluster.Blank() {
		cluster.ID = random()
	}
	result.Effects = append(result.Effects, fmt.Sprintf(
		"This node becomes the only voter of generation %d. The others stop their store when they hear of it, keep its data, and join again.", cluster.Generation))
	if !confirmed {
		return nil
	}
	if how == "restored" && (v.quorum() || a.etcd.Load() != nil) {
		if err := a.keep("before-restore.db", func(kept string) error {
			result.Kept = kept
			return disk.Replace(kept, a.sealed(func(w io.Writer) error { return a.snapshot(ctx, w) }))
		}); err != nil {
			return fmt.Errorf("nothing was changed, because no copy of the present store could be kept: %w", err)
		}
	}
	highest := max(contents.Revision, v.own.Running.Index)
	for _, c := range v.cards {
		highest = max(highest, c.Passing.Usage.Revision, c.Running.Index)
	}
	fresh := a.freshState(cluster)
	fresh.Founder, fresh.Started = true, true
	if err := member.Restore(a.log, path, a.dataDir(fresh.Seat), fresh.Seat, cluster.Token, highest-contents.Revision+revisionBump); err != nil {
		return errors.Join(fmt.Errorf("nothing was changed: %w", err), os.RemoveAll(a.dataDir(fresh.Seat)))
	}
	if err := a.switchTo(fresh, "superseded"); err != nil {
		return err
	}
	if result.Kept == "" {
		result.Kept = filepath.Join(a.dir, keptFolder)
	}
	a.event("store-"+how, "", "%s the store as generation %d: %s", how, cluster.Generation, describe(contents))
	return nil
}

// stage writes a snapshot to a file in the store's folder, and checks it.
func (a *Agent) stage(write func(io.Writer) error) (path string, contents member.Contents, err error) {
	path = filepath.Join(a.dir, "run", "staged-"+random()+".db")
	if err := disk.Replace(path, write); err != nil {
		return "", contents, err
	}
	if contents, err = member.Inspect(path, ownPrefix); err != nil {
		os.Remove(path)
	}
	return path, contents, err
}

// readable checks that this node could run the config in a snapshot.
func (a *Agent) readable(contents member.Contents) error {
	if contents.Values[headKey] == nil {
		return errorf("it has no config revision, so it is not a snapshot of a drover cluster")
	}
	head, err := decode[api.Revision](headKey, contents.Values[headKey])
	if err != nil {
		return err
	}
	ring, ringErr := decode[seal.Ring](ringKey, contents.Values[ringKey])
	stored, storedErr := decode[storedRevision](revisionKey(head.Number), contents.Values[revisionKey(head.Number)])
	if err := errors.Join(ringErr, storedErr); err != nil {
		return err
	}
	secrets := a.world.Load().Keys
	part := func(key string) ([]byte, error) { return decode[[]byte](key, contents.Values[key]) }
	if _, err := stored.open(ring.Merge(a.keyring.absorb(nil, secrets), secrets).Keys(seal.Revisions, secrets), part); err != nil {
		return errorf("the snapshot is of another cluster, or from the time of another secret; install that secret as a second one and try again")
	}
	return nil
}

func describe(contents member.Contents) string {
	text := fmt.Sprintf("%d keys of outside clients", contents.Keys-len(contents.Values))
	if head, err := decode[api.Revision](headKey, contents.Values[headKey]); err == nil {
		text = fmt.Sprintf("config revision %d of %s, and %s", head.Number, head.Time.Format(time.RFC3339), text)
	}
	return text
}

// snapshot writes a voter's data, or without a quorum this node's.
func (a *Agent) snapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !a.view().quorum() {
		return a.snapshotOwn(a.state.Load(), w)
	}
	// After a read, the voter has every write that was acknowledged before it.
	if err := a.retry(ctx, func(ctx context.Context) error {
		_, err := a.kv.Get(ctx, headKey)
		return err
	}); err != nil {
		return err
	}
	stream, err := pb.NewMaintenanceClient(&a.upstream).Snapshot(ctx, &pb.SnapshotRequest{})
	for err == nil {
		var part *pb.SnapshotResponse
		if part, err = stream.Recv(); err == nil {
			_, err = w.Write(part.Blob)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (a *Agent) snapshotOwn(s *state, w io.Writer) error {
	if etcd := a.etcd.Load(); etcd != nil && !etcd.Stopped() {
		return etcd.Snapshot(w)
	} else if s.Started {
		return member.Salvage(a.dataDir(s.Seat), w)
	}
	return errorf("this node has no copy of the store's data; use a voter or a learner, or restore a snapshot")
}
