package revision

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"drover/internal/api"
)

// node plays the keeper's part against a store that is one revision.
type node struct {
	State
	files, running string
	head           *api.Revision
}

// plain is a config that names no file.
func plain(digest string) Files { return Files{digest, digest} }

func (n *node) propose(digest string) {
	if n.head.Digest != digest {
		*n.head = api.Revision{Number: n.head.Number + 1, Digest: digest}
	}
}

func (n *node) start() {
	if n.Changed(plain(n.files), plain(n.running)) {
		n.State, n.running = n.Started(plain(n.files)), n.files
	}
}

func (n *node) hear(leads bool) {
	var action Action
	switch n.State, action = n.Heard(*n.head, n.running, leads); action {
	case Follow:
		n.running = n.head.Digest
	case Propose:
		n.propose(n.running)
		n.hear(leads)
	}
}

func (n *node) reload(quorum bool) {
	if !n.Changed(plain(n.files), plain(n.running)) {
		return
	}
	if n.Seen = plain(n.files); quorum {
		n.propose(n.files)
		n.hear(false)
	} else {
		n.State, n.running = n.RunsAlone(n.files), n.files
	}
}

func cluster() (nodes [3]*node) {
	head := new(api.Revision)
	for i := range nodes {
		nodes[i] = &node{files: "a", head: head}
		nodes[i].start()
		nodes[i].hear(i == 0)
	}
	return nodes
}

func expect(t *testing.T, n *node, running string, number int64, drifted bool) {
	t.Helper()
	if n.running != running || n.head.Number != number || n.Drifted() != drifted {
		t.Fatalf("runs %q at revision %d, drifted %v; want %q, %d, %v", n.running, n.head.Number, n.Drifted(), running, number, drifted)
	}
}

func TestAStartAppliesChangedFilesUnlessTheClusterMovedOn(t *testing.T) {
	n := cluster()
	n[0].files, n[1].files = "b", "c"
	n[0].start()
	n[1].start()
	expect(t, n[1], "c", 1, true)
	n[0].hear(false)
	expect(t, n[0], "b", 2, false)
	n[1].hear(true)
	expect(t, n[1], "b", 2, true)
}

func TestABlankJoinerFollows(t *testing.T) {
	joiner := &node{files: "z", head: cluster()[0].head}
	joiner.start()
	joiner.hear(true)
	expect(t, joiner, "a", 1, true)
}

func TestALocalChangeLastsUntilTheNextRevision(t *testing.T) {
	n := cluster()
	n[0].files = "b"
	n[0].reload(false)
	n[0].start()
	n[0].hear(true)
	expect(t, n[0], "b", 1, true)
	n[1].propose("c")
	n[0].hear(true)
	expect(t, n[0], "c", 2, true)
}

func TestOnlyAnEditMakesARevision(t *testing.T) {
	for seed := range uint64(300) {
		random, nodes, edits := rand.New(rand.NewPCG(seed, 0)), cluster(), int64(0)
		for range 60 {
			switch n := nodes[random.IntN(3)]; random.IntN(8) {
			case 0:
				edits++
				n.files = fmt.Sprint("edit ", edits)
			case 1, 2:
				n.start()
			case 3, 4:
				n.reload(random.IntN(3) > 0)
			default:
				n.hear(random.IntN(2) == 0)
			}
		}
		if made := nodes[0].head.Number - 1; made > edits {
			t.Fatalf("seed %d: %d edits made %d revisions", seed, edits, made)
		}
		nodes[0].propose("last")
		for _, n := range nodes {
			if n.hear(false); n.running != "last" || n.Local {
				t.Fatalf("seed %d: a node ends on %q, local %v", seed, n.running, n.Local)
			}
		}
	}
}

func TestARenewedCertificateCountsOnlyBesideTheCurrentConfig(t *testing.T) {
	s, renewed := State{Seen: Files{"a and cert 1", "a"}}, Files{"a and cert 2", "a"}
	if !s.Changed(renewed, s.Seen) {
		t.Error("it is not applied on a node that runs its own config file")
	}
	if s.Changed(renewed, Files{"b and cert 1", "b"}) {
		t.Error("it takes the cluster back to an old config file")
	}
}
