package traffic

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"drover/internal/lab"
	"drover/internal/wakeup"
)

// Client makes connections from one host to one address.
type Client struct {
	From *lab.Host
	To   netip.AddrPort
	// Timeout bounds one request, or one exchange on a stream. Over a second, it
	// lets TCP repeat a lost SYN.
	Timeout time.Duration
}

// Answer is what a Backend said.
type Answer struct {
	Backend string
	Peer    netip.Addr // where the backend saw the request come from: the balancer, if there is one
	Time    time.Time  // when the answer arrived

	Began, Connected time.Time // when the client began its handshake, and ended it
}

// Get makes one request on a fresh connection.
func (c Client) Get() (Answer, error) {
	s, err := c.open("/")
	if err != nil {
		return Answer{}, err
	}
	s.Close()
	return s.Answer, nil
}

// Await repeats Get until it succeeds, and returns its last error when ctx ends.
func (c Client) Await(ctx context.Context) (Answer, error) {
	c.Timeout = min(c.Timeout, 2*time.Second) // rather a new attempt than TCP's ever longer pauses
	for {
		answer, err := c.Get()
		if err == nil {
			return answer, nil
		}
		if !wakeup.Sleep(ctx, 20*time.Millisecond) {
			return Answer{}, fmt.Errorf("%s gets no answer from %s: %w", c.From, c.To, err)
		}
	}
}

// Stream is a long-lived connection to a Backend. It sends nothing by itself,
// not even TCP keepalives. It is not safe for concurrent use.
type Stream struct {
	Answer

	conn    net.Conn
	replies *bufio.Reader
	timeout time.Duration
	pings   int
}

// Stream opens a stream.
func (c Client) Stream() (*Stream, error) { return c.open("/echo") }

func (c Client) open(path string) (*Stream, error) {
	began := time.Now()
	deadline := began.Add(c.Timeout)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	conn, err := c.From.Dial(ctx, "tcp", c.To.String())
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false)
	}
	_ = conn.SetDeadline(deadline)
	s := &Stream{conn: conn, replies: bufio.NewReaderSize(conn, 256), timeout: c.Timeout}
	s.Began, s.Connected = began, time.Now()
	if err := s.greet(path); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Stream) greet(path string) error {
	if _, err := fmt.Fprintf(s.conn, "GET %s HTTP/1.0\r\nHost: lab\r\n\r\n", path); err != nil {
		return err
	}
	var line string
	for body := false; ; body = line == "\r\n" {
		var err error
		if line, err = s.replies.ReadString('\n'); err != nil {
			return fmt.Errorf("read from %s: %w", s.conn.RemoteAddr(), err)
		}
		if body {
			break
		}
	}
	name, from, _ := strings.Cut(strings.TrimSpace(line), " ")
	peer, err := netip.ParseAddr(from)
	if err != nil {
		return fmt.Errorf("%s is no lab backend: it said %q", s.conn.RemoteAddr(), line)
	}
	s.Backend, s.Peer, s.Time = name, peer, time.Now()
	return nil
}

// Ping sends a numbered line and checks that it comes back.
func (s *Stream) Ping() error {
	s.pings++
	sent := fmt.Sprintln("ping", s.pings)
	_ = s.conn.SetDeadline(time.Now().Add(s.timeout))
	if _, err := s.conn.Write([]byte(sent)); err != nil {
		return err
	}
	got, err := s.replies.ReadString('\n')
	if err == nil && got != sent {
		return fmt.Errorf("sent %q, got back %q", sent, got)
	}
	return err
}

// Wait reads without sending, as the client of a watch does, and returns what
// ended that: io.EOF, a reset, or os.ErrDeadlineExceeded after the timeout.
func (s *Stream) Wait() error {
	_ = s.conn.SetDeadline(time.Now().Add(s.timeout))
	got, err := s.replies.ReadByte()
	if err == nil {
		return fmt.Errorf("received %q without asking", got)
	}
	return err
}

// Close ends the stream.
func (s *Stream) Close() { _ = s.conn.Close() }
