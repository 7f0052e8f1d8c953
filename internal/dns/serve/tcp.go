package serve

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/miekg/dns"

	"drover/internal/shortage"
	"drover/internal/socket"
)

const (
	// idleTimeout is how long a client has to send a query, or to take a reply.
	idleTimeout = 10 * time.Second
	// A retired listener's connection ends at its first pause, or else in time.
	retiredPause   = time.Second
	retiredTimeout = 30 * time.Second
	// transferChunk is the size at which a transfer starts another message.
	transferChunk = 16 << 10
)

func (s *Server) serveTCP(file *os.File) (retire func(), err error) {
	l, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	listening, stop := context.WithCancel(context.Background())
	s.running.Go(func() {
		for conn := range socket.Accepted(l) {
			if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok && !s.selfCheck.Matches(remote.AddrPort()) && !shortage.Client.Affords(conn) {
				conn.Close()
				s.conns.makeRoom() // for its next try
				continue
			}
			s.running.Go(func() { s.converse(listening, conn) })
		}
	})
	return func() { stop(); l.Close() }, nil
}

// stream is one client's connection.
type stream struct {
	net.Conn
	writing sync.Mutex

	mu      sync.Mutex
	retired time.Time
}

// await gives the client time for its next query.
func (c *stream) await() {
	c.mu.Lock()
	defer c.mu.Unlock()
	patience := idleTimeout
	if !c.retired.IsZero() {
		patience = min(retiredPause, retiredTimeout-time.Since(c.retired))
	}
	_ = c.SetReadDeadline(time.Now().Add(patience)) // if it is closed, reading fails
}

// awaitReplies holds up a client that does not take its replies. The queries that wait
// for other servers hold up none: their names may hang.
func (c *stream) awaitReplies() {
	c.writing.Lock()
	defer c.writing.Unlock()
}

func (c *stream) retire() {
	c.mu.Lock()
	c.retired = time.Now()
	c.mu.Unlock()
	c.await()
}

// converse answers a connection's queries, each as soon as it can (RFC 7766, 6.2.1.1).
func (s *Server) converse(listening context.Context, conn net.Conn) {
	defer conn.Close()
	remote, ok := conn.RemoteAddr().(*net.TCPAddr)
	if !ok {
		return
	}
	if s.selfCheck.Matches(remote.AddrPort()) {
		_, _ = conn.Write(s.selfCheck.Token) // the keeper judges
		// It ends with a reset, which leaves no TIME_WAIT unless this side closes first.
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = conn.Read(make([]byte, 1))
		return
	}
	c := &stream{Conn: conn}
	entry := s.conns.admit(conn)
	defer s.conns.leave(entry)
	defer context.AfterFunc(listening, c.retire)()
	var pending sync.WaitGroup
	defer pending.Wait()
	for in := bufio.NewReader(conn); ; {
		c.await()
		packet, err := readMessage(in)
		if err != nil {
			return
		}
		s.conns.touch(entry)
		q := &Query{Client: remote.AddrPort().Addr().Unmap().WithZone(""), TCP: true}
		switch rest, ok := s.answer(q, packet); {
		case !ok:
			return
		case rest == nil:
			c.reply(q)
		default:
			c.awaitReplies()
			s.finish(&pending, q, rest, func() { c.reply(q) })
		}
	}
}

func readMessage(in io.Reader) ([]byte, error) {
	var size uint16
	if err := binary.Read(in, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	packet := make([]byte, size)
	_, err := io.ReadFull(in, packet)
	return packet, err
}

// reply sends one message, or as many as a zone transfer takes.
func (c *stream) reply(q *Query) {
	c.writing.Lock()
	defer c.writing.Unlock()
	rest := q.Reply.Answer
	for first := true; first || len(rest) > 0 && q.Reply.Rcode != dns.RcodeServerFailure; first = false {
		n := len(rest)
		if q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
			n = chunkLength(rest)
		}
		q.Reply.Answer, rest = rest[:n], rest[n:]
		packed := q.pack(nil)
		q.Reply.Extra = nil                                 // it has the OPT record now, which each message gets anew
		_ = c.SetWriteDeadline(time.Now().Add(idleTimeout)) // if it is closed, writing fails
		if _, err := c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...)); err != nil {
			c.Close()
			return
		}
	}
}

func chunkLength(records []dns.RR) int {
	size := 0
	for i, rr := range records {
		size += dns.Len(rr)
		if size > transferChunk && i > 0 {
			return i
		}
	}
	return len(records)
}
