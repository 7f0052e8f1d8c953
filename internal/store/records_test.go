package store_test

import (
	"errors"
	"fmt"
	"testing"

	"drover/internal/store/wire"
)

func TestThousandsOfRecordsAreWrittenAndReadAsOne(t *testing.T) {
	n, ctx := newNodes(t, 1, settings())[0], t.Context()
	n.await(t, "a quorum", func(r wire.Report) bool { return r.Store.Quorum })
	write := wire.Record{Key: "top", Value: []byte("1"), Version: new(int64)}
	for i := range 4000 {
		write.With = append(write.With, wire.Record{Key: fmt.Sprint("top/", i), Value: []byte("1")})
	}
	must(n.Put(ctx, wire.Record{Key: "topmost", Value: []byte("1")}))
	if _, err := n.Put(ctx, write); err != nil && !errors.Is(err, wire.ErrStale) { // a slow attempt makes the next one stale
		t.Fatal(err)
	}
	write.With = []wire.Record{{Key: "top/0"}, {Key: "top/1", Value: []byte("2")}}
	if _, err := n.Put(ctx, write); !errors.Is(err, wire.ErrStale) {
		t.Fatalf("a stale write gives %v", err)
	}
	read := must(n.Fetch(ctx, "top"))
	if len(read.Below) != 4000 || string(read.Below["1"]) != "1" {
		t.Fatalf("%d records are below, and the second is %s", len(read.Below), read.Below["1"])
	}
	write.Version = &read.Version
	must(n.Put(ctx, write))
	if read = must(n.Fetch(ctx, "top")); len(read.Below) != 3999 || string(read.Below["1"]) != "2" {
		t.Errorf("%d records are below, and the second is %s", len(read.Below), read.Below["1"])
	}
}
