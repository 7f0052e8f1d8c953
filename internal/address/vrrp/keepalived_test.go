package vrrp

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
	"drover/internal/socket"
)

func TestClusterWinsAgainstKeepalived(t *testing.T) {
	forEachVariant(t, func(d *duel) {
		d.startRival(50)
		d.awaitRival()
		d.low.Activate(false)
		d.awaitCluster(d.low)

		// keepalived does not notice a change of speaker.
		d.high.Activate(true)
		d.low.Deactivate(false)
		d.holdsOut("the new speaker is the one master", func() bool { return d.high.State().Master && d.rival.yields() })

		d.high.Deactivate(true)
		d.logs("Backup received priority 0")
		d.awaitRival()
		d.high.Activate(false)
		d.awaitCluster(d.high)

		d.high.Deactivate(false) // as silent as a killed one
		d.awaitRival()
	})
}

func TestKeepalivedWins(t *testing.T) {
	forEachVariant(t, func(d *duel) {
		d.low.Activate(false)
		d.awaitCluster(d.low)
		d.startRival(150)
		d.awaitRival()
		d.holdsOut("keepalived is the one master", func() bool { return !d.low.State().Master && d.rival.holds() })

		if err := d.rival.Signal(syscall.SIGTERM); err != nil {
			d.t.Fatal(err)
		}
		d.awaitCluster(d.low)
		<-d.rival.Done()

		d.startRival(150)
		d.awaitRival()
		d.host.PowerOff()
		d.awaitCluster(d.low)
	})
}

func TestHealedPartitionWithKeepalived(t *testing.T) {
	forEachVariant(t, func(d *duel) {
		d.low.Activate(true)
		d.startRival(50)
		d.splitAndHeal(d.low)
		d.awaitCluster(d.low)

		if err := d.rival.Signal(syscall.SIGTERM); err != nil {
			d.t.Fatal(err)
		}
		<-d.rival.Done()
		d.startRival(150)
		d.splitAndHeal(d.low)
		d.awaitRival()
	})
}

func TestTieWithKeepalived(t *testing.T) {
	forEachVariant(t, func(d *duel) {
		d.low.Activate(true)
		d.startRival(100)
		d.logs("Entering BACKUP STATE")
		d.holdsOut("an equal does not preempt", func() bool { return d.low.State().Master && d.rival.yields() })

		d.splitAndHeal(d.low)
		d.awaitRival()

		d.low.Deactivate(false)
		d.high.Activate(false)
		d.holdsOut("an equal does not preempt", func() bool { return !d.high.State().Master && d.rival.holds() })
		d.splitAndHeal(d.high)
		d.awaitCluster(d.high)
	})
}

func TestRouterIDCollision(t *testing.T) {
	t.Parallel()
	for _, priority := range []uint8{50, 150} {
		t.Run(fmt.Sprint("keepalived at ", priority), func(t *testing.T) {
			t.Parallel()
			v := variants()[4]
			d := newDuel(t, v)
			v.Priority = priority
			stranger := startKeepalived(t, d.host, v.VRRP, vip4.Next())
			labtest.Eventually(t, "warnings", func() bool {
				return d.low.warns(notice.VRRPCollision, d.host.IP()) && d.high.warns(notice.VRRPCollision, d.host.IP()) && stranger.holds()
			})
			// Newer keepalived would obey our adverts, so none may be sent.
			sent := d.host.Capture(func(f lab.Frame) bool {
				proto, _ := f.IP()
				return proto == protocol && f.Source().String() != d.host.MAC().String()
			})
			d.low.Activate(false)
			d.awaitCluster(d.low)
			d.holdsOut("both keep their addresses", func() bool { return d.low.State().Master && stranger.holds() && len(sent.Frames()) == 0 })
		})
	}
	t.Run("another cluster", func(t *testing.T) {
		t.Parallel()
		v := variants()[4]
		d := newDuel(t, v)
		v.Priority = 150
		other := startNode(t, d.host, v.VRRP, vip4.Next())
		d.low.Activate(true)
		other.Activate(true)
		labtest.Eventually(t, "warnings", func() bool {
			return d.low.warns(notice.VRRPCollision, d.host.IP()) && other.warns(notice.VRRPCollision, d.low.host.IP())
		})
		d.holdsOut("both keep their addresses", func() bool { return d.low.State().Master && other.State().Master })
	})
}

func TestWrongPasswordIsReported(t *testing.T) {
	t.Parallel()
	v := variants()[2]
	d := newDuel(t, v)
	d.low.Activate(true)
	v.Priority, v.Password = 150, "other"
	stranger := startKeepalived(t, d.host, v.VRRP, v.ips...)
	labtest.Eventually(t, "both to complain", func() bool {
		return d.low.warns(notice.VRRPMismatch, d.host.IP()) && rejected.MatchString(stranger.Log())
	})
	if state := d.low.State(); !state.Master {
		t.Errorf("state %+v", state)
	}
}

// A router with another priority is a rival even if it is a drover, which here
// stands in for one that follows RFC 9568.
func TestPlainChecksumOnTheWire(t *testing.T) {
	t.Parallel()
	v := variants()[4]
	d := newDuel(t, v)
	d.low.Activate(true)
	v.Priority, v.PlainChecksum = 150, true
	heard := d.low.host.Capture(func(f lab.Frame) bool {
		proto, _ := f.IP()
		return proto == protocol && f.Source().String() == d.host.MAC().String()
	})
	startNode(t, d.host, v.VRRP, v.ips...).Activate(false)
	labtest.Eventually(t, "the plain router to win", func() bool { return d.low.State().Rival == d.host.IP() && len(heard.Frames()) > 0 })
	if _, payload := heard.Frames()[0].IP(); socket.Checksum(payload) != 0 {
		t.Errorf("%x has no plain checksum", payload)
	}
}

func TestUnusableLinkMakesNoMaster(t *testing.T) {
	t.Parallel()
	d := newDuel(t, variants()[4])
	const missing = 9999
	for n, source := range map[*node]netip.Addr{d.low: d.low.host.IP(), d.high: vip4} {
		n.Activate(true)
		n.SetLink(missing, source, netip.Addr{})
		labtest.Eventually(t, "a warning", func() bool {
			w := n.Warnings()
			return len(w) == 1 && w[0].Code == notice.VRRPLink && !n.State().Master
		})
	}
	if w := d.high.Warnings()[0].Message; !strings.Contains(w, "no IPv4 address of its own") {
		t.Errorf("with the floating address as its source: %s", w)
	}
}
