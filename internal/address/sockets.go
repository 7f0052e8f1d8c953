package address

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The layout of inet_diag_msg and inet_diag_sockid, from sock_diag(7).
const (
	diagID      = 4
	diagIDSize  = 48
	idInterface = 36
	diagInode   = 68
	diagMinSize = 72
)

// tcpSocket is one end of a TCP connection.
type tcpSocket struct {
	family        uint8
	id            [diagIDSize]byte
	local, remote netip.AddrPort
}

// openSockets lists the connections that may still carry data, of any process.
// The netlink library would also list every one in TIME_WAIT, and can destroy
// only IPv4 sockets.
func openSockets() ([]tcpSocket, error) {
	const states = 0xfff &^ (1<<netlink.TCP_LISTEN | 1<<netlink.TCP_TIME_WAIT | 1<<netlink.TCP_CLOSE)
	var sockets []tcpSocket
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		req := diagRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, states, tcpSocket{family: family})
		err := req.ExecuteIter(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY, func(msg []byte) bool {
			if len(msg) < diagMinSize || msg[1] == netlink.TCP_FIN_WAIT2 && binary.NativeEndian.Uint32(msg[diagInode:]) == 0 {
				return true // closed by its owner, and all that it sent has arrived
			}
			s := tcpSocket{family: family, id: [diagIDSize]byte(msg[diagID:])}
			s.local, s.remote = s.endpoint(0, 4), s.endpoint(2, 20)
			sockets = append(sockets, s)
			return true
		})
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, err
		}
	}
	return sockets, nil
}

// Established counts the host's open TCP connections, of both IP versions.
func Established() (count int, ok bool) {
	counters, _ := os.ReadFile("/proc/self/net/snmp") // then ok is false
	var names []string
	for line := range strings.Lines(string(counters)) {
		if !strings.HasPrefix(line, "Tcp: ") {
			continue
		}
		fields := strings.Fields(line)
		if i := slices.Index(names, "CurrEstab"); i >= 0 && i < len(fields) {
			count, err := strconv.Atoi(fields[i])
			return count, err == nil
		}
		names = fields
	}
	return 0, false
}

func (s tcpSocket) endpoint(port, addr int) netip.AddrPort {
	ip := netip.AddrFrom4([4]byte(s.id[addr:]))
	if s.family == unix.AF_INET6 {
		ip = netip.AddrFrom16([16]byte(s.id[addr:])).Unmap()
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(s.id[port:]))
}

func diagRequest(kind, flags int, states uint32, s tcpSocket) *nl.NetlinkRequest {
	req := nl.NewNetlinkRequest(kind, flags)
	head := binary.NativeEndian.AppendUint32([]byte{s.family, unix.IPPROTO_TCP, 0, 0}, states)
	req.AddRawData(append(head, s.id[:]...))
	return req
}

// indexOf returns -1 for an interface that is gone.
func indexOf(name string) int {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return -1
	}
	return link.Attrs().Index
}

func servedOn(sockets []tcpSocket, ips []netip.Addr) []tcpSocket {
	var served []tcpSocket
	for _, ip := range ips {
		index := 0
		if ip.Zone() != "" {
			index = indexOf(ip.Zone())
		}
		for _, s := range sockets {
			if s.local.Addr() == ip.WithZone("") && (index == 0 || index == int(binary.NativeEndian.Uint32(s.id[idInterface:]))) {
				served = append(served, s)
			}
		}
	}
	return served
}

// forwardedFrom matches the flows to its IPs that NAT sends elsewhere.
type forwardedFrom []netip.Addr

func (ips forwardedFrom) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	ip, _ := netip.AddrFromSlice(flow.Forward.DstIP)
	return slices.Contains(ips, ip.Unmap()) && !flow.Reverse.SrcIP.Equal(flow.Forward.DstIP)
}

// forgetForwarded ends the NAT of the flows to the IPs. It would go on without the
// addresses, for each client that still sends to this host.
func forgetForwarded(ips []netip.Addr) {
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		_, _ = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, forwardedFrom(ips)) // without tracking there is no NAT
	}
}

// forwardedConnections counts the open connections to the IPs that NAT sends
// elsewhere, such as to a container. This host has no socket for those.
func forwardedConnections(ips []netip.Addr) (count int) {
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		flows, _ := netlink.ConntrackTableList(netlink.ConntrackTable, family) // without tracking there is no NAT
		for _, flow := range flows {
			tcp, ok := flow.ProtoInfo.(*netlink.ProtoInfoTCP)
			open := ok && tcp.State >= nl.TCP_CONNTRACK_ESTABLISHED && tcp.State <= nl.TCP_CONNTRACK_CLOSE_WAIT
			if open && forwardedFrom(ips).MatchConntrackFlow(flow) {
				count++
			}
		}
	}
	return count
}

// resetConnections aborts every connection that this host serves on the IPs, at
// both ends if the client is on this host too. It needs a kernel with
// CONFIG_INET_DIAG_DESTROY.
func resetConnections(ips []netip.Addr) (int, error) {
	sockets, err := openSockets()
	if err != nil {
		return 0, err
	}
	served := map[[2]netip.AddrPort]bool{}
	for _, s := range servedOn(sockets, ips) {
		served[[2]netip.AddrPort{s.local, s.remote}] = true
	}
	for _, s := range sockets {
		if !served[[2]netip.AddrPort{s.local, s.remote}] && !served[[2]netip.AddrPort{s.remote, s.local}] {
			continue
		}
		_, err := diagRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK, 0, s).Execute(unix.NETLINK_INET_DIAG, 0)
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
			return len(served), err
		}
	}
	return len(served), nil
}
