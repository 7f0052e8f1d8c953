package floating

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/notice"
)

func TestOnlyTheHolderHasItsWorkerChecked(t *testing.T) {
	c := start(t, 3, oneAddress)
	holder := c.holder()
	for _, n := range c.nodes {
		c.eventually("all to agree", func() bool {
			a, checks := n.seen().Addresses[0], look(n, func() bool { return len(n.held) == 1 })
			return a.Holder == holder.member.Name && len(a.Standbys) == 2 && checks == (n == holder)
		})
	}
}

func TestSilentHolderIsReplaced(t *testing.T) {
	c := start(t, 2, oneAddress)
	old := c.holder()
	old.change(func() { old.silent = true })
	next := c.holder(c.except(old)...)
	next.awaitEvent("took front from " + old.member.Name + ": the holder stopped answering")
	if next.seen().Hears(old.member.ID) || !next.seen().Hears(next.member.ID) {
		t.Error("it is wrong about who is present")
	}
}

func TestBrokenWorkerMovesTheAddressAndSaysWhy(t *testing.T) {
	c := start(t, 2, oneAddress)
	old := c.holder()
	old.change(func() { old.health.Broken = "its worker is stuck" })
	next := c.holder(c.except(old)...)
	old.awaitEvent("handed front to " + next.member.Name + ": its worker is stuck")
	if own := old.seen().Own["front"]; own.Unfit != "its worker is stuck" {
		t.Errorf("it says %+v", own)
	}
}

func TestMoveDrainsUntilTheConnectionsEnd(t *testing.T) {
	c := start(t, 3, oneAddress)
	old := c.holder()
	next := c.except(old)[1]
	old.change(func() { old.state.Connections = 2 })
	move, err := old.Move(t.Context(), "198.51.100.100", next.member.ID)
	c.must(err)
	if move.To != next.member.Name || next.want().Mode != address.Held || old.want().Mode != address.Draining {
		t.Fatalf("after %+v, the modes are %d and %d", move, old.want().Mode, next.want().Mode)
	}
	old.change(func() { old.state.Connections = 0 })
	old.awaitEvent("let go of front: the drain is over")

	_, err = old.Move(t.Context(), "front", 0)
	if !errors.Is(err, election.ErrNotHolder) {
		t.Errorf("a standby's move: %v", err)
	}
	_, err = next.Move(t.Context(), "back", 0)
	if !strings.Contains(fmt.Sprint(err), `no address named "back"`) {
		t.Errorf("an unknown address's move: %v", err)
	}
}

func TestLastNodeToBeDrainedKeepsTheAddress(t *testing.T) {
	c := start(t, 2, oneAddress)
	first := c.holder()
	last := c.except(first)[0]
	result, err := first.SetDrained(t.Context(), true)
	if err != nil || len(result.Moves) != 1 || result.Moves[0].To != last.member.Name {
		t.Fatalf("the first: %+v, %v", result, err)
	}
	result, err = last.SetDrained(t.Context(), true)
	if err != nil || !slices.Equal(result.Kept, []string{"front"}) {
		t.Fatalf("the last: %+v, %v", result, err)
	}
}

func TestLeaveHandsOverAndLaterCallsFail(t *testing.T) {
	c := start(t, 2, oneAddress)
	old := c.holder()
	c.must(old.Leave(t.Context()))
	next := c.except(old)[0]
	if next.want().Mode != address.Held {
		t.Error("it has left before its successor holds the address")
	}
	old.stop()
	next.awaitEvent(old.member.Name + " has stopped")
	_, err := old.Snapshot(t.Context())
	if !errors.Is(err, errStopped) {
		t.Errorf("a call after the stop: %v", err)
	}
}

func TestRenamedAddressWithOtherIPsStaysPut(t *testing.T) {
	c := start(t, 2, oneAddress)
	holder := c.holder()
	term := holder.want().Term
	for _, ips := range []string{"198.51.100.100, 198.51.100.99", "198.51.100.99"} {
		for _, n := range c.nodes {
			c.must(n.Configure(t.Context(), c.parse("addresses: {back: {ip: ["+ips+"]}}")))
		}
	}
	c.eventually("the standby to follow", func() bool { return c.except(holder)[0].seen().Holders["back"] == holder.member.ID })
	if want := holder.want(); want.Mode != address.Held || want.Term != term || want.IPs[0] != netip.MustParseAddr("198.51.100.99") {
		t.Errorf("the holder wants %+v", want)
	}
}

func TestNextKeeperGoesOnHolding(t *testing.T) {
	c := start(t, 2, oneAddress)
	holder := c.holder()
	var handoff *Handoff
	failed := errors.New("exec failed")
	err := holder.Suspend(t.Context(), func(h *Handoff) error {
		handoff = h
		holder.change(func() { holder.silent = true }) // an exec says no farewell
		return failed
	})
	if !errors.Is(err, failed) {
		t.Fatal(err)
	}
	holder.stop()
	holder.change(func() { holder.silent = false })
	holder.run(c.parse(oneAddress), handoff)
	if now := c.holder(); now != holder {
		t.Errorf("%s holds it", now.member.Name)
	}
}

func TestHolderWithoutACarrierIsMutedUntilItHasAsked(t *testing.T) {
	c := start(t, 2, oneAddress)
	holder := c.holder()
	standby := c.except(holder)[0]
	standby.change(func() { standby.state.Problem = "no carrier" })
	c.eventually("no standby", func() bool { return len(holder.seen().Addresses[0].Standbys) == 0 })
	holder.change(func() { holder.state.Problem = "no carrier" })
	c.eventually("the mute", func() bool { return holder.want().Mode == address.Offered && holder.want().Hushed })
	holder.change(func() { holder.state.Problem = "" })
	c.holder(holder)
}

func TestStrangerIsNamed(t *testing.T) {
	c := start(t, 1, oneAddress)
	n := c.nodes[0]
	n.change(func() {
		n.state.Stranger, n.state.StrangerIP = "02:00:00:00:00:09", netip.MustParseAddr("198.51.100.100")
	})
	n.awaitWarning(notice.AddressInUse, "02:00:00:00:00:09")
}

func TestNotifyFollowsTheStateInOrder(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	c := start(t, 1, fmt.Sprintf("addresses: {front: {ip: 198.51.100.100, notify: [sh, -c, 'echo $3 $DROVER_REASON >>%s', sh]}}", log))
	n := c.nodes[0]
	told := func(want string) {
		t.Helper()
		c.eventually(want, func() bool {
			text, _ := os.ReadFile(log)
			return strings.HasSuffix(string(text), want)
		})
	}
	told("MASTER\n")
	n.change(func() { n.state.Problem = "no carrier" })
	told("MASTER\nFAULT no carrier\n")
	n.change(func() { n.state.Problem = "" })
	told("FAULT no carrier\nMASTER\n")
	n.stop()
	told("MASTER\nSTOP\n")
}
