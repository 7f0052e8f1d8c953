package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/wire"
)

func (n *node) export(t *testing.T, prefixes ...string) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := n.Export(t.Context(), &file, prefixes); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestAnImportBringsAllOrNothing(t *testing.T) {
	n, ctx := newNodes(t, 1, settings())[0], t.Context()
	must(n.Propose(ctx, wire.Proposal{Digest: "a", Content: []byte("config")}))
	client := n.client(t, n.credentials(t, false))
	lease := must(client.Grant(ctx, 600)).ID
	must(client.Put(ctx, "/a/leased", "1", clientv3.WithLease(lease)))
	must(client.Put(ctx, "/a/plain", "1"))
	fill := func(prefix string) {
		for i := range 7 {
			must(client.Put(ctx, fmt.Sprint(prefix, i), strings.Repeat("x", 1<<20)))
		}
	}
	fill("/large/")
	file, large := n.export(t, "/a/"), n.export(t, "/large/")
	must(client.Revoke(ctx, lease))
	must(client.Delete(ctx, "/large/", clientv3.WithPrefix()))
	fill("/other/")
	must(client.Put(ctx, "/a/plain", "2"))

	confirmed := api.ImportRequest{Confirmed: true}
	for _, c := range []struct {
		want     string
		content  io.Reader
		prefixes config.KeyPrefixes
	}{
		{want: `another value or lease: "/a/plain"`, content: bytes.NewReader(file)},
		{want: `none of its 2 keys begins with "/b/"`, content: bytes.NewReader(file), prefixes: config.KeyPrefixes{"/b/"}},
		{want: "store.quota of 16 MiB", content: bytes.NewReader(large)},
		{want: "`drover store restore` takes that", content: bytes.NewReader(n.snapshot(t, false))},
		{want: "`drover store restore` takes that", content: bytes.NewReader(n.snapshot(t, true))},
		{want: "interrupted", content: io.MultiReader(bytes.NewReader(file), iotest.ErrReader(errors.New("interrupted")))},
	} {
		_, err := n.Import(ctx, c.content, api.ImportRequest{Prefixes: c.prefixes, Confirmed: true})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	must(client.Delete(ctx, "/a/plain"))
	says := must(n.Import(ctx, bytes.NewReader(file), api.ImportRequest{})).Effects[0]
	if !strings.Contains(says, "2 keys and 1 lease") || n.Report().Store.Generation != 1 {
		t.Fatalf("before consent it says %q, and the store is %+v", says, n.Report().Store)
	}

	kept := must(n.Import(ctx, bytes.NewReader(file), confirmed)).Kept
	if got := must(client.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())); got.GrantedTTL != 600 || len(got.Keys) != 1 {
		t.Errorf("the lease is %+v", got)
	}
	count := func() int64 { return must(client.Get(ctx, "/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count }
	if head := must(n.Revision(ctx, 0)); count() != 9 || string(head.Content) != "config" {
		t.Errorf("the store has %d keys and the config %q", count(), head.Content)
	}
	if again := must(n.Import(ctx, bytes.NewReader(file), confirmed)); again.Needless == "" {
		t.Errorf("a second import gives %+v", again)
	}
	must(n.Restore(ctx, bytes.NewReader(must(os.ReadFile(kept))), true))
	if count() != 7 {
		t.Errorf("after it is undone, the store has %d keys", count())
	}
	n.await(t, "no staged file", func(wire.Report) bool {
		return len(must(filepath.Glob(filepath.Join(n.inputs.Dir, "run", "*staged*")))) == 0
	})
}
