package lab

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

// answerWithin is how long Solicit listens. A kernel answers in microseconds.
const answerWithin = 40 * time.Millisecond

// Solicit asks the LAN who has ip, by ARP or neighbour solicitation, and lists
// the hosts that answer. The answers reach this host's neighbour cache, so ask
// from a host whose cache is not under test.
func (h *Host) Solicit(ip netip.Addr) ([]*Host, error) {
	mac := h.MAC()
	question, err := h.solicitation(ip)
	if err != nil {
		return nil, err
	}
	answers, err := h.Capture(func(f Frame) bool { return f.Claimed() == ip && bytes.Equal(f.Destination(), mac) })
	if err != nil {
		return nil, err
	}
	defer func() { _ = answers.Close() }()
	if err := h.Inject(question); err != nil {
		return nil, err
	}
	time.Sleep(answerWithin)
	return slices.DeleteFunc(h.lab.Hosts(), func(other *Host) bool {
		return !slices.ContainsFunc(answers.Frames(), other.Sent)
	}), nil
}

// Sent reports whether the frame came from one of the host's interfaces.
func (h *Host) Sent(f Frame) bool {
	return slices.ContainsFunc(h.Interfaces(), func(i *Interface) bool { return bytes.Equal(i.MAC, f.Source()) })
}

func (h *Host) solicitation(ip netip.Addr) ([]byte, error) {
	mac := h.MAC()
	if ip.Is4() { // RFC 826
		broadcast := bytes.Repeat([]byte{0xff}, 6)
		header := []byte{0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 1}
		return slices.Concat(broadcast, mac, header, mac, h.IP().AsSlice(), make([]byte, 6), ip.AsSlice()), nil
	}
	group, err := ndp.SolicitedNodeMulticast(ip) // RFC 4861, section 4.3
	if err != nil {
		return nil, err
	}
	message, err := ndp.MarshalMessageChecksum(&ndp.NeighborSolicitation{
		TargetAddress: ip,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac}},
	}, h.IP6(), group)
	if err != nil {
		return nil, err
	}
	to := append(net.HardwareAddr{0x33, 0x33}, group.AsSlice()[12:]...)
	header := []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, 255}
	return slices.Concat(to, mac, header, h.IP6().AsSlice(), group.AsSlice(), message), nil
}
