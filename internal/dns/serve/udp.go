package serve

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

const (
	// batchSize is how many datagrams one system call may move.
	batchSize  = 32
	packetRoom = 2048
	// socketBuffer holds a burst, or the queries that come while no worker runs.
	socketBuffer = 1 << 20
)

// udpSocket works for IPv6 as well: the batch calls do not depend on the family.
type udpSocket struct {
	*ipv4.PacketConn
	pending sync.WaitGroup
}

func (s *Server) serveUDP(file *os.File) (retire func(), err error) {
	packetConn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	conn, ok := packetConn.(*net.UDPConn)
	if err = errors.New("not a UDP socket"); ok {
		err = prepareUDP(conn)
	}
	if err != nil {
		packetConn.Close()
		return nil, err
	}
	s.running.Go(func() {
		defer conn.Close()
		socket := &udpSocket{PacketConn: ipv4.NewPacketConn(conn)}
		s.readUDP(socket)
		socket.pending.Wait()
	})
	return func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) }, nil // it is open until then
}

func (s *Server) readUDP(socket *udpSocket) {
	in, out := make([]ipv4.Message, batchSize), make([]ipv4.Message, batchSize)
	for i := range batchSize {
		in[i].Buffers, out[i].Buffers = [][]byte{make([]byte, packetRoom)}, make([][]byte, 1)
		in[i].OOB = make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
	}
	room := make([][packetRoom]byte, batchSize)
	for {
		n, err := socket.ReadBatch(in, 0)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return
		} else if err != nil {
			time.Sleep(time.Millisecond) // the kernel is short of memory
			continue
		}
		replies := 0
		for _, m := range in[:n] {
			client, ok := m.Addr.(*net.UDPAddr)
			if !ok {
				continue
			}
			q := &Query{Client: client.AddrPort().Addr().Unmap().WithZone("")}
			rest, ok := s.answer(q, m.Buffers[0][:m.N])
			if !ok {
				continue
			}
			source := replySource(m.OOB[:m.NN])
			if rest != nil {
				s.finish(&socket.pending, q, rest, func() {
					if packed := q.pack(nil); packed != nil {
						socket.send([]ipv4.Message{{Buffers: [][]byte{packed}, OOB: source, Addr: client}})
					}
				})
				continue
			}
			reply := &out[replies]
			if packed := q.pack(room[replies][:]); packed != nil {
				reply.Buffers[0], reply.OOB, reply.Addr = packed, source, client
				replies++
			}
		}
		socket.send(out[:replies])
	}
}

// send drops a reply that cannot leave now, rather than hold up the others.
func (u *udpSocket) send(replies []ipv4.Message) {
	for len(replies) > 0 {
		n, _ := u.WriteBatch(replies, unix.MSG_DONTWAIT)
		replies = replies[max(n, 1):]
	}
}
