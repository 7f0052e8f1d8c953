package store_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

func TestScheduledSnapshotsAreEncryptedAndOutliveTheSecret(t *testing.T) {
	every := settings()
	every.Snapshots = config.Snapshots{Every: time.Second, Keep: 2}
	n, ctx := newNodes(t, 1, every)[0], t.Context()
	made := map[string]bool{}
	var kept []string
	must(n.Propose(ctx, wire.Proposal{Digest: "a", Content: []byte("PRIVATE KEY")}))
	n.await(t, "four snapshots, of which two are kept", func(wire.Report) bool {
		must(n.Put(ctx, wire.Record{Key: "k", Value: []byte("1")}))
		kept = must(filepath.Glob(filepath.Join(n.inputs.Dir, "snapshots", "2*.db")))
		for _, name := range kept {
			made[name] = true
		}
		return len(made) >= 4 && len(kept) == 2
	})
	snapshot := must(os.ReadFile(kept[1]))
	if bytes.Contains(snapshot, []byte("PRIVATE KEY")) || bytes.Contains(snapshot, []byte("UFJJVkFURSBLRV")) {
		t.Error("a snapshot shows a revision's content")
	}

	old, next := n.inputs.Keys[0], seal.NewKey()
	for _, keys := range [][]seal.Key{{old, next}, {next, old}, {next}} {
		n.change(func(w *wire.Inputs) { w.Keys = keys })
		n.await(t, "the keys on disk", func(wire.Report) bool {
			return bytes.Count(must(os.ReadFile(filepath.Join(n.inputs.Dir, "keys.json"))), []byte(`"key":"`+next.ID())) > 0
		})
		must(n.Propose(ctx, wire.Proposal{Digest: keys[len(keys)-1].ID(), Content: []byte("later")}))
	}
	if _, err := n.Propose(ctx, wire.Proposal{Digest: "b", Base: &api.Revision{Number: 1, Digest: "a"}}); !errors.Is(err, wire.ErrStale) {
		t.Errorf("a stale proposal: %v", err)
	}
	n.stop()
	n.start(t)

	for name, bad := range map[string][]byte{"empty": nil, "text": []byte("cluster: lab\n")} {
		if _, err := n.Restore(ctx, bytes.NewReader(bad), true); err == nil || !strings.Contains(err.Error(), "checksum") {
			t.Errorf("a snapshot that is %s: %v", name, err)
		}
	}
	n.await(t, "a quorum", func(r wire.Report) bool { return r.Store.Quorum })
	result := must(n.Restore(ctx, bytes.NewReader(snapshot), true))
	if head := must(n.Revision(ctx, 0)); string(head.Content) != "PRIVATE KEY" {
		t.Errorf("restored %+v", head)
	}
	must(n.Restore(ctx, bytes.NewReader(must(os.ReadFile(result.Kept))), true))
	if head := must(n.Revision(ctx, 0)); string(head.Content) != "later" {
		t.Errorf("undoing the restore gave %+v", head)
	}
	n.await(t, "generation 3", func(r wire.Report) bool { return r.Store.Generation == 3 })
}

func TestANewerFolderIsLeftAlone(t *testing.T) {
	n := newNodes(t, 1, settings())[0]
	n.stop()
	path, newer := filepath.Join(n.inputs.Dir, "state.json"), `{"format": 2, "cluster": "another shape"}`
	if err := os.WriteFile(path, []byte(newer), 0o600); err != nil {
		t.Fatal(err)
	}
	n.start(t)
	n.await(t, "the refusal", warns("store-unable"))
	if _, err := n.Found(t.Context(), true); err == nil || !strings.Contains(err.Error(), "newer drover") {
		t.Errorf("store found: %v", err)
	}
	if now := string(must(os.ReadFile(path))); now != newer {
		t.Errorf("the file became %s", now)
	}
}
