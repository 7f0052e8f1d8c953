package e2e

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

// keptConfig has one of each thing that a cluster keeps. Its replica has no user,
// and works on files that only their owner may open.
const keptConfig = `
addresses: {front: 198.51.100.100}
dns:
  listen: front:53
  zones: {lab.example: {file: $DIR/lab.zone, names: {edition: 192.0.2.%d}}}
balancers:
  web: {listen: "front:80", backends: ["$WEB"]}
  secure: {listen: "front:443", backends: ["$WEB"], tls: {certificates: $DIR/site.pem}}
services:
  db:
    data: true
    stop_timeout: 1s
    command:
      - sh
      - -ec
      - |
        umask 077; cd "${DATA_DIR}"; mkdir -p tables; cd tables
        [ -e seed ] || cat /proc/sys/kernel/random/uuid >seed
        while :; do cp seed next; mv next row; cat row >>log; sleep 0.5; done
`

// An heirloom is a cluster of the previous release, with all that it must keep.
type heirloom struct {
	*herd
	authority pki.Identity
	revisions []string // the text of each
	log       string   // the path of what the replica writes
	logged    string
}

func TestClusterOfThePreviousReleaseLosesNothing(t *testing.T) {
	h := foundHeirloom(t)
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	store := h.outsider(n1.credentials(), h.nodes...)
	store.put("key", "in the snapshot")
	h.apply(n2)
	snapshot, inSnapshot := filepath.Join(h.Dir(), "snapshot.db"), len(h.revisions)
	n3.cli("store", "snapshot", snapshot)
	store.put("key", "later")

	t.Log("upgrading node by node")
	unnoticed, writes := h.calm(), store.write()
	n1.upgrade()
	h.intact()
	h.apply(n3)
	n2.upgrade()
	h.intact()
	h.apply(n1)
	n3.upgrade()
	h.intact()
	unnoticed()
	writes.flows()

	t.Log("restarting cold")
	for _, n := range h.nodes {
		n.PowerOff()
	}
	for _, n := range h.nodes {
		n.PowerOn()
	}
	h.start()
	h.intact()
	writes.noneLost()
	store.expect("key", "later")

	t.Log("restoring the previous release's snapshot")
	n2.cli("store", "restore", "--yes", snapshot)
	h.revisions = h.revisions[:inSnapshot]
	h.intact()
	store.expect("key", "in the snapshot")
	store.put("key", "after the restore")
	h.apply(n3)
	h.intact()
}

func foundHeirloom(t *testing.T) *heirloom {
	h := &heirloom{herd: prepare(t, plan{previous: true}), authority: pki.NewAuthority("lab")}
	h.write("site.pem", string(h.authority.Issue("www.lab.example").PEM()))
	h.write("lab.zone", "$TTL 60\nprinter A 192.0.2.50\n")
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.edition(1)))
	}
	h.revisions = []string{h.edition(1)}
	h.start()
	replica := h.awaitReplica()
	h.log = filepath.Join(h.named(replica.Node).drover.DataDir(), "replica-data/db", strconv.Itoa(replica.Index), "tables/log")
	h.intact()
	return h
}

func (h *heirloom) edition(number int) string { return h.render(fmt.Sprintf(keptConfig, number)) }

// apply makes the next revision from a node.
func (h *heirloom) apply(from *node) {
	h.t.Helper()
	h.awaitStore(3, 0)
	text := h.edition(len(h.revisions) + 1)
	from.cli("apply", h.file(text))
	h.revisions = append(h.revisions, text)
}

func (h *heirloom) awaitReplica() api.Replica {
	h.t.Helper()
	ready := func(s api.Service) bool { return len(s.Replicas) == 1 && s.Replicas[0].State == "ready" }
	return h.nodes[0].awaitService("db", "ready", ready).Replicas[0]
}

// intact fails the test unless all nodes have every revision and serve the last,
// and the replica goes on with the data that it had.
func (h *heirloom) intact() {
	h.t.Helper()
	last := len(h.revisions)
	for _, n := range h.nodes {
		n.awaitStatus(fmt.Sprint("revision ", last), func(s api.Status) bool { return s.Revision == int64(last) })
	}
	h.awaitStore(3, 0)
	h.settle()
	for i, want := range h.revisions {
		for _, n := range h.nodes {
			if got := n.cli("config", strconv.Itoa(i+1)); got != want {
				h.t.Fatalf("%s has this as revision %d:\n%s", n.Name, i+1, got)
			}
		}
	}
	h.awaitDig(h.client, front, fmt.Sprint("192.0.2.", last), "edition.lab.example")
	h.awaitDig(h.client, front, "192.0.2.50", "printer.lab.example")
	conn, err := h.client.Dial(patiently(h.t), "tcp", netip.AddrPortFrom(front, 443).String())
	must(h.t, err)
	defer conn.Close()
	must(h.t, tls.Client(conn, &tls.Config{ServerName: "www.lab.example", RootCAs: h.authority.Pool()}).HandshakeContext(patiently(h.t)))
	h.awaitReplica()
	h.awaitRow()
}

// awaitRow waits until the replica has read its seed and written it once more.
func (h *heirloom) awaitRow() {
	h.t.Helper()
	read := func() string {
		text, _ := os.ReadFile(h.log) // it is missing at first
		return string(text)
	}
	before := read()
	labtest.Eventually(h.t, "the replica to write", func() bool { return len(read()) > len(before) })
	now := read()
	seed, _, _ := strings.Cut(now, "\n")
	if !strings.HasPrefix(now, h.logged) || !strings.HasSuffix(now, seed+"\n") {
		h.t.Fatalf("the replica's data was:\n%s\nand is:\n%s", h.logged, now)
	}
	h.logged = now
}
