package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/store/member"
)

// divergedSnapshot waits until all nodes warn of what n has kept aside, and returns that.
func (h *herd) divergedSnapshot(n *node) string {
	h.t.Helper()
	var paths []string
	labtest.Eventually(h.t, n.Name+" to keep its data aside", func() bool {
		paths, _ = filepath.Glob(filepath.Join(n.drover.DataDir(), "store/kept/2*-diverged.db"))
		return len(paths) > 0
	})
	for _, asked := range h.nodes {
		h.warns(asked, paths[0])
	}
	return paths[0]
}

func TestANodeThatWasCutOffKeepsWhatARollbackLost(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	credentials, image := n1.credentials(), filepath.Join(h.Dir(), "image")
	n2.PowerOff()
	n3.PowerOff()
	must(t, exec.Command("cp", "-a", n3.drover.DataDir(), image).Run())
	n3.PowerOn()
	n3.start()
	store := h.outsider(credentials, n1)
	store.put("k", "confirmed")
	n1.awaitStatus("a quorum", func(s api.Status) bool { return s.Store.Quorum })
	n1.cli("apply", h.file(h.render(second("81"))))

	n3.PowerOff()
	must(t, os.RemoveAll(n3.drover.DataDir()))
	must(t, os.Rename(image, n3.drover.DataDir()))
	n2.PowerOn()
	n3.PowerOn()
	h.Partition(hostsOf(n1), hostsOf(n2, n3))
	n2.start()
	n3.start()
	h.outsider(credentials, n2).put("k", "later")
	h.Heal()

	kept := h.divergedSnapshot(n1)
	if got := h.awaitStore(3, 0); got.Store.Generation < 2 || got.Revision != 1 {
		t.Fatalf("revision %d of the store %+v", got.Revision, got.Store)
	}
	store.expect("k", "later")
	h.runs(oneAddress, h.nodes...)

	plain := filepath.Join(h.Dir(), "plain.db")
	says(t, n1.refuses("store", "snapshot", "--plain", "--from", n1.drover.ConfigFile(), plain), "not a whole snapshot")
	n1.cli("store", "snapshot", "--plain", "--from", kept, plain)
	contents, err := member.Inspect(plain, "outside/")
	must(t, err)
	if string(contents.Values["outside/k"]) != "confirmed" {
		t.Errorf("the kept data is %q", contents.Values)
	}

	says(t, n1.cli("store", "restore", "--yes", kept), "restored")
	h.awaitStore(3, 0)
	store.expect("k", "confirmed")
	h.runs(second("81"), h.nodes...)
}

// One node is still of the previous release.
func TestRestoresOnBothSidesOfAPartitionEndInOneStore(t *testing.T) {
	h := stored(t, plan{config: oneAddress, previous: true})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	credentials, snapshot := n1.credentials(), filepath.Join(h.Dir(), "snapshot.db")
	n1.cli("store", "snapshot", snapshot)
	n1.upgrade()
	n2.upgrade()
	h.awaitStore(3, 0)

	h.Partition(hostsOf(n1), hostsOf(n2, n3))
	n1.awaitWarning("store-no-quorum", nil)
	for _, n := range []*node{n1, n2} {
		n.cli("store", "restore", "--yes", snapshot)
		h.outsider(credentials, n).put("side", n.Name)
	}
	h.awaitStore(1, 1, n2, n3)
	h.Heal()

	h.divergedSnapshot(n1)
	if got := h.awaitStore(3, 0).Store; got.Generation != 3 {
		t.Errorf("the store is %+v", got)
	}
	for _, n := range h.nodes {
		h.outsider(credentials, n).expect("side", "n2")
	}
	if warned(n1.status(), "store-diverged", n2) {
		t.Error("the side that survived has kept data aside")
	}
}

func TestACutOffLearnerAndPlainMemberEndOnlyTheStreamsThatRequireALeader(t *testing.T) {
	h := prepare(t, plan{config: "labels: {\"n[12]\": {store: here}}\nstore: {where: {store: here}}", size: 3})
	h.start()
	status := h.awaitStore(1, 1)
	voter, credentials := h.withRole(status, api.StoreVoter)[0], h.nodes[0].credentials()
	h.cutOff(voter, h.except(voter), func(n *node) outsider { return h.outsider(credentials, n) })
}

func TestACutOffVoterEndsOnlyTheStreamsThatRequireALeader(t *testing.T) {
	h := stored(t, plan{})
	credentials := h.nodes[0].credentials()
	h.cutOff(h.nodes[0], h.nodes[1:], func(n *node) outsider { return h.outsider(credentials, n) })
}

// cutOff parts some nodes from the rest and from each other, under their clients' streams.
func (h *herd) cutOff(rest *node, nodes []*node, through func(*node) outsider) {
	t := h.t
	ctx, cancel := context.WithTimeout(t.Context(), 3*labtest.Patience)
	defer cancel()
	led := clientv3.WithRequireLeader(ctx)
	writer := through(rest)
	from := clientv3.WithRev(writer.put("other", "") + 1)
	lease, err := writer.Grant(ctx, 600)
	must(t, err)
	type streams struct {
		store           outsider
		strict, patient clientv3.WatchChan
		keepAlive       pb.Lease_LeaseKeepAliveClient
	}
	var all []streams
	for _, n := range nodes {
		s := streams{store: through(n)}
		s.store.put("other", "")
		s.strict, s.patient = s.store.Watch(led, "k", clientv3.WithCreatedNotify()), s.store.Watch(ctx, "k", from)
		<-s.strict
		s.keepAlive, err = pb.NewLeaseClient(s.store.ActiveConnection()).LeaseKeepAlive(led)
		must(t, err)
		must(t, s.keepAlive.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease.ID)}))
		_, err = s.keepAlive.Recv()
		must(t, err)
		all = append(all, s)
	}

	h.Partition(hostsOf(rest), hostsOf(nodes...))
	h.Partition(hostsOf(nodes[0]), hostsOf(nodes[1]))
	var patient []clientv3.WatchChan
	for i, s := range all {
		noLeader := func(what string, err error) {
			if !errors.Is(rpctypes.Error(err), rpctypes.ErrNoLeader) {
				t.Fatalf("%s through %s ended with %v", what, nodes[i].Name, err)
			}
		}
		ended := <-s.strict
		noLeader("a watch", ended.Err())
		refused := <-s.store.Watch(led, "k")
		noLeader("a new watch", refused.Err())
		noLeader("a keep-alive", endOfKeepAlive(led, s.store, s.keepAlive))
		// Watch returns only once a voter has the watch.
		late, store := make(chan clientv3.WatchResponse, 1), through(nodes[i])
		go func() { late <- <-store.Watch(ctx, "k", from) }()
		patient = append(patient, s.patient, late)
	}

	h.Heal()
	writer.put("k", "after")
	for i, events := range patient {
		if response := <-events; len(response.Events) != 1 {
			t.Errorf("watch %d, which requires no leader, ended with %v", i, response.Err())
		}
	}
}

// endOfKeepAlive opens a stream that breaks anew, as etcd's client does, until it is told "no leader".
func endOfKeepAlive(ctx context.Context, store outsider, stream pb.Lease_LeaseKeepAliveClient) (err error) {
	for err == nil {
		if _, err = stream.Recv(); !errors.Is(rpctypes.Error(err), rpctypes.ErrNoLeader) {
			stream, err = pb.NewLeaseClient(store.ActiveConnection()).LeaseKeepAlive(ctx)
		}
	}
	return err
}
