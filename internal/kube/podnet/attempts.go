package podnet

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
)

// attemptsTo matches the TCP connections that wait for a first answer from a subnet.
type attemptsTo netip.Prefix

func (subnet attemptsTo) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	tcp, ok := flow.ProtoInfo.(*netlink.ProtoInfoTCP)
	pod, _ := netip.AddrFromSlice(flow.Reverse.SrcIP)
	return ok && tcp.State == nl.TCP_CONNTRACK_SYN_SENT && netip.Prefix(subnet).Contains(pod.Unmap())
}

// ForgetAttempts lets a Service choose again for the connections that it has sent to a dead node's
// pods. Else their next SYN, and for two minutes any that reuses their port, would go the same way.
func ForgetAttempts(subnet netip.Prefix) error {
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.FAMILY_V4, attemptsTo(subnet))
	return err
}
