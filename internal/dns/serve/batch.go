package serve

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// batchSize is how many datagrams one system call may move.
	batchSize  = 32
	packetRoom = 2048
)

// peer is where a datagram came from and, on a socket bound to every address,
// where it went to. Both are in the kernel's form, which the reply needs too.
type peer struct {
	addr        unix.RawSockaddrInet6 // or, in its first bytes, RawSockaddrInet4
	addrSize    uint32
	_           [0]unix.Cmsghdr // aligns control
	control     [controlRoom]byte
	controlSize int
}

func (p *peer) ip() netip.Addr {
	if p.addr.Family == unix.AF_INET {
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&p.addr)).Addr)
	}
	return netip.AddrFrom16(p.addr.Addr).Unmap()
}

// message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	size   uint32
}

func (m *message) point(p *peer, vector *unix.Iovec, data []byte) {
	vector.Base = unsafe.SliceData(data)
	vector.SetLen(len(data))
	m.header = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&p.addr)), Namelen: p.addrSize, Iov: vector, Control: &p.control[0]}
	m.header.SetIovlen(1)
	m.header.SetControllen(p.controlSize)
}

// transfer moves datagrams without waiting. It is a raw system call since the
// runtime would take a long batch for a blocked thread, and switch to another.
func transfer(call uintptr, fd int, messages []message) int {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// sendAll drops a reply that cannot leave now, rather than hold up the others.
func sendAll(fd int, replies []message) {
	for len(replies) > 0 {
		n := transfer(unix.SYS_SENDMMSG, fd, replies)
		replies = replies[max(n, 1):]
	}
}

// batch is room for the queries of one system call, and for their replies.
type batch struct {
	in, out [batchSize]message
	slots   [batchSize]slot
	used    int // slots to prepare again
	replies int
}

type slot struct {
	peer         peer
	in, out      unix.Iovec
	query, reply [packetRoom]byte
}

func newBatch() *batch { return &batch{used: batchSize} }

func (b *batch) receive(fd int) int {
	for i := range b.used {
		s := &b.slots[i]
		s.peer.addrSize, s.peer.controlSize = unix.SizeofSockaddrInet6, controlRoom
		b.in[i].point(&s.peer, &s.in, s.query[:])
	}
	b.used = transfer(unix.SYS_RECVMMSG, fd, b.in[:])
	for i := range b.used {
		p, header := &b.slots[i].peer, &b.in[i].header
		p.addrSize, p.controlSize = header.Namelen, int(header.Controllen)
		p.turnAround()
	}
	return b.used
}

func (b *batch) queue(s *slot, reply []byte) {
	b.out[b.replies].point(&s.peer, &s.out, reply)
	b.replies++
}

func (b *batch) flush(fd int) {
	sendAll(fd, b.out[:b.replies])
	b.replies = 0
}
