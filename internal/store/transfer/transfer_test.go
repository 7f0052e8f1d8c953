package transfer

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/lab/property"
	"drover/internal/store/member"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// etcd is the real one's storage, without a server.
type etcd struct {
	mvcc.KV
	lessor  lease.Lessor
	backend backend.Backend
	path    string
}

func open(path string) etcd {
	settings := backend.DefaultBackendConfig(zap.NewNop())
	settings.Path, settings.UnsafeNoFsync, settings.MmapSize = path, true, 1<<20
	e := etcd{backend: backend.New(settings), path: path}
	e.lessor = lease.NewLessor(zap.NewNop(), e.backend, nil, lease.LessorConfig{})
	e.KV = mvcc.NewStore(zap.NewNop(), e.backend, e.lessor, mvcc.StoreConfig{})
	return e
}

func (e etcd) put(key, value string, id lease.LeaseID) {
	if id != 0 && e.lessor.Lookup(id) == nil {
		e.grant(id, 60)
	}
	e.Put([]byte(key), []byte(value), id)
}

func (e etcd) grant(id lease.LeaseID, ttl int64) { must(e.lessor.Grant(id, ttl)) }

func (e etcd) all() []*mvccpb.KeyValue {
	return must(e.Range(context.Background(), []byte{0}, []byte{}, mvcc.RangeOptions{})).KVs
}

// stop returns the path of the database.
func (e etcd) stop() string {
	e.lessor.Stop()
	check(e.Close())
	check(e.backend.Close())
	return e.path
}

// snapshot stops, and gives the database a checksum.
func (e etcd) snapshot() string {
	check(edit(e.stop(), func(*bolt.DB) error { return nil }))
	return e.path
}

func restore(path string) etcd {
	check(member.Verify(path))
	check(os.Truncate(path, must(os.Stat(path)).Size()-checksumSize))
	return open(path)
}

func readEtcd(path string) (Data, error) {
	d, _, err := ReadEtcd(path)
	return d, err
}

func TestAnyHistoryMovesInAndOutAgain(t *testing.T) {
	root := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		dir := must(os.MkdirTemp(root, ""))
		old, store := open(filepath.Join(dir, "old")), open(filepath.Join(dir, "store"))
		names := rapid.SampledFrom([]string{"/a", "/a/b", "\x00", "\xff", "drover/live/head", "outside/x"})
		for i := range rapid.IntRange(1, 30).Draw(t, "writes") {
			switch name := names.Draw(t, "key"); rapid.IntRange(0, 5).Draw(t, "action") {
			case 0:
				old.DeleteRange([]byte(name), nil)
			case 1:
				old.DeleteRange([]byte(name), []byte{})
				if done, err := old.Compact(traceutil.TODO(), old.Rev()); err == nil { // else it has been, up to here
					<-done
				}
			default:
				old.put(name, fmt.Sprint(i), lease.LeaseID(rapid.IntRange(0, 2).Draw(t, "lease")))
			}
		}
		want, revision := old.all(), old.Rev()
		source := must(readEtcd(old.stop()))
		if revision > 1 && source.Revision != revision {
			t.Fatalf("etcd stood at revision %d, not %d", revision, source.Revision)
		}

		store.put("drover/live/head", "config", 0)
		store.put("outside//a", "deleted", 0)
		store.DeleteRange([]byte("outside//a"), nil)
		store.put("outside/other", "kept", 9)
		const shift = 1000
		missing := must(source.MissingFrom(must(ReadStore(store.snapshot()))))
		check(missing.AddTo(store.path, shift))
		merged := must(ReadStore(store.path))
		if again := must(source.MissingFrom(merged)); again.Keys()+again.Leases() > 0 {
			t.Fatalf("a second import would add %+v", again)
		}
		exported := filepath.Join(dir, "exported")
		check(merged.SaveAs(exported, 5000))

		store = restore(store.path)
		defer store.stop()
		if all := store.all(); len(all) != len(want)+2 || string(all[0].Value) != "config" {
			t.Fatalf("the store has %v", all)
		}
		next := restore(exported)
		defer next.stop()
		got := slices.DeleteFunc(next.all(), func(kv *mvccpb.KeyValue) bool { return string(kv.Key) == "other" && kv.Lease == 9 })
		for _, kv := range want {
			kv.CreateRevision += shift
			kv.ModRevision += shift
			if kv.Lease != 0 && !slices.Contains(next.lessor.Lookup(lease.LeaseID(kv.Lease)).Keys(), string(kv.Key)) {
				t.Fatalf("%q is not on its lease", kv.Key)
			}
		}
		same := func(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) }
		if !slices.EqualFunc(got, want, same) || next.Rev() != 5000 {
			t.Fatalf("at revision %d it has %v, want %v", next.Rev(), got, want)
		}
	})
}

func TestWhatTheStoreCannotTakeIsNamed(t *testing.T) {
	for want, fill := range map[string]func(etcd){
		`1 key of it with another value or lease: "a"`: func(e etcd) { e.put("a", "2", 0) },
		`1 key of it with another value or lease: "b"`: func(e etcd) { e.put("b", "1", 0) },
		"another lease with the ID 7":                  func(e etcd) { e.put("c", "1", 7) },
		"another lease with the ID 8":                  func(e etcd) { e.grant(8, 61) },
		"negative ID":                                  func(e etcd) { e.put("c", "1", -1) },
		"at most 2 MiB":                                func(e etcd) { e.put("c", strings.Repeat("x", 2<<20), 0) },
	} {
		old, store := open(filepath.Join(t.TempDir(), "db")), open(filepath.Join(t.TempDir(), "db"))
		store.put("outside/a", "1", 0)
		store.put("outside/b", "1", 7)
		store.grant(8, 60)
		fill(old)
		old.put("/fine/a", "1", 5)
		source, present := must(readEtcd(old.snapshot())), must(ReadStore(store.snapshot()))
		if _, err := source.MissingFrom(present); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if part, err := source.Only(config.KeyPrefixes{"/fine/"}).MissingFrom(present); err != nil || part.Keys() != 1 || part.Leases() != 1 {
			t.Errorf("a prefix leaves %+v, %v", part, err)
		}
	}
}

// sample is a snapshot whose history takes many pages.
func sample(t *testing.T) (path string, content []byte) {
	t.Helper()
	e := open(filepath.Join(t.TempDir(), "db"))
	for i := range 300 {
		e.put(fmt.Sprint("key", i), strings.Repeat("v", 100), lease.LeaseID(i%3))
	}
	return e.snapshot(), must(os.ReadFile(e.path))
}

func TestWrongFilesAreNamed(t *testing.T) {
	path, whole := sample(t)
	database := whole[:len(whole)-checksumSize]
	flipped := bytes.Replace(whole, []byte("vvvv"), []byte("vvvw"), 1)
	looped := slices.Clone(database)
	check(member.View(path, func(tx *bolt.Tx) error {
		root := uint64(tx.Bucket(schema.Key.Name()).Root())
		binary.NativeEndian.PutUint64(looped[int(root)*os.Getpagesize()+pageHeaderSize+branchChildAt:], root)
		return nil
	}))
	other := filepath.Join(t.TempDir(), "other")
	check(edit(other, func(*bolt.DB) error { return nil }))
	for _, c := range []struct {
		want    string
		content []byte
	}{
		{"empty", nil},
		{"neither", []byte("cluster: lab\n")},
		{"cut short", whole[:len(whole)-1]},
		{"cut short", whole[:4*os.Getpagesize()]},
		{"checksum does not match", flipped},
		{"used twice", looped},
		{"not a database of etcd", must(os.ReadFile(other))},
	} {
		check(os.WriteFile(path, c.content, 0o600))
		if _, err := readEtcd(path); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// A copy of a database has no checksum, so some damage passes. What passes must be fit for etcd.
func TestDamageIsRefusedOrHarmless(t *testing.T) {
	path, whole := sample(t)
	pages := len(whole) / os.Getpagesize()
	property.Check(t, func(t *rapid.T) {
		damaged := slices.Clone(whole[:len(whole)-checksumSize])
		for range rapid.IntRange(1, 8).Draw(t, "faults") {
			at := rapid.IntRange(0, pages-1).Draw(t, "page")*os.Getpagesize() + rapid.IntRange(0, 600).Draw(t, "offset")
			damaged[at] = rapid.Byte().Draw(t, "byte")
		}
		check(os.WriteFile(path, damaged, 0o600))
		d, err := readEtcd(path)
		if err != nil {
			return
		}
		saved := path + ".saved"
		defer os.Remove(saved)
		check(d.SaveAs(saved, d.Revision+1))
		e := restore(saved)
		defer e.stop()
		if got := len(e.all()); got != d.Keys() {
			t.Fatalf("etcd finds %d of %d keys", got, d.Keys())
		}
	})
}
