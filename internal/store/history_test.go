package store_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/store/wire"
)

// A history is nodes with a first revision, and an outside client for each.
type history struct {
	t       *testing.T
	nodes   []*node
	clients *tls.Config
}

func newHistory(t *testing.T, count int) history {
	h := history{t: t, nodes: newNodes(t, count, settings())}
	h.propose(h.nodes[0], "first")
	h.clients = h.nodes[0].credentials(t, false)
	return h
}

func (h history) propose(n *node, content string) {
	n.await(h.t, "a revision", func(wire.Report) bool {
		return second(n.Propose(h.t.Context(), wire.Proposal{Digest: content, Content: []byte(content)})) == nil
	})
}

func (h history) do(n *node, op clientv3.Op) (response clientv3.OpResponse) {
	h.t.Helper()
	client := n.client(h.t, h.clients)
	defer client.Close()
	n.await(h.t, "an answer", func(wire.Report) bool {
		ctx, cancel := context.WithTimeout(h.t.Context(), 3*time.Second)
		defer cancel()
		var err error
		response, err = client.Do(ctx, op)
		return err == nil
	})
	return response
}

func (h history) put(n *node, key, value string) int64 {
	h.t.Helper()
	return h.do(n, clientv3.OpPut(key, value)).Put().Header.Revision
}

// data is all outside keys, as KEY=VALUE.
func (h history) data(n *node) string {
	h.t.Helper()
	var pairs []string
	for _, kv := range h.do(n, clientv3.OpGet("", clientv3.WithPrefix())).Get().Kvs {
		pairs = append(pairs, fmt.Sprintf("%s=%s", kv.Key, kv.Value))
	}
	return strings.Join(pairs, " ")
}

// ends waits until all nodes are in one whole store of at least this generation, with this head and data.
func (h history) ends(generation int64, head, data string) {
	h.t.Helper()
	first := h.nodes[0]
	for _, n := range h.nodes {
		n.await(h.t, "one store with the head "+head, func(r wire.Report) bool {
			n.mu.Lock()
			defer n.mu.Unlock()
			return r.Store.Generation >= generation && r.Store == first.Report().Store && r.Store.Quorum &&
				len(r.Roles) == len(h.nodes) && r.Store.Survives == (len(h.nodes)-1)/2 && n.head.Digest == head
		})
	}
	for _, n := range h.nodes {
		if got := h.data(n); got != data {
			h.t.Fatalf("%s has %q, want %q", n.inputs.Self.Name, got, data)
		}
	}
}

// keptAside waits until all nodes say where n keeps its diverged data.
func (h history) keptAside(n *node) (path string) {
	h.t.Helper()
	for _, asked := range h.nodes {
		asked.await(h.t, "the warning", func(r wire.Report) bool {
			paths := n.diverged(".db")
			return len(paths) == 1 && slices.ContainsFunc(r.Warnings, func(w api.Warning) bool {
				return w.Code.String() == "store-diverged" && w.Node == n.inputs.Self.Name && strings.Contains(w.Message, paths[0])
			})
		})
	}
	return n.diverged(".db")[0]
}

func (h history) nothingAside(nodes ...*node) {
	h.t.Helper()
	for _, n := range nodes {
		if paths := n.diverged("*"); len(paths) > 0 {
			h.t.Errorf("%s keeps %v", n.inputs.Self.Name, paths)
		}
	}
}

func (n *node) diverged(suffix string) []string {
	return must(filepath.Glob(filepath.Join(n.inputs.Dir, "kept", "2*-diverged"+suffix)))
}

// image copies the folder of a stopped node, and returns what puts the copy back.
func (n *node) image(t *testing.T) (rollBack func()) {
	image := t.TempDir()
	ok(os.RemoveAll(filepath.Join(n.inputs.Dir, "run"))) // sockets
	ok(os.CopyFS(image, os.DirFS(n.inputs.Dir)))
	return func() {
		ok(os.RemoveAll(n.inputs.Dir))
		ok(os.CopyFS(n.inputs.Dir, os.DirFS(image)))
	}
}

func ok(err error) { must(0, err) }

func stop(nodes ...*node) {
	var stopping sync.WaitGroup
	for _, n := range nodes {
		stopping.Go(n.stop)
	}
	stopping.Wait()
}

func start(t *testing.T, nodes ...*node) {
	for _, n := range nodes {
		n.start(t)
	}
}

// rollBack takes images of some nodes, calls meanwhile, stops all nodes and puts the images back.
func (h history) rollBack(nodes []*node, meanwhile func()) {
	stop(nodes...)
	var images []func()
	for _, n := range nodes {
		images = append(images, n.image(h.t))
	}
	start(h.t, nodes...)
	meanwhile()
	stop(h.nodes...)
	for _, putBack := range images {
		putBack()
	}
}

func TestWritesThatARolledBackMajorityLacksAreKeptAside(t *testing.T) {
	h := newHistory(t, 3)
	n1, n2 := h.nodes[0], h.nodes[1]
	var before int64
	h.rollBack(h.nodes[1:], func() {
		h.propose(n1, "confirmed")
		h.propose(n1, "confirmed too")
		before = h.put(n1, "confirmed", "yes")
		h.data(n1)
	})
	start(t, h.nodes[1:]...)
	h.propose(n2, "later")
	// No trace of the writes at which the histories parted is left.
	for range 10 {
		h.put(n2, "later", "no")
	}
	must(n2.client(t, h.clients).Compact(t.Context(), h.put(n2, "later", "yes"), clientv3.WithCompactPhysical()))

	n1.start(t)
	if got := h.data(n1); got != "later=yes" {
		t.Errorf("the first read through n1 gave %q", got)
	}
	h.ends(2, "later", "later=yes")
	kept := h.keptAside(n1)
	h.nothingAside(h.nodes[1:]...)
	if now := h.put(n1, "later", "yes"); now <= before {
		t.Errorf("etcd's revision went from %d to %d", before, now)
	}

	stop(h.nodes...)
	start(t, h.nodes...)
	h.keptAside(n1)
	h.ends(2, "later", "later=yes")
	must(n2.Restore(t.Context(), bytes.NewReader(must(os.ReadFile(kept))), true))
	h.ends(3, "confirmed too", "confirmed=yes")
	h.keptAside(n1)
	ok(os.Rename(kept, filepath.Join(t.TempDir(), "kept.db")))
	for _, n := range h.nodes {
		n.await(t, "no warning", func(r wire.Report) bool { return len(r.Warnings) == 0 })
	}
}

func TestAVoterThatIsAheadIsElectedOrItsWritesAreKept(t *testing.T) {
	h := newHistory(t, 3)
	n1 := h.nodes[0]
	h.rollBack(h.nodes[1:], func() { h.put(n1, "confirmed", "yes") })
	start(t, h.nodes...)
	if h.data(h.nodes[1]) == "" { // n1 was too slow to start
		h.keptAside(n1)
		h.ends(2, "first", "")
		return
	}
	h.ends(1, "first", "confirmed=yes")
	h.nothingAside(h.nodes...)
}

func TestALearnerKeepsWhatItsRolledBackVoterLost(t *testing.T) {
	h := newHistory(t, 2)
	voter, learner := h.nodes[0], h.nodes[1]
	h.rollBack(h.nodes[:1], func() {
		h.put(voter, "confirmed", "yes")
		h.propose(voter, "confirmed")
		learner.await(t, "the write in its database", func(wire.Report) bool {
			return bytes.Contains(must(os.ReadFile(learner.database())), []byte("outside/confirmed"))
		})
	})
	start(t, h.nodes...)
	h.ends(2, "first", "")
	h.keptAside(learner)
}

func TestAMajorityRolledBackToAnEarlierGenerationJoinsTheSurvivor(t *testing.T) {
	h := newHistory(t, 3)
	n1 := h.nodes[0]
	h.rollBack(h.nodes[1:], func() {
		must(n1.Restore(t.Context(), bytes.NewReader(h.snapshot(n1)), true))
		h.ends(2, "first", "")
		h.put(n1, "confirmed", "yes")
	})
	start(t, h.nodes...)
	h.ends(3, "first", "confirmed=yes")
	h.nothingAside(h.nodes...)
}

// foundApart stops all nodes, wipes one, and has it found a store with this first config.
func (h history) foundApart(n *node, config string) {
	stop(h.nodes...)
	ok(os.RemoveAll(n.inputs.Dir))
	all := n.inputs.Nodes
	n.inputs.Nodes, n.inputs.Running = []wire.Node{n.inputs.Self}, wire.Running{}
	n.start(h.t)
	n.await(h.t, "a store", func(r wire.Report) bool { return r.Store.Quorum || second(n.Found(h.t.Context(), true)) == nil })
	h.propose(n, config)
	n.change(func(w *wire.Inputs) { w.Nodes = all })
}

func TestAFirstConfigThatLosesIsKeptAside(t *testing.T) {
	h := newHistory(t, 2)
	n1, stray := h.nodes[0], h.nodes[1]
	h.foundApart(stray, "stray")
	h.clients = stray.credentials(t, false)
	h.put(stray, "k", "v")
	n1.start(t)
	h.ends(2, "stray", "k=v")
	h.keptAside(n1)
}

func TestAStrayStoreWaitsForALargerOneThatHasNoQuorum(t *testing.T) {
	h := newHistory(t, 3)
	n1, n2, stray := h.nodes[0], h.nodes[1], h.nodes[2]
	h.put(n1, "k", "real")
	h.data(n2)
	h.foundApart(stray, "stray")
	h.propose(stray, "stray again")

	n1.start(t)
	stray.await(t, "the advice to wait for n1's store", func(r wire.Report) bool {
		return slices.ContainsFunc(r.Warnings, func(w api.Warning) bool { return strings.Contains(w.Message, "the store of n1 has a quorum") })
	})
	n2.start(t)
	h.ends(2, "first", "k=real")
	h.keptAside(stray)
	h.nothingAside(n1, n2)
}

func (n *node) database() string {
	return must(filepath.Glob(filepath.Join(n.inputs.Dir, "etcd-*/member/snap/db")))[0]
}

// damage changes a value in the database of a running node, as a bad disk might.
func (n *node) damage(value string) {
	data := must(os.ReadFile(n.database()))
	file := must(os.OpenFile(n.database(), os.O_WRONLY, 0))
	defer file.Close()
	for at := bytes.Index(data, []byte(value)); at >= 0; at = bytes.Index(data, []byte(value)) {
		data[at] = '#'
		must(file.WriteAt(data[at:at+1], int64(at)))
	}
}

func TestADamagedLeaderIsOutvotedAndNoWriteIsLost(t *testing.T) {
	h := newHistory(t, 3)
	leader := h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.inputs.Self.Name == h.nodes[0].Report().Store.Leader })]
	sound := slices.DeleteFunc(slices.Clone(h.nodes), func(n *node) bool { return n == leader })
	h.put(leader, "a", "precious")
	// Later writes must go to other pages, or one might replace the damaged page.
	for i := range 8 {
		h.put(leader, fmt.Sprint("filler", i), fmt.Sprint(strings.Repeat(".", 4<<10), "end", i))
	}
	leader.await(t, "a flush", func(wire.Report) bool { return bytes.Contains(must(os.ReadFile(leader.database())), []byte(".end7")) })
	leader.damage("precious")

	client, confirmed := sound[1].client(t, h.clients), []string{}
	for i := 0; !leader.hasJoined(2); i++ {
		if i > 3000 {
			t.Fatalf("the damage is not found: %+v", leader.Report())
		}
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		if key := fmt.Sprintf("k%05d", i); second(client.Put(ctx, key, "")) == nil {
			confirmed = append(confirmed, key+"=")
		}
		cancel()
		time.Sleep(20 * time.Millisecond)
	}
	data := h.data(sound[0])
	h.ends(2, "first", data)
	for _, pair := range append(confirmed, "a=precious") {
		if !strings.Contains(data, pair) {
			t.Fatalf("%.20s is lost", pair)
		}
	}
	h.keptAside(leader)
	h.nothingAside(sound...)
}

// A copy with a lower revision looks as if it only lagged, and nobody writes here.
func TestAMemberThatSilentlyLostItsLastWriteIsOutvoted(t *testing.T) {
	h := newHistory(t, 3)
	follower := h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.inputs.Self.Name != h.nodes[0].Report().Store.Leader })]
	h.put(follower, "k", "last")
	follower.stop()
	db := must(bolt.Open(follower.database(), 0o600, nil))
	ok(db.Update(func(tx *bolt.Tx) error {
		writes := tx.Bucket([]byte("key")).Cursor()
		writes.Last()
		return writes.Delete()
	}))
	ok(db.Close())
	follower.start(t)
	h.ends(2, "first", "k=last")
	h.keptAside(follower)
}

func (n *node) hasJoined(generation int64) bool {
	store := n.Report().Store
	return store.Generation >= generation && store.Quorum
}

func (h history) snapshot(n *node) []byte {
	var snapshot bytes.Buffer
	n.await(h.t, "a snapshot", func(r wire.Report) bool {
		snapshot.Reset()
		return r.Store.Quorum && n.Snapshot(h.t.Context(), &snapshot, false) == nil
	})
	return snapshot.Bytes()
}

// restoreAtOnce restores one snapshot on each node.
func (h history) restoreAtOnce(snapshots ...[]byte) []error {
	errs := make([]error, len(snapshots))
	var restoring sync.WaitGroup
	for i, snapshot := range snapshots {
		restoring.Go(func() { errs[i] = second(h.nodes[i].Restore(h.t.Context(), bytes.NewReader(snapshot), true)) })
	}
	restoring.Wait()
	return errs
}

func TestRestoresOnAllNodesAtOnceEndInOneStore(t *testing.T) {
	h := newHistory(t, 3)
	var snapshots [][]byte
	for i, n := range h.nodes {
		h.put(n, "k", fmt.Sprint(i))
		snapshots = append(snapshots, h.snapshot(n))
	}
	h.put(h.nodes[0], "k", "given up")
	if errs := h.restoreAtOnce(snapshots[0], snapshots[0], snapshots[0]); slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		t.Fatalf("with one snapshot: %v", errs)
	}
	h.ends(2, "first", "k=0")
	h.nothingAside(h.nodes...)

	errs := h.restoreAtOnce(snapshots...)
	data := h.data(h.nodes[0])
	h.ends(3, "first", data)
	for i, err := range errs {
		switch won := data == fmt.Sprint("k=", i); {
		case won && err != nil:
			t.Errorf("the restore of %s failed: %v", data, err)
		case !won && err == nil:
			// Then the winner began only after this one had ended, and has kept it.
			if r := h.nodes[i].Report(); r.Store.Generation < 4 {
				t.Errorf("restore %d succeeded, but the store has %s", i, data)
			}
		case !won && !strings.Contains(err.Error(), "at the same time"):
			t.Errorf("restore %d: %v", i, err)
		}
	}
}
