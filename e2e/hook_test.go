package e2e

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

func TestNotifyRunsOnBothSidesOfAMove(t *testing.T) {
	h := prepare(t, plan{config: "addresses: {front: {ip: 198.51.100.100, notify: [/bin/sh, $DIR/notify]}}" + webBalancer})
	h.write("notify", `echo "$@" $(env | grep ^DROVER_ | sort) >>"$(dirname "$0")/$(uname -n).told"`)
	h.start()
	h.settle()
	old, next, _ := h.roles()
	last := func(n *node) string {
		lines := strings.Split(strings.TrimSpace(h.read(n.Name+".told")), "\n")
		return lines[len(lines)-1]
	}
	labtest.Eventually(t, "the first holder to be told", func() bool { return strings.Contains(last(old), "front") })
	wasOld, wasNext := h.read(old.Name+".told"), h.read(next.Name+".told")

	h.move(next)
	labtest.Eventually(t, "both nodes to be told their new roles", func() bool {
		return h.read(old.Name+".told") != wasOld && h.read(next.Name+".told") != wasNext && last(old) != last(next)
	})
}

func TestAcquireIsTriedUntilItSucceeds(t *testing.T) {
	h := prepare(t, plan{config: `
addresses:
  front: {ip: 192.0.2.7, interface: eth0, acquire: [/bin/sh, $DIR/acquire]}` + webBalancer})
	h.write("acquire", `
cd "$(dirname "$0")"
uname -n >>tries
[ "$(wc -l <tries)" -ge 3 ] && uname -n >routed
`)
	h.start()
	h.settle()
	public := netip.MustParseAddr("192.0.2.7")
	routedTo := func(n *node) {
		labtest.Eventually(t, "the provider to route to "+n.Name, func() bool { return h.read("routed") == n.Name+"\n" })
		h.client.Run("ip", "route", "replace", public.String(), "via", n.IP().String())
		h.servedThrough(n, h.from(h.client, public))
	}
	old := h.holder(public)
	routedTo(old)
	time.Sleep(aWhile)
	if got, want := h.read("tries"), strings.Repeat(old.Name+"\n", 3); got != want {
		t.Errorf("acquire ran on %q, want %q", got, want)
	}

	old.PowerOff()
	routedTo(h.holder(public, h.except(old)...))
}
