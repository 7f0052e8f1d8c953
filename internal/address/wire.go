package address

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"drover/internal/wakeup"
)

// maxWitnesses bounds how many neighbours a wire remembers.
const maxWitnesses = 16

// wire sends and receives ARP and NDP on one Ethernet link. It works below the
// firewall.
type wire struct {
	link     *hostInterface
	arp, ndp *packet.Conn // ndp is nil on a link without floating IPv6

	frame, ip time.Time   // as in election.Survey
	shown     time.Time   // frame, as last reported
	witnesses []neighbour // those heard last, newest last
	unheeded  [][6]byte   // see overlook
	solicitation
	reaching
}

type neighbour struct {
	ip  netip.Addr
	mac [6]byte
}

// ndpOnly keeps all other IPv6 traffic in the kernel.
var ndpOnly = []bpf.Instruction{
	bpf.LoadAbsolute{Off: ethernetHeader + 6, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6, SkipTrue: 4},
	bpf.LoadAbsolute{Off: ethernetHeader + ipv6Header, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpLessThan, Val: neighbourSolicitation, SkipTrue: 2},
	bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: neighbourAdvertisement, SkipTrue: 1},
	bpf.RetConstant{Val: 128},
	bpf.RetConstant{Val: 0},
}

// overlook keeps these hosts' ARP broadcasts in the kernel. Members announce all the time,
// and what this host asks, they answer to it alone.
func (w *wire) overlook(macs [][6]byte) {
	if w.arp == nil || slices.Equal(macs, w.unheeded) {
		return
	}
	keep, drop := bpf.RetConstant{Val: 128}, bpf.RetConstant{}
	program := []bpf.Instruction{bpf.LoadExtension{Num: bpf.ExtType}, bpf.JumpIf{Val: unix.PACKET_BROADCAST, SkipTrue: 1}, keep}
	for _, mac := range macs {
		program = append(program,
			bpf.LoadAbsolute{Off: 8, Size: 4}, bpf.JumpIf{Val: binary.BigEndian.Uint32(mac[2:]), SkipFalse: 3},
			bpf.LoadAbsolute{Off: 6, Size: 2}, bpf.JumpIf{Val: uint32(binary.BigEndian.Uint16(mac[:])), SkipFalse: 1}, drop)
	}
	w.unheeded = macs
	if filter, err := bpf.Assemble(append(program, keep)); err == nil {
		_ = w.arp.SetBPF(filter) // it only saves work
	}
}

// open makes sure that the wire listens for ip's family.
func (w *wire) open(ip netip.Addr, seen chan<- sighting) (err error) {
	if w.arp == nil {
		if w.arp, err = listen(w.link.index, unix.ETH_P_ARP, nil, seen); err != nil {
			return err
		}
	}
	if w.ndp == nil && ip.Is6() {
		w.ndp, err = listen(w.link.index, unix.ETH_P_IPV6, ndpOnly, seen)
	}
	return err
}

func listen(index, etherType int, program []bpf.Instruction, seen chan<- sighting) (*packet.Conn, error) {
	filter, err := bpf.Assemble(program)
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(&net.Interface{Index: index}, packet.Raw, etherType, &packet.Config{Filter: filter})
	if err != nil {
		return nil, err
	}
	go func() {
		buf := make([]byte, 128)
		for {
			n, _, err := conn.ReadFrom(buf)
			if errors.Is(err, unix.ENETDOWN) {
				continue // reported once each time the link goes down
			} else if err != nil {
				return
			}
			if s, ok := parseFrame(buf[:n]); ok {
				s.index = index
				wakeup.Offer(seen, s)
			}
		}
	}()
	return conn, nil
}

// send ignores errors: whatever is sent here is sent again, as any frame may be
// lost.
func (w *wire) send(frames ...[]byte) {
	for _, frame := range frames {
		if frame == nil || w.arp == nil {
			continue
		}
		conn := w.arp
		if w.ndp != nil && frame[12] == unix.ETH_P_IPV6>>8 {
			conn = w.ndp
		}
		_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
		_, _ = conn.WriteTo(frame, &packet.Addr{HardwareAddr: frame[:6]})
	}
}

// probe asks who has ip.
func (w *wire) probe(ip netip.Addr) {
	var own netip.Addr
	if ip.Is6() {
		// Without a source it would be duplicate detection, which can
		// cost another host its address.
		own = w.link.source(ip)
	}
	w.send(question(broadcast, w.link.mac, own, ip))
}

func (w *wire) remember(heard neighbour) {
	w.witnesses = slices.DeleteFunc(w.witnesses, func(n neighbour) bool { return n.ip == heard.ip })
	w.witnesses = append(w.witnesses, heard)
	if len(w.witnesses) > maxWitnesses {
		w.witnesses = slices.Delete(w.witnesses, 0, 1)
	}
}

func (w *wire) close() {
	w.endSolicitation()
	for _, conn := range []*packet.Conn{w.arp, w.ndp} {
		if conn != nil {
			go conn.Close() // the kernel takes tens of milliseconds over it
		}
	}
}
