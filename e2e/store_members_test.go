package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

func TestTheStoreGrowsAndShrinksUnderWrites(t *testing.T) {
	const config = "store: {replace_after: 4s}"
	h := prepare(t, plan{config: config, size: 6})
	n, first := h.nodes, h.nodes[0]
	must(t, first.drover.Configure(h.founded(config, first)))
	first.start()
	h.awaitStore(1, 0, first)
	writes := h.outsider(first.credentials(), first).write()
	grow := func(size int) {
		first.cli("apply", h.file(h.founded(config, n[:size]...)))
		for _, joiner := range n[1:size] {
			if !joiner.drover.Alive() {
				must(t, joiner.drover.Configure(h.founded(config, n[:size]...)))
				joiner.start()
			}
		}
	}

	// The second node dies at each stage of joining, and then cannot be reached.
	for _, stage := range []string{"n2 joined at", "n2 joins the store"} {
		seen := strings.Count(first.log(), stage)
		grow(2)
		labtest.Eventually(t, stage, func() bool { return strings.Count(first.log(), stage) > seen })
		n[1].wipe()
		writes.noneFailed()
	}
	n[1].Nft("table inet block { chain in { type filter hook input priority 0; tcp dport 7643 drop; }; }")
	grow(2)
	labtest.Consistently(t, aWhile, "one voter", func() bool { return first.status().Store.Voters == 1 })
	n[1].Nft("delete table inet block")
	h.awaitStore(1, 1, n[:2]...)
	n[1].PowerOff()
	writes.noneFailed()
	n[1].PowerOn()

	grow(3)
	h.awaitStore(3, 0, n[:3]...)
	grow(5)
	h.awaitStore(5, 0, n[:5]...)
	writes.flows()

	first.cli("forget", "n5", "--yes") // while it runs
	n[4].stop()
	n[3].PowerOff()
	first.cli("forget", "n4", "--yes") // when it is dead
	h.awaitStore(3, 0, n[:3]...)
	first.awaitStatus("three nodes", func(s api.Status) bool { return len(s.Nodes) == 3 })

	n[2].PowerOff()
	first.awaitStatus("that no more may fail", func(s api.Status) bool { return s.Store.Quorum && s.Store.Survives == 0 })
	n[5].start() // blank, with another name and an old file
	h.awaitStore(3, 0, first, n[1], n[5])
	writes.noneLost()
}

func TestManyJoinAtOnceAndOneDiesJoining(t *testing.T) {
	h := prepare(t, plan{size: 7})
	first := h.nodes[0]
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.founded("store: {replace_after: 2s}", first)))
	}
	first.start()
	h.awaitStore(1, 0, first)
	for _, n := range h.nodes[1:] {
		n.start()
	}
	var victim *node
	labtest.Eventually(t, "a learner", func() bool {
		i := slices.IndexFunc(h.nodes, func(n *node) bool { return strings.Contains(first.log(), n.Name+" joins the store") })
		victim = h.nodes[max(i, 0)]
		return i >= 0
	})
	victim.PowerOff()
	h.awaitStore(5, 0, h.except(victim)...)
	for _, n := range h.except(victim) {
		if strings.Contains(n.log(), "store-restarted") {
			t.Errorf("the store process of %s ended", n.Name)
		}
	}
}

func TestWipedNodesRejoinAndNeverOverwrite(t *testing.T) {
	h := stored(t, plan{discover: true})
	before, credentials := h.awaitStore(3, 0), h.nodes[0].credentials()
	writes := h.outsider(credentials, h.nodes...).write()
	for _, n := range h.nodes {
		n.wipe()
		n.start()
		n.awaitStatus("a vote", func(s api.Status) bool { return slices.Contains(h.withRole(s, api.StoreVoter), n) })
		h.awaitStore(3, 0)
	}
	writes.noneLost()

	survivor := h.nodes[0]
	h.outsider(credentials, survivor).put("kept", "yes")
	for _, n := range h.except(survivor) {
		n.wipe()
	}
	for _, n := range h.except(survivor) {
		n.start()
		n.awaitStatus("the old store", func(s api.Status) bool { return s.Store.ID == before.Store.ID })
	}
	labtest.Consistently(t, aWhile, "no quorum", func() bool { return !h.nodes[1].status().Store.Quorum })
	says(t, h.nodes[1].refuses("store", "found"), "recover")
	says(t, h.nodes[1].refuses("store", "recover"), "no copy")
	survivor.cli("store", "recover", "--yes")
	h.awaitStore(3, 0)
	h.outsider(credentials, h.nodes[2]).expect("kept", "yes")
}

func TestAddressesChangeUnderTheStore(t *testing.T) {
	h := stored(t, plan{config: oneAddress, discover: true})
	before, credentials := h.awaitStore(3, 0), h.nodes[0].credentials()
	h.outsider(credentials, h.nodes[0]).put("kept", "yes")
	// The last round also puts the nodes' addresses above the floating one.
	for _, numbers := range [][]uint8{{31}, {12, 31}, {141, 142, 143}} {
		changed := h.nodes[:len(numbers)]
		for _, n := range changed {
			n.PowerOff()
		}
		for i, n := range changed {
			n.Renumber(uint8(200 + i)) // out of each other's way
		}
		for i, n := range changed {
			n.Renumber(numbers[i])
			n.PowerOn()
			n.start()
		}
		if now := h.awaitStore(3, 0).Store; now.ID != before.Store.ID || now.Generation != 1 {
			t.Fatalf("after moving to %v, the store is %+v", numbers, now)
		}
		h.outsider(credentials, h.nodes[0]).expect("kept", "yes")
	}
	holder := h.holder(front)
	holder.kill()
	holder.start()
	h.awaitStore(3, 0)
	members, err := h.outsider(credentials, h.nodes[0]).MemberList(patiently(t))
	must(t, err)
	if strings.Contains(fmt.Sprint(members.Members), front.String()) {
		t.Errorf("a member has the floating address: %v", members.Members)
	}
	for _, n := range h.nodes {
		if strings.Contains(n.log(), "leaves the store") {
			t.Errorf("a change of address or a reboot changed the members; see the log of %s", n.Name)
		}
	}
}

func TestACopiedDataFolderIsRefused(t *testing.T) {
	h := prepare(t, plan{size: 4})
	clone, originals := h.nodes[0], h.nodes[1:] // the copy has the lower address
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.founded("", originals...)))
	}
	for _, n := range originals {
		n.start()
	}
	h.awaitStore(3, 0, originals...)
	source := originals[0]
	source.stop()
	must(t, exec.Command("cp", "-a", source.drover.DataDir(), clone.drover.DataDir()).Run())
	source.start()
	h.awaitStore(3, 0, originals...)
	writes := h.outsider(source.credentials(), source).write()
	time.Sleep(6 * time.Second) // the original is now plainly the older

	clone.start()
	h.warns(clone, "its data folder is a copy of that of the node at "+source.IP().String())
	originals[1].awaitWarning("duplicate-id", nil)
	h.awaitStore(3, 0, originals[1], originals[2], source)
	writes.noneLost()
}

func TestWhereMovesTheStoreAndZonesSpreadIt(t *testing.T) {
	config := func(role string) string {
		return `
labels:
  "n[123]": {role: old}
  "n[456]": {role: new, zone: a}
  n6: {zone: b}
  n7: {role: new, zone: c}
store: {where: {role: ` + role + "}}"
	}
	h := prepare(t, plan{config: config("old"), size: 7})
	h.start()
	if voters := h.withRole(h.awaitStore(3, 0), api.StoreVoter); !slices.Equal(voters, h.nodes[:3]) {
		t.Fatalf("the voters are %v", voters)
	}
	n1 := h.nodes[0]
	store := h.outsider(n1.credentials(), n1)
	writes, events := store.write(), store.Watch(t.Context(), "after")

	file := h.file(h.render(config("new")))
	says(t, n1.cli("plan", file), "the store may run on n4, n5, n6, n7 instead of n1, n2, n3")
	n1.cli("apply", file)
	n1.awaitStatus("a voter in each zone, and none elsewhere", func(s api.Status) bool {
		voters := h.withRole(s, api.StoreVoter)
		return len(voters) == 3 && slices.Contains(h.nodes[3:5], voters[0]) && slices.Equal(voters[1:], h.nodes[5:])
	})
	h.awaitStore(3, 1)
	writes.noneLost()
	store.put("after", "the move")
	select {
	case response := <-events:
		if len(response.Events) != 1 {
			t.Errorf("the watch broke: %v", response.Err())
		}
	case <-patiently(t).Done():
		t.Error("the watch fell silent")
	}
}

func TestFoundingWaitsForAllAndOneOfTwoStoresSurvives(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	h.Partition(hostsOf(n1), hostsOf(n2, n3))
	h.start()
	h.warns(n2, "founding waits for "+n1.IP().String())
	h.served(h.from(h.client, front))
	labtest.Consistently(t, aWhile, "no store", func() bool { return n1.status().Store.ID+n2.status().Store.ID == "" })

	// An operator overrules both sides.
	says(t, n1.refuses("store", "found"), "--yes")
	n1.cli("store", "found", "--yes")
	n2.cli("store", "found", "--yes")
	h.awaitStore(1, 1, n2, n3)
	credentials := n2.credentials()
	h.outsider(credentials, n2).put("side", "n2")
	h.outsider(n1.credentials(), n1).put("side", "n1")
	h.Heal()
	kept := h.divergedSnapshot(n1)
	h.awaitStore(3, 0)
	for _, n := range h.nodes {
		h.outsider(credentials, n).expect("side", "n2")
	}
	n1.cli("store", "restore", "--yes", kept)
	h.awaitStore(3, 0)
	h.outsider(n3.credentials(), n3).expect("side", "n1")
}
