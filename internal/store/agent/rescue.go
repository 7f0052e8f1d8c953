package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

// joinWithin bounds the wait for the other nodes to join a new generation.
const joinWithin = 30 * time.Second

// found starts a store without waiting for the other founders.
func (a *Agent) found(ctx context.Context, request api.Confirmation) (api.Upheaval, error) {
	wakeup.Sleep(ctx, listenFor-time.Since(a.began))
	result := api.Upheaval{Effects: []string{
		"This node founds a new, empty store, and its config becomes revision 1.",
		"If a node that cannot be reached now has a store already, only one of the two survives their meeting, and the other's data is kept aside.",
	}}
	err := a.replace(ctx, request.Confirmed, func(s *state) error {
		if s.unreadable != nil {
			return s.unreadable
		} else if !s.Cluster.Blank() {
			return errorf("this node belongs to the store %s already; if that has lost its quorum for good, use `drover store recover`", s.Cluster.ID)
		}
		for _, peer := range a.peers.answering() {
			if !peer.profile.Cluster.Blank() {
				return errorf("%s has a store already", peer.profile.Name)
			}
		}
		if !request.Confirmed {
			return nil
		}
		fresh := a.freshState(founding.Cluster{ID: random(), Generation: 1, Token: random()})
		fresh.Founder, fresh.Origin = true, lineage.Origin{Source: fresh.Cluster.Token}
		a.event(notice.StoreFounded, "", "founded the store %s on an operator's word", fresh.Cluster.ID)
		return a.switchTo(fresh, "superseded")
	})
	return result, err
}

// recoverStore starts the next generation from this node's own data.
func (a *Agent) recoverStore(ctx context.Context, request api.Confirmation) (result api.Upheaval, err error) {
	if a.needQuorum(ctx) == nil {
		return result, errorf("the store has a quorum and needs no recovery; `drover forget NODE` removes a dead node")
	}
	err = a.replace(ctx, request.Confirmed, func(s *state) error {
		data, err := a.stageFullest(ctx, s)
		if err != nil {
			return err
		}
		defer os.Remove(data.path)
		v := a.view()
		if len(v.successors) > 0 || v.quorum() {
			return errorf("the store has just been recovered, or has found its quorum; see `drover status`")
		}
		for _, c := range v.profiles[1:] {
			if ahead := c.Passing.Usage.Revision - data.Revision; ahead > 0 {
				return errorf("%s has %d more writes than this node; recover there", c.Name, ahead)
			}
		}
		cluster := a.nextCluster(nil)
		result.Effects = []string{
			fmt.Sprintf("The store starts again from this node's copy: %s.", describe(data.Contents)),
			"Writes that had not reached this node are lost. A node that returns with any keeps them aside, and `drover status` says where.",
			soleVoter(cluster),
		}
		if !request.Confirmed {
			return nil
		}
		own := copyOf(s.Cluster.Token, data.Contents)
		if err := a.beginGeneration(ctx, cluster, s.Origin.Replace(own.Content, own), data); err != nil {
			return err
		}
		result.Kept = filepath.Join(a.dir, keptFolder)
		a.event(notice.StoreRecovered, "", "recovered the store as generation %d: %s", cluster.Generation, describe(data.Contents))
		return nil
	})
	return result, err
}

// stageFullest takes this node's data, or what it had when it left the store if that has more
// writes. A node that has passed on the only vote has nothing else, until it has caught up.
func (a *Agent) stageFullest(ctx context.Context, s *state) (staged, error) {
	own, ownErr := a.stage(func(w io.Writer) error { return a.snapshotOwn(ctx, s, w) })
	folder := filepath.Join(a.dir, keptFolder)
	names := stamped(folder, "-"+keptRemoved)
	if !s.Left || len(names) == 0 {
		return own, ownErr
	}
	former, err := a.stage(func(w io.Writer) error { return member.Salvage(filepath.Join(folder, names[len(names)-1]), w) })
	if err != nil || ownErr == nil && own.Revision >= former.Revision {
		os.Remove(former.path)
		return own, ownErr
	}
	os.Remove(own.path)
	return former, nil
}

// Restore starts the next generation from a snapshot.
func (a *Agent) Restore(ctx context.Context, snapshot io.Reader, confirmed bool) (result api.Upheaval, err error) {
	data, err := a.stage(func(w io.Writer) error { return a.unseal(w, snapshot) })
	if err != nil {
		return result, err
	}
	defer os.Remove(data.path)
	if err := a.readable(data.Contents); err != nil {
		return result, err
	}
	result.Effects = []string{
		fmt.Sprintf("The store is replaced by the snapshot: %s.", describe(data.Contents)),
		fmt.Sprintf("Every write since then is lost, and all nodes run the snapshot's config instead of revision %d.", a.inputs.Load().Running.Revision),
		soleVoter(a.nextCluster(nil)),
	}
	if !confirmed {
		return result, a.replace(ctx, false, func(*state) error { return nil })
	}
	err = a.replace(ctx, true, func(s *state) error {
		reopen := a.closeGeneration(ctx)
		defer reopen()
		var saved []lineage.Copy
		result.Kept = filepath.Join(a.dir, keptFolder)
		if a.view().quorum() || a.etcd.Load() != nil {
			kept, present, err := a.keepPresent(ctx, s)
			if err != nil {
				return fmt.Errorf("nothing was changed, because no copy of the present store could be kept: %w", err)
			}
			result.Kept, saved = kept, append(saved, present)
		}
		cluster := a.nextCluster(nil)
		if err := a.beginGeneration(ctx, cluster, s.Origin.Replace(contentOf(data.Contents), saved...), data); err != nil {
			return err
		}
		a.event(notice.StoreRestored, "", "restored the store as generation %d: %s", cluster.Generation, describe(data.Contents))
		return nil
	})
	return result, err
}

// keepPresent saves the store that a restore is about to replace.
func (a *Agent) keepPresent(ctx context.Context, s *state) (path string, present lineage.Copy, err error) {
	data, err := a.stage(func(w io.Writer) error { return a.snapshot(ctx, w) })
	if err != nil && s.Started { // the voters may be restoring too
		data, err = a.stage(func(w io.Writer) error { return a.snapshotOwn(ctx, s, w) })
	}
	if err != nil {
		return "", present, err
	}
	defer os.Remove(data.path)
	path, err = a.keepStaged(data)
	return path, copyOf(s.Cluster.Token, data.Contents), err
}

// keepStaged saves a snapshot whose restore undoes what is about to happen.
func (a *Agent) keepStaged(data staged) (path string, err error) {
	err = a.keep("before-restore.db", func(kept string) error {
		path = kept
		return disk.Replace(kept, a.sealed(data.copyTo))
	})
	return path, err
}

func soleVoter(cluster founding.Cluster) string {
	return fmt.Sprintf("This node becomes the only voter of generation %d. The others stop their store when they hear of it, keep its data, and join again.", cluster.Generation)
}

// replace runs a change of this node's store. If confirmed, it waits for the one
// store in which the nodes end, and fails unless that comes from the change.
func (a *Agent) replace(ctx context.Context, confirmed bool, change func(*state) error) error {
	a.own.Lock()
	s := a.state.Load()
	err := s.unreadable
	if !errors.Is(err, disk.ErrNewer) {
		err = change(s)
	}
	source := a.state.Load().Origin.Source
	a.own.Unlock()
	if err != nil || !confirmed {
		return err
	}
	var v view
	began := time.Now()
	up := a.changed.within(ctx, time.Minute+joinWithin, func() bool {
		v = a.view()
		return v.quorum() && a.shared.Load().cluster == v.own.Cluster && (a.united(v) || time.Since(began) > joinWithin)
	})
	switch {
	case !up:
		return errors.New("the new store has not come up; see `drover status`")
	case v.own.Origin.Source != source:
		return errorf("another node founded, restored, recovered or imported into the store at the same time, with other data, and all nodes have joined that one; see `drover status`")
	case len(v.rivals()) > 0:
		return errorf("this node has the new store, but %s has another; see `drover status`", v.strangers[0].Name)
	}
	return nil
}

// united reports whether every node that is up has joined this node's generation, or
// cannot. One that is busy with the same command joins only when that is done.
func (a *Agent) united(v view) bool {
	return !v.closed() && !slices.ContainsFunc(a.inputs.Load().Nodes, func(node wire.Node) bool {
		c, answers := a.peers.profile(node.ID)
		if node.ID == v.own.ID || !answers {
			return node.ID != v.own.ID && node.Up
		}
		return c.Cluster != v.own.Cluster && c.Faults[notice.StoreUnable] == "" && (c.Compares || c.Cluster.ID == v.own.Cluster.ID)
	})
}

// staged is a checked snapshot in etcd's format, in the store's folder.
type staged struct {
	member.Contents
	path string
}

func (s staged) copyTo(w io.Writer) error {
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteTo(w)
	return err
}

// Unseal checks a snapshot, and writes it in etcd's format.
func (a *Agent) Unseal(_ context.Context, w io.Writer, snapshot io.Reader) error {
	data, err := a.stage(func(w io.Writer) error { return a.unseal(w, snapshot) })
	if err != nil {
		return err
	}
	defer os.Remove(data.path)
	return data.copyTo(w)
}

// stagingPath is a new name in a folder that each start empties.
func (a *Agent) stagingPath() string { return filepath.Join(a.dir, "run", "staged-"+random()+".db") }

func (a *Agent) stage(write func(io.Writer) error) (data staged, err error) {
	data.path = a.stagingPath()
	if err := disk.Replace(data.path, write); err != nil {
		return data, err
	}
	if data.Contents, err = member.Inspect(data.path, ownPrefix); err != nil {
		os.Remove(data.path)
	}
	return data, err
}

// readable checks that this node could run the config in a snapshot.
func (a *Agent) readable(contents member.Contents) error {
	if contents.Values[headKey] == nil {
		return errorf("it has no config revision, so it is not a snapshot of a drover cluster; `drover store import` takes one of etcd's")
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
	secrets := a.inputs.Load().Keys
	part := func(key string) ([]byte, error) { return decode[[]byte](key, contents.Values[key]) }
	if _, err := stored.open(ring.Merge(a.keyring.absorb(nil, secrets), secrets).Keys(seal.Revisions, secrets), part); err != nil {
		return errorf("the snapshot is of another cluster, or from the time of another secret; install that secret as a second one and try again")
	}
	return nil
}

func describe(contents member.Contents) string {
	text := fmt.Sprintf("%d keys of outside clients", len(contents.Live)-len(contents.Values))
	if head, err := decode[api.Revision](headKey, contents.Values[headKey]); err == nil {
		text = fmt.Sprintf("config revision %d of %s, and %s", head.Number, head.Time.Format(time.RFC3339), text)
	}
	return text
}

// snapshot writes a voter's data, or without a quorum this node's.
func (a *Agent) snapshot(ctx context.Context, w io.Writer) error {
	if !a.view().quorum() {
		return a.snapshotOwn(ctx, a.state.Load(), w)
	}
	return a.snapshotVoter(ctx, w)
}

func (a *Agent) snapshotVoter(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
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

// snapshotOwn writes this node's data, with every confirmed write if a leader can be asked.
func (a *Agent) snapshotOwn(ctx context.Context, s *state, w io.Writer) error {
	if etcd := a.etcd.Load(); etcd != nil && !etcd.Stopped() {
		etcd.AwaitReplay(ctx)
		if etcd.Serving() {
			_ = etcd.CatchUp(ctx) // else the members that have more keep it aside
		}
		return etcd.Snapshot(w)
	} else if s.Started {
		return member.Salvage(a.dataDir(s.Instance), w)
	}
	return errorf("this node has no copy of the store's data; use a voter or a learner, or restore a snapshot")
}
