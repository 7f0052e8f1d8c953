package store_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/config"
	"drover/internal/store/wire"
)

// write repeats a write until the store takes it or says that it is full.
func write(t *testing.T, do func(context.Context) error) (full bool) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for ; ; time.Sleep(50 * time.Millisecond) {
		err := do(ctx)
		if err == nil || errors.Is(err, rpctypes.ErrNoSpace) {
			return err != nil
		} else if ctx.Err() != nil {
			t.Errorf("a write: %v", err)
			return true
		}
	}
}

func put(t *testing.T, client *clientv3.Client, key, value string, opts ...clientv3.OpOption) (full bool) {
	return write(t, func(ctx context.Context) error { return second(client.Put(ctx, key, value, opts...)) })
}

// revise makes a revision. An overloaded machine may cost it the quorum for a
// moment, but nothing else may stop it.
func (n *node) revise(t *testing.T, content []byte) {
	t.Helper()
	proposal := wire.Proposal{Digest: rand.Text(), Content: content}
	n.await(t, "a revision", func(wire.Report) bool {
		_, err := n.Propose(t.Context(), proposal)
		if err != nil && !errors.Is(err, wire.ErrNoQuorum) && !errors.Is(err, wire.ErrUndecided) {
			t.Fatal(err)
		}
		return err == nil
	})
}

func setQuota(nodes []*node, quota int64) {
	for _, n := range nodes {
		n.change(func(w *wire.Inputs) { w.Settings.Quota = quota })
	}
}

// incompressible is what a bundle of this many random bytes becomes as JSON.
func incompressible(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return base64.StdEncoding.AppendEncode(nil, data)
}

func TestOutsideClientsCannotStopChanges(t *testing.T) {
	nodes, ctx := newNodes(t, 3, settings()), t.Context()
	credentials, value := nodes[0].credentials(t, false), strings.Repeat("x", 512<<10)
	var clients []*clientv3.Client
	for _, n := range nodes {
		clients = append(clients, n.client(t, credentials))
	}
	var writers sync.WaitGroup
	for w := range 24 {
		writers.Go(func() {
			for i := 0; !put(t, clients[w%3], fmt.Sprint("k", w, "/", i), value); i++ {
				if i > 64 {
					t.Error("one writer alone got twice the quota")
					return
				}
			}
		})
	}
	nodes[1].revise(t, []byte("amid the writes"))
	writers.Wait()
	if keys := must(clients[0].Get(ctx, "k", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count; keys < 24 || keys > 32+3 {
		t.Errorf("%d keys of 512 KiB fit into 16 MiB", keys)
	}

	for i, n := range nodes {
		client := clients[i]
		n.await(t, "a refusal", func(wire.Report) bool { return put(t, client, "k"+rand.Text(), value) })
		nested := clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("k", "v")}, nil)
		for what, do := range map[string]func(context.Context) error{
			"put":   func(ctx context.Context) error { return second(client.Put(ctx, "k", "v")) },
			"txn":   func(ctx context.Context) error { return second(client.Txn(ctx).Then(nested).Commit()) },
			"lease": func(ctx context.Context) error { return second(client.Grant(ctx, 60)) },
		} {
			if !write(t, do) {
				t.Errorf("a full store takes a %s through n%d", what, i+1)
			}
		}
		n.await(t, "the warning", warns("store-full"))
		if alarms := must(client.AlarmList(ctx)).Alarms; len(alarms) != 1 {
			t.Errorf("the alarms are %v", alarms)
		}
		n.revise(t, []byte("in a full store"))
		must(n.Put(ctx, wire.Record{Key: "drained", Value: []byte("1")}))
	}

	setQuota(nodes, 64<<20)
	for i, n := range nodes {
		n.await(t, "room under a larger quota", func(r wire.Report) bool { return !warns("store-full")(r) && !put(t, clients[i], "k", value) })
	}
	if status := must(clients[0].Status(ctx, clients[0].Endpoints()[0])); status.DbSizeQuota != 64<<20 {
		t.Errorf("the status has a quota of %d", status.DbSizeQuota)
	}
	setQuota(nodes, 16<<20)
	nodes[0].await(t, "the warning under a quota below what is in use", warns("store-full"))
	nodes[0].revise(t, []byte("over the quota"))
	write(t, func(ctx context.Context) error {
		return second(clients[0].Txn(ctx).Then(clientv3.OpDelete("k", clientv3.WithPrefix())).Commit())
	})
	if put(t, clients[2], "k", value) {
		t.Error("a write right after the deletion is refused")
	}
	nodes[0].await(t, "a small file", func(r wire.Report) bool { return !warns("store-full")(r) && r.Space.Size < 16<<20 })
}

func TestHistoryGivesWayToWrites(t *testing.T) {
	n := newNodes(t, 1, settings())[0]
	client, value := n.client(t, n.credentials(t, false)), strings.Repeat("x", 1<<20)
	put(t, client, "same", value)
	var writers sync.WaitGroup
	for w := range 32 {
		writers.Go(func() {
			full := false
			if w%2 == 0 {
				full = put(t, client, "same", value)
			}
			// A tiny request, which stores the value again.
			if full || put(t, client, "same", "", clientv3.WithIgnoreValue()) {
				t.Error("one key of 1 MiB has filled the store")
			}
			if status, err := client.Status(t.Context(), client.Endpoints()[0]); err == nil && status.DbSize > 32<<20 {
				t.Errorf("the database has %d MiB", status.DbSize>>20)
			}
		})
	}
	writers.Wait()
}

// The log keeps a number of entries, on the disk and about half as many in memory.
func TestLargeWritesDoNotPileUpInTheLog(t *testing.T) {
	n := newNodes(t, 1, settings())[0]
	client, large := n.client(t, n.credentials(t, false)), strings.Repeat("x", 1<<20)
	for range 120 {
		put(t, client, "same", large)
		// The quota has no say in this one.
		write(t, func(ctx context.Context) error { return second(client.Delete(ctx, large)) })
	}
	n.await(t, "a log that is smaller than the 240 MiB written", func(wire.Report) bool {
		var size int64
		for _, path := range must(filepath.Glob(filepath.Join(n.inputs.Dir, "etcd-*/member/wal/*"))) {
			if info, err := os.Stat(path); err == nil {
				size += info.Size()
			}
		}
		return size < 170<<20
	})
	n.stop()
	n.start(t)
	n.revise(t, []byte("after a restart"))
}

func TestRevisionsAreBoundedByBytes(t *testing.T) {
	nodes, ctx := newNodes(t, 1, config.Store{ReplaceAfter: time.Minute, Quota: 64 << 20}), t.Context()
	n := nodes[0]
	client := n.client(t, n.credentials(t, false))
	kept := func(count int) func(wire.Report) bool {
		return func(wire.Report) bool {
			list, _ := n.Revisions(ctx)
			return len(list) == count
		}
	}
	for range 8 {
		n.revise(t, incompressible(800<<10)) // about 1.1 MiB in the store
	}
	n.await(t, "all revisions", kept(8))
	setQuota(nodes, 16<<20)
	n.await(t, "the revisions that fit 4 MiB", kept(3))

	largest := incompressible(largestRevision)
	for range 3 {
		n.revise(t, largest)
	}
	n.await(t, "two revisions", kept(2))
	n.await(t, "the revision before the current one, whole", func(wire.Report) bool {
		before, err := n.Revision(ctx, 10)
		return err == nil && bytes.Equal(before.Content, largest)
	})
	for i := range 10 {
		if put(t, client, fmt.Sprint("k", i), strings.Repeat("x", 1<<20)) {
			t.Fatalf("the revisions leave outside clients %d MiB", i)
		}
	}
	n.revise(t, []byte("small"))
	n.revise(t, []byte("small again"))
	n.await(t, "a small file", func(r wire.Report) bool { return r.Space.Size < 16<<20 })
}
