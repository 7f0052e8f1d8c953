package address

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// maxFiltered is how many IPs fit into the kernel's filter. With more, they are sorted out here.
const maxFiltered = 1000

// WatchOpenings sends each TCP connection that another host begins to one of the IPs,
// until ctx ends. While nobody receives, the kernel keeps a few and drops the rest.
func WatchOpenings(ctx context.Context, ips []netip.Addr, opened chan<- Connection) error {
	filter, err := bpf.Assemble(openingFilter(ips))
	if err != nil {
		return err
	}
	conn, err := packet.Listen(&net.Interface{}, packet.Datagram, unix.ETH_P_ALL, &packet.Config{Filter: filter})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	// Otherwise the kernel would copy every packet that leaves, and only then filter it.
	closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1) })
	if err = errors.Join(closed, err); err != nil {
		return err
	}
	buf := make([]byte, 128)
	for {
		n, _, err := conn.ReadFrom(buf)
		if err != nil {
			return err
		}
		if c, ok := parseOpening(buf[:n]); ok && slices.Contains(ips, c.Server.Addr()) {
			select {
			case opened <- c:
			case <-ctx.Done():
			}
		}
	}
}

// openingFilter accepts a SYN for this host whose destination ends as one of the IPs does.
func openingFilter(ips []netip.Addr) []bpf.Instruction {
	const syn, ack, flags = 0x02, 0x10, 13
	keep, drop := bpf.RetConstant{Val: 128}, bpf.RetConstant{}
	require := func(value uint32) []bpf.Instruction {
		return []bpf.Instruction{bpf.JumpIf{Val: value, SkipTrue: 1}, drop}
	}
	family := func(protocolAt, destEnd uint32, headerSize bpf.Instruction) []bpf.Instruction {
		return slices.Concat(
			[]bpf.Instruction{bpf.LoadAbsolute{Off: protocolAt, Size: 1}}, require(unix.IPPROTO_TCP),
			[]bpf.Instruction{headerSize, bpf.LoadIndirect{Off: flags, Size: 1}, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: syn | ack}}, require(syn),
			[]bpf.Instruction{bpf.LoadAbsolute{Off: destEnd - 4, Size: 4}})
	}
	v4 := family(9, 20, bpf.LoadMemShift{})
	v6 := slices.Concat(require(unix.ETH_P_IPV6), family(6, ipv6Header, bpf.LoadConstant{Dst: bpf.RegX, Val: ipv6Header}))
	program := slices.Concat(
		[]bpf.Instruction{bpf.LoadExtension{Num: bpf.ExtType}}, require(unix.PACKET_HOST),
		[]bpf.Instruction{
			bpf.LoadExtension{Num: bpf.ExtLinkLayerType}, bpf.JumpIf{Val: unix.ARPHRD_LOOPBACK, SkipFalse: 1}, drop,
			bpf.LoadExtension{Num: bpf.ExtProto}, bpf.JumpIf{Val: unix.ETH_P_IP, SkipFalse: uint8(len(v4) + 1)},
		},
		v4, []bpf.Instruction{bpf.Jump{Skip: uint32(len(v6))}}, v6)
	if len(ips) > maxFiltered {
		return append(program, keep)
	}
	for _, ip := range ips {
		raw := ip.As16()
		program = append(program, bpf.JumpIf{Val: binary.BigEndian.Uint32(raw[12:]), SkipFalse: 1}, keep)
	}
	return append(program, drop)
}

// parseOpening reads the ends of a TCP segment from its IP packet.
func parseOpening(p []byte) (Connection, bool) {
	var header, source, size int
	switch {
	case len(p) > 0 && p[0]>>4 == 4:
		header, source, size = max(int(p[0]&0xf)*4, 20), 12, 4
	case len(p) > 0 && p[0]>>4 == 6:
		header, source, size = ipv6Header, 8, 16
	}
	if size == 0 || len(p) < header+4 {
		return Connection{}, false
	}
	end := func(ipAt, portAt int) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(p[ipAt : ipAt+size])
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(p[portAt:]))
	}
	return Connection{Client: end(source, header), Server: end(source+size, header+2)}, true
}
