package member

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"expvar"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"drover/internal/wakeup"
)

const (
	// flushRest is the least time between two flushes of the database. A flush holds
	// up reads and writes, so on a slow disk they take at most a flushShare-th of the time.
	flushRest, flushShare = 250 * time.Millisecond, 20
	// digestPage keys are read at a time, so that writes never wait for a digest.
	digestPage = 64
	// catchUpWithin rides out an election.
	catchUpWithin = 3 * time.Second
)

// toReplay returns the index up to which the server that was just made has yet to
// apply its own log, or 0. etcd tells raft's status only through expvar.
func toReplay() (uint64, error) {
	var raft struct{ Commit, Applied uint64 }
	err := json.Unmarshal([]byte(expvar.Get("raft.status").String()), &raft)
	if raft.Applied >= raft.Commit {
		return 0, err
	}
	return raft.Commit, err
}

// AwaitReplay returns once the database has all that the log knew to be committed
// when the member started. It needs no peer.
func (m *Member) AwaitReplay(ctx context.Context) {
	select {
	case <-m.server.ApplyWait(m.replay):
	case <-m.server.StoppingNotify():
	case <-ctx.Done():
	}
}

// Track calls changed after the replay, and soon after each later change, until the
// member stops. It also flushes the database: the log does not say whether its last
// write was confirmed, so that write counts only once the database has it.
func (m *Member) Track(changed func(context.Context)) {
	track := func(ctx context.Context) error {
		var flushed int64
		var flushAfter time.Time
		for next := m.replay; ; {
			if !wakeup.Next(ctx, m.server.ApplyWait(next)) {
				return ctx.Err()
			}
			next = m.server.AppliedIndex() + 1
			changed(ctx)
			if revision, began := m.server.KV().Rev(), time.Now(); revision != flushed && began.After(flushAfter) {
				m.flush()
				flushed, flushAfter = revision, began.Add(flushShare*time.Since(began))
			}
			if !wakeup.Sleep(ctx, flushRest) {
				return ctx.Err()
			}
		}
	}
	go func() { _ = m.untilStopped(track) }() // which is its only end
}

// flush commits the database. It must not be KV().Commit(), which is only for etcd's apply
// loop: that waits for a write while it keeps readers out, and a write can wait for a
// watch's progress report, which reads. The member would then hang for good.
func (m *Member) flush() { m.server.Backend().ForceCommit() }

// untilStopped is whileRunning for work that must end when the member is to stop.
func (m *Member) untilStopped(work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		wakeup.Next(ctx, m.server.StoppingNotify())
		cancel()
	}()
	return m.whileRunning(func() error { return work(ctx) })
}

// First reads the first key of a range from this member's own data, with the
// revision of that data. Only a function given to Track may call it.
func (m *Member) First(ctx context.Context, key, end string) (first *mvccpb.KeyValue, revision int64, err error) {
	result, err := m.server.KV().Range(ctx, []byte(key), []byte(end), mvcc.RangeOptions{Limit: 1})
	if err != nil {
		return nil, 0, err
	}
	if len(result.KVs) > 0 {
		first = result.KVs[0]
	}
	return first, result.Rev, nil
}

// Swap writes a key, unless it has changed since the revision given. It does not pass the fence.
func (m *Member) Swap(ctx context.Context, key, value string, modified int64) error {
	_, err := m.server.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: modified}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}}},
	})
	return err
}

// CatchUp returns once this member has every write that was confirmed before the call.
func (m *Member) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpWithin)
	defer cancel()
	return m.server.LinearizableReadNotify(ctx)
}

// Digest hashes all keys as a client would read them at a revision that some member
// has reached. If this one never will, the sum says so.
//
// etcd's own hash is comparable only between equal compactions, blocks the database
// while it reads, and at a compaction's revision comes from a cache.
func (m *Member) Digest(revision int64) (sum string, err error) {
	err = m.untilStopped(func(ctx context.Context) (err error) {
		sum, err = m.digest(ctx, revision)
		return err
	})
	return sum, err
}

func (m *Member) digest(ctx context.Context, revision int64) (string, error) {
	if m.server.KV().Rev() < revision {
		if err := m.CatchUp(ctx); err != nil {
			return "", err
		} else if m.server.KV().Rev() < revision {
			return "missing", nil
		}
	}
	hash := sha256.New()
	var numbers []byte
	for from := []byte{0}; ; {
		page, err := m.server.KV().Range(ctx, from, []byte{}, mvcc.RangeOptions{Rev: revision, Limit: digestPage})
		if err != nil {
			return "", err
		}
		for _, kv := range page.KVs {
			numbers = numbers[:0]
			for _, n := range [...]int64{int64(len(kv.Key)), int64(len(kv.Value)), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease} {
				numbers = binary.AppendVarint(numbers, n)
			}
			hash.Write(numbers)
			hash.Write(kv.Key)
			hash.Write(kv.Value)
		}
		if len(page.KVs) < digestPage || string(page.KVs[digestPage-1].Key) < string(from) { // the latter only in damaged data
			return hex.EncodeToString(hash.Sum(nil)[:16]), nil
		}
		from = slices.Concat(page.KVs[digestPage-1].Key, []byte{0})
	}
}
