package floating

import (
	"net/netip"
	"testing"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/notice"
)

const balanced = `
addresses: {front: {ip: 198.51.100.100, when_all_fail: release}}
balancers: {web: {listen: "front:80", backends: [198.51.100.14:8080]}}
`

func TestSharedNATRuleIsNamedAndMovesNothingUntilANodeIsRidOfIt(t *testing.T) {
	c := start(t, 3, balanced)
	holder := c.holder()
	for _, n := range c.nodes {
		n.change(func() { n.rule = true })
	}
	term := holder.want().Term
	holder.change(func() { holder.health.Misrouted = "another program answers" })
	holder.awaitWarning(notice.MovesStopped, "its standbys have the same fault: a NAT rule takes its clients (see port-captured)")
	if holder.want().Term != term {
		t.Fatal("the address has moved")
	}
	clean := c.except(holder)[1]
	clean.change(func() { clean.rule = false })
	c.holder(clean)
}

func TestFaultThatFollowsTheAddressStopsItButNotForAFaultOfTheHolder(t *testing.T) {
	c := start(t, 3, balanced)
	first := c.holder()
	first.change(func() { first.health.Misrouted = "no answer" })
	second := c.holder(c.except(first)...)
	second.change(func() { second.health.Misrouted = "no answer" })
	second.awaitWarning(notice.MovesStopped, "this fault has followed the address here: no answer")
	second.change(func() { second.health.Broken = "its worker is stuck" })
	c.holder(c.except(second)...)
}

func TestHolderThatReachesNobodyHandsOverWithoutADrain(t *testing.T) {
	c := start(t, 2, oneAddress)
	holder := c.holder()
	standby := c.except(holder)[0]
	c.eventually("the standby to ask for the address", func() bool { return standby.want().Inquiry.Holder })
	holder.change(func() { holder.state.Reach, holder.state.Connections = election.Reach{Level: election.Nobody}, 1 })
	standby.change(func() { standby.state.Reach = election.Reach{Level: election.Nobody, Apart: true} })
	standby.awaitWarning(notice.LinkSplit, holder.member.Name)

	standby.change(func() { standby.state.Reach.Level = election.Hosts })
	c.holder(standby)
	c.eventually("the drain to be ended", func() bool { return holder.want().Mode == address.Draining && holder.want().Abort })
}

func TestLostGatewayIsNamedOnceForAllAddresses(t *testing.T) {
	c := start(t, 1, "addresses: {front: 198.51.100.100, back: 198.51.100.101}")
	n := c.nodes[0]
	n.change(func() { n.state.LostGateway = netip.MustParseAddr("198.51.100.254") })
	n.awaitWarning(notice.GatewayUnreachable, "198.51.100.254")
	if warnings := n.seen().Warnings; len(warnings) != 1 {
		t.Errorf("%+v", warnings)
	}
}
