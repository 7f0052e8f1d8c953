package agent

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/store/member"
)

func TestAFullStoreReopensWithNobodyWriting(t *testing.T) {
	a, ctx := leading(t), t.Context()
	etcd, value := a.etcd.Load(), strings.Repeat("x", 8<<10) // larger ones leave enough free pages to defragment
	for i := 0; !etcd.Full(); i++ {
		puts := make([]clientv3.Op, 64)
		for j := range puts {
			puts[j] = clientv3.OpPut(fmt.Sprint("k", i, "/", j), value)
		}
		if _, err := a.kv.Txn(ctx).Then(puts...).Commit(); i > 200 || err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
			t.Fatalf("write %d: %v", i, err)
		}
		etcd.Recount() // or the size would lag by a second
	}
	deleted := must(a.kv.Delete(ctx, "k", clientv3.WithPrefix())).Header.Revision

	// An open snapshot keeps bbolt from counting what the compaction frees.
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(etcd.Snapshot(writer)) }()
	must(reader.Read(make([]byte, 1)))
	runLoop(t, a.keepUp)
	hurry(t, a, "a compaction", func() bool {
		_, err := a.kv.Get(ctx, "k", clientv3.WithRev(deleted-1))
		return errors.Is(err, rpctypes.ErrCompacted)
	})
	a.usage.set(member.Usage{Size: etcd.Quota, InUse: etcd.Quota, Quota: etcd.Quota})
	hurry(t, a, "the upkeep's next round", func() bool { return a.usage.get().Revision > 0 })
	reader.Close()

	hurry(t, a, "the alarm's end", func() bool { return !etcd.Full() })
	must(a.kv.Put(ctx, "k", value))
}
