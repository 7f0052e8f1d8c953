package e2e

import (
	"context"
	"crypto/tls"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/lab/cluster"
	"drover/internal/lab/labtest"
)

// stored starts a cluster and waits until its store is whole.
func stored(t *testing.T, p plan) *herd {
	t.Helper()
	h := prepare(t, p)
	h.start()
	voters := min(5, (len(h.nodes)-1)|1)
	h.awaitStore(voters, min(1, len(h.nodes)-voters))
	return h
}

// awaitStore waits until the given nodes, or all, share a healthy store of this shape.
func (h *herd) awaitStore(voters, learners int, nodes ...*node) api.Status {
	h.t.Helper()
	if len(nodes) == 0 {
		nodes = h.nodes
	}
	var members []*cluster.Node
	for _, n := range nodes {
		members = append(members, n.drover)
	}
	status, err := cluster.AwaitStore(patiently(h.t), voters, learners, members...)
	must(h.t, err)
	return status
}

// withRole lists the nodes that have a role in the store.
func (h *herd) withRole(status api.Status, role api.StoreRole) []*node {
	return slices.DeleteFunc(slices.Clone(h.nodes), func(n *node) bool {
		return !slices.ContainsFunc(status.Nodes, func(m api.Node) bool { return m.Name == n.Name && m.Store == role })
	})
}

// founded is a config whose founders are only some of the nodes.
func (h *herd) founded(config string, founders ...*node) string {
	few := *h
	few.nodes = founders
	return few.render(config)
}

// file puts a config where a user would edit it, and returns its path.
func (h *herd) file(config string) string {
	h.t.Helper()
	h.write("next.yaml", config)
	return filepath.Join(h.Dir(), "next.yaml")
}

func (n *node) status() api.Status {
	n.t.Helper()
	status, err := n.drover.Ask(patiently(n.t))
	must(n.t, err)
	return status
}

func (n *node) awaitWarning(code string, about *node) {
	n.t.Helper()
	n.awaitStatus("the warning "+code, func(s api.Status) bool { return warned(s, code, about) })
}

// warned reports whether a status has a warning about a node, or about any if nil.
func warned(s api.Status, code string, about *node) bool {
	return slices.ContainsFunc(s.Warnings, func(w api.Warning) bool { return w.Code.String() == code && (about == nil || w.Node == about.Name) })
}

// wipe kills the node and empties its data folder.
func (n *node) wipe() {
	n.t.Helper()
	n.PowerOff()
	must(n.t, os.RemoveAll(n.drover.DataDir()))
	n.PowerOn()
}

func (n *node) signalStore(sig syscall.Signal) {
	n.t.Helper()
	pids, err := n.drover.Stores()
	must(n.t, err)
	for _, pid := range pids {
		must(n.t, syscall.Kill(pid, sig))
	}
}

func (n *node) credentials() *tls.Config {
	n.t.Helper()
	credentials, err := n.drover.Credentials()
	must(n.t, err)
	return credentials
}

// An outsider is a client of the store's gateway, on the client host.
type outsider struct {
	*clientv3.Client
	t *testing.T
}

func (h *herd) outsider(credentials *tls.Config, through ...*node) outsider {
	h.t.Helper()
	var addrs []netip.Addr
	for _, n := range through {
		addrs = append(addrs, n.IP())
	}
	client, err := cluster.StoreClient(h.client.Host, credentials, addrs...)
	must(h.t, err)
	h.t.Cleanup(func() { client.Close() })
	return outsider{client, h.t}
}

// do repeats an operation until it succeeds.
func (o outsider) do(op clientv3.Op) (response clientv3.OpResponse) {
	o.t.Helper()
	labtest.Eventually(o.t, "the store to answer", func() bool {
		ctx, cancel := context.WithTimeout(o.t.Context(), 3*time.Second)
		defer cancel()
		var err error
		response, err = o.Do(ctx, op)
		return err == nil
	})
	return response
}

// put returns the revision of the write.
func (o outsider) put(key, value string) int64 {
	o.t.Helper()
	return o.do(clientv3.OpPut(key, value)).Put().Header.Revision
}

func (o outsider) expect(key, value string) {
	o.t.Helper()
	if kvs := o.do(clientv3.OpGet(key)).Get().Kvs; len(kvs) != 1 || string(kvs[0].Value) != value {
		o.t.Fatalf("the store has %v under %q, want %q", kvs, key, value)
	}
}

// A writer writes without pause until the test ends.
type writer struct {
	*cluster.Writer
	t *testing.T
}

func (o outsider) write() writer {
	o.t.Helper()
	o.put("ready", "")
	w := writer{cluster.Write(o.Client), o.t}
	o.t.Cleanup(w.Stop)
	return w
}

// flows waits for some more writes to succeed.
func (w writer) flows() {
	w.t.Helper()
	want := w.Acknowledged() + 10
	labtest.Eventually(w.t, "writes to succeed", func() bool { return w.Acknowledged() >= want })
}

func (w writer) noneFailed() {
	w.t.Helper()
	w.flows()
	if len(w.Failures()) > 0 {
		w.t.Fatalf("writes failed: %v", w.Failures())
	}
}

func (w writer) noneLost() {
	w.t.Helper()
	w.flows()
	lost, err := w.Lost(patiently(w.t))
	w.t.Logf("%d writes were acknowledged, and %d failed", w.Acknowledged(), len(w.Failures()))
	if err != nil || len(lost) > 0 {
		w.t.Fatalf("acknowledged writes are lost: %v, %v", lost, err)
	}
}

func says(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("want %q in:\n%s", word, text)
		}
	}
}
