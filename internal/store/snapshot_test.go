package store_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

const canary = "an outside client's password"

func (n *node) snapshot(t *testing.T, plain bool) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := n.Snapshot(t.Context(), &file, plain); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// leaks lists the files that show the canary, apart from folders of etcd's data.
func (n *node) leaks() (paths []string) {
	_ = filepath.WalkDir(n.inputs.Dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() && entry.Name() == "member" {
			return filepath.SkipDir
		}
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(canary)) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestSnapshotsAreSealedUnlessAskedForPlain(t *testing.T) {
	every := settings()
	every.Snapshots = config.Snapshots{Every: time.Second, Keep: 50}
	n, ctx := newNodes(t, 1, every)[0], t.Context()
	must(n.Propose(ctx, wire.Proposal{Digest: "a", Content: []byte("config")}))
	credentials := n.credentials(t, false)
	must(n.client(t, credentials).Put(ctx, "k", canary))
	written := time.Now()
	sealed, plain := n.snapshot(t, false), n.snapshot(t, true)
	if bytes.Contains(sealed, []byte(canary)) || !bytes.Contains(plain, []byte(canary)) {
		t.Fatal("only the plain snapshot should show the value")
	}
	n.await(t, "a scheduled snapshot of it", func(wire.Report) bool {
		must(n.Put(ctx, wire.Record{Key: "k", Value: []byte("1")}))
		later := "snapshots/" + written.UTC().Format("20060102T150405.000Z")
		names := must(filepath.Glob(filepath.Join(n.inputs.Dir, "snapshots", "2*.db")))
		return len(names) > 0 && slices.Max(names) > filepath.Join(n.inputs.Dir, later)
	})

	flipped := slices.Clone(sealed)
	flipped[len(flipped)/2] ^= 1
	for name, bad := range map[string][]byte{"cut short": sealed[:len(sealed)-1], "a header": sealed[:40], "flipped": flipped} {
		if _, err := n.Restore(ctx, bytes.NewReader(bad), true); err == nil || !strings.Contains(err.Error(), "damaged or cut short") {
			t.Errorf("a snapshot that is %s: %v", name, err)
		}
	}
	if generation := n.Report().Store.Generation; generation != 1 {
		t.Fatalf("a damaged snapshot made generation %d", generation)
	}
	must(n.Restore(ctx, bytes.NewReader(plain), true))
	if leaks := n.leaks(); len(leaks) > 0 {
		t.Errorf("the value can be read in %v", leaks)
	}

	// What an earlier release has left is sealed at the next start, and still restores.
	n.stop()
	left := []string{"snapshots/20200101T000000.000Z.db", "kept/20200101T000000.000Z-before-restore.db"}
	for _, name := range left {
		if err := os.WriteFile(filepath.Join(n.inputs.Dir, name), plain, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	n.start(t)
	n.await(t, "sealed files", func(r wire.Report) bool { return r.Store.Quorum && len(n.leaks()) == 0 })
	for _, name := range left {
		must(n.Restore(ctx, bytes.NewReader(must(os.ReadFile(filepath.Join(n.inputs.Dir, name)))), false))
	}

	// A new cluster restores it only once it has the secret.
	n.stop()
	secret := n.inputs.Keys[0]
	fresh := &node{inputs: n.inputs}
	fresh.inputs.Dir, fresh.inputs.Keys, fresh.inputs.Running = t.TempDir(), []seal.Key{seal.NewKey()}, wire.Running{}
	fresh.start(t)
	fresh.await(t, "a new store", func(r wire.Report) bool { return r.Store.Quorum })
	if _, err := fresh.Restore(ctx, bytes.NewReader(sealed), true); err == nil || !strings.Contains(err.Error(), "sealed under another secret") {
		t.Fatalf("with another secret: %v", err)
	}
	fresh.change(func(w *wire.Inputs) { w.Keys = []seal.Key{w.Keys[0], secret} })
	fresh.await(t, "the second secret", warns("secret-rotation"))
	must(fresh.Restore(ctx, bytes.NewReader(sealed), true))
	if got := must(fresh.client(t, credentials).Get(ctx, "k")).Kvs; len(got) != 1 || string(got[0].Value) != canary {
		t.Errorf("restored %v", got)
	}
}
