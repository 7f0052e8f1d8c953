package control

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/keeper/revisions"
	"drover/internal/mesh"
	"drover/internal/notice"
	"drover/internal/store/wire"
)

const weights = Table[int]("weight/")

// rig is a Control whose store is a map, in a cluster of three.
type rig struct {
	*Control
	t *testing.T

	mu       sync.Mutex
	members  []mesh.Member
	stored   wire.Records
	versions map[string]int64
	noQuorum bool
	inEffect map[string]int
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open is a node's start on a data folder. Its store has said nothing yet.
func open(t *testing.T, dataDir string) (r *rig, err error) {
	place := revisions.Place{Config: filepath.Join(t.TempDir(), "drover.yaml"), DataDir: dataDir}
	must(t, os.WriteFile(place.Config, []byte("cluster: lab\nnodes: 3\nsecret_file: secret\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(filepath.Dir(place.Config), "secret"), []byte("Zk3vQ8pX1mT6rB0yW4cN7hJ2sL9dF5gA"), 0o600))
	origin, err := revisions.Last(place)
	must(t, err)
	keys, err := mesh.DeriveKeys("lab", origin.Secrets...)
	must(t, err)
	r = &rig{t: t, versions: map[string]int64{}, members: []mesh.Member{{ID: 1, Name: "n1", Alive: true}, {ID: 2, Name: "n2", Alive: true}, {ID: 3, Name: "n3"}}}
	r.Control, err = New(Options{
		Reported: func() {},
		Log:      slog.New(slog.DiscardHandler), DataDir: dataDir, Origin: origin, Keys: keys, Mesh: r, Changed: func() {},
		Recorded: func(context.Context) {
			all := weights.All(r.Control)
			r.locked(func() { r.inEffect = all })
		},
	})
	if err == nil {
		r.writer = r
		go r.followRecords(t.Context())
	}
	return r, err
}

func withRig(t *testing.T, test func(r *rig, dataDir string)) {
	synctest.Test(t, func(t *testing.T) {
		dataDir := t.TempDir()
		r, err := open(t, dataDir)
		must(t, err)
		test(r, dataDir)
	})
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) Self() mesh.Member { return r.Members()[0] }
func (r *rig) HasClone() bool    { return false }

func (r *rig) Members() (members []mesh.Member) {
	r.locked(func() { members = slices.Clone(r.members) })
	return members
}

func (r *rig) Forget(id mesh.ID) {
	r.locked(func() { r.members = slices.DeleteFunc(r.members, func(m mesh.Member) bool { return m.ID == id }) })
}

func (r *rig) Put(_ context.Context, record wire.Record) (wire.Goal, error) {
	if r.noQuorum {
		return wire.Goal{}, wire.ErrNoQuorum
	}
	if record.Version != nil && *record.Version != r.versions[record.Key] {
		return wire.Goal{}, wire.ErrStale
	}
	next := wire.Records{Index: r.stored.Index + 1, Values: map[string]json.RawMessage{}}
	maps.Copy(next.Values, r.stored.Values)
	next.Values[record.Key] = record.Value
	if record.Value == nil {
		delete(next.Values, record.Key)
	}
	r.stored, r.versions[record.Key] = next, next.Index
	r.receive(next)
	return wire.Goal{Index: next.Index}, nil
}

func (r *rig) Fetch(_ context.Context, key string) (wire.Fetched, error) {
	return wire.Fetched{Value: r.stored.Values[key], Version: r.versions[key]}, nil
}

// Await goes by what the node tells its store, as the real one does.
func (r *rig) Await(_ context.Context, goal wire.Goal) ([]api.Lag, error) {
	synctest.Wait()
	if r.inputs().Running.Index < goal.Index {
		return []api.Lag{{Node: "n1"}}, nil
	}
	return nil, nil
}

func (r *rig) set(name string, weight int) {
	r.t.Helper()
	if behind, err := weights.Set(r.t.Context(), r.Control, name, weight); err != nil || len(behind) > 0 {
		r.t.Fatalf("%v is behind: %v", behind, err)
	}
}

func (r *rig) has(want map[string]int) {
	r.t.Helper()
	synctest.Wait()
	if !maps.Equal(r.inEffect, want) {
		r.t.Errorf("in effect is %v, want %v", r.inEffect, want)
	}
}

func TestRecordsTakeEffectAndOutlastARestartWithoutTheStore(t *testing.T) {
	withRig(t, func(r *rig, dataDir string) {
		r.set("a", 1)
		r.set("b", 2)
		_, err := weights.Delete(r.t.Context(), r.Control, "a")
		must(r.t, err)
		must(r.t, Table[string](weights).Put(r.t.Context(), r.Control, "c", "of another type", nil))
		must(r.t, Table[int]("other/").Put(r.t.Context(), r.Control, "d", 4, nil))
		r.has(map[string]int{"b": 2})

		r.noQuorum = true
		if _, err := weights.Set(r.t.Context(), r.Control, "b", 3); !errors.Is(err, wire.ErrNoQuorum) {
			r.t.Errorf("without a quorum it gives %v", err)
		}
		again, err := open(r.t, dataDir)
		must(r.t, err)
		again.has(map[string]int{"b": 2})
		if weights.Saved(dataDir, "b") != 2 || weights.Saved(dataDir, "c") != 0 {
			r.t.Error("Saved reads something else")
		}
		if !r.Standing().Heard || again.Standing().Heard {
			r.t.Error("records from the disk pass for the store's, or the other way round")
		}
	})
}

func TestAWriteOverAnotherNodesIsRefused(t *testing.T) {
	withRig(t, func(r *rig, _ string) {
		r.set("a", 1)
		weight, read, err := weights.Fetch(r.t.Context(), r.Control, "a")
		must(r.t, err)
		must(r.t, weights.Put(r.t.Context(), r.Control, "a", weight+1, &read.Version))
		if err := weights.Put(r.t.Context(), r.Control, "a", 9, &read.Version); !errors.Is(err, ErrStale) {
			r.t.Errorf("it gives %v", err)
		}
		r.has(map[string]int{"a": 2})
	})
}

func TestAReaderDecodesOnlyWhatHasChanged(t *testing.T) {
	withRig(t, func(r *rig, _ string) {
		reader := Reader[*int]{Table: Table[*int](weights)}
		r.set("a", 1)
		r.set("b", 2)
		before := reader.All(r.Control)
		r.set("b", 3)
		after := reader.All(r.Control)
		if after["a"] != before["a"] || *before["b"] != 2 || *after["b"] != 3 {
			r.t.Errorf("it reads %v, and then %v", before, after)
		}
	})
}

func TestAFailingDiskIsAWarningUntilItWorksAgain(t *testing.T) {
	withRig(t, func(r *rig, dataDir string) {
		warns := func() bool {
			return strings.Contains(strings.Join(r.Warnings().Messages(notice.ConfigNotSaved), ""), recordsFile)
		}
		inTheWay := filepath.Join(dataDir, recordsFile)
		must(r.t, os.MkdirAll(filepath.Join(inTheWay, "folder"), 0o700))
		r.set("a", 1)
		r.has(map[string]int{"a": 1})
		if !warns() {
			r.t.Error("it does not warn")
		}
		must(r.t, os.RemoveAll(inTheWay))
		time.Sleep(retryEvery)
		synctest.Wait()
		if warns() || weights.Saved(dataDir, "a") != 1 {
			r.t.Error("it has not tried again")
		}
	})
}

func TestOnlyANewerDroversRecordsStopAStart(t *testing.T) {
	for content, want := range map[string]error{`{"format": 2, "values": []}`: disk.ErrNewer, `{"format": 1, "val`: nil} {
		synctest.Test(t, func(t *testing.T) {
			dataDir := t.TempDir()
			must(t, os.WriteFile(filepath.Join(dataDir, recordsFile), []byte(content), 0o600))
			if _, err := open(t, dataDir); !errors.Is(err, want) {
				t.Errorf("%s gives %v", content, err)
			}
		})
	}
}

func TestAForgottenNodeLeavesTheMeshOnceItIsDown(t *testing.T) {
	withRig(t, func(r *rig, _ string) {
		for _, m := range r.Members()[1:] {
			must(r.t, forgotten.Put(r.t.Context(), r.Control, m.ID.String(), true, nil))
		}
		synctest.Wait()
		if left := r.Members(); len(left) != 2 || left[1].Name != "n2" {
			r.t.Fatalf("these are left: %v", left)
		}
		r.locked(func() { r.members[1].Alive = false })
		r.MembersChanged()
		synctest.Wait()
		if left := r.Members(); len(left) != 1 {
			r.t.Errorf("these are left: %v", left)
		}
		if _, err := r.forget(r.t.Context(), api.ForgetRequest{Node: "n2"}); err == nil || !strings.Contains(err.Error(), "no node is named") {
			r.t.Errorf("forgetting it again gives %v", err)
		}
	})
}
