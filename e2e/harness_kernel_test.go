package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// A call is a connection or a UDP session of which the test has both ends.
type call struct {
	client net.Conn
	server io.ReadWriter
	name   string
	source netip.Addr // as the backend sees it
}

// An exchange is a backend on TCP and UDP that hands its end of each call to the test.
type exchange struct {
	h     *herd
	mu    sync.Mutex
	calls map[string]call // by the caller's first words
}

const greetingSize = 26 // that of rand.Text

func (h *herd) exchange(port uint16, hosts ...*labtest.Host) *exchange {
	x := &exchange{h: h, calls: map[string]call{}}
	for _, host := range hosts {
		go x.answerTCP(host.Listen("tcp", fmt.Sprint(":", port)))
		for _, ip := range []netip.Addr{host.IP(), host.IP6()} {
			go x.answerUDP(host.ListenPacket("udp", netip.AddrPortFrom(ip, port).String()))
		}
	}
	return x
}

func (x *exchange) note(greeting []byte, server io.ReadWriter, from net.Addr) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.calls[string(greeting)] = call{server: server, source: netip.MustParseAddrPort(from.String()).Addr()}
}

func (x *exchange) answerTCP(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			greeting := make([]byte, greetingSize)
			if _, err := io.ReadFull(conn, greeting); err != nil {
				conn.Close() // a health check
				return
			}
			_ = conn.(*net.TCPConn).SetKeepAlive(false)
			x.note(greeting, conn, conn.RemoteAddr())
		}()
	}
}

// A session is one peer of a UDP socket.
type session struct {
	conn     net.PacketConn
	peer     net.Addr
	received chan []byte
}

func (s *session) Write(b []byte) (int, error) { return s.conn.WriteTo(b, s.peer) }

func (s *session) Read(b []byte) (int, error) {
	select {
	case datagram := <-s.received:
		return copy(b, datagram), nil
	case <-time.After(clientTimeout):
		return 0, fmt.Errorf("no datagram from %s", s.peer)
	}
}

func (x *exchange) answerUDP(conn net.PacketConn) {
	sessions := map[string]*session{}
	for buffer := make([]byte, 1<<16); ; {
		n, peer, err := conn.ReadFrom(buffer)
		switch {
		case err != nil:
			return
		case n == greetingSize:
			s := &session{conn, peer, make(chan []byte, 16)}
			sessions[peer.String()] = s
			x.note(buffer[:n], s, peer)
		case n > 0 && sessions[peer.String()] != nil:
			sessions[peer.String()].received <- bytes.Clone(buffer[:n])
		}
	}
}

// dial makes a call from a source port, or from any if that is 0.
func (x *exchange) dial(from *labtest.Host, network string, sourcePort uint16, to netip.AddrPort) call {
	t := x.h.t
	t.Helper()
	dialer := net.Dialer{Timeout: clientTimeout, KeepAlive: -1, LocalAddr: &net.TCPAddr{Port: int(sourcePort)}}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{Port: int(sourcePort)}
	}
	var conn net.Conn
	from.Do(func() (err error) { conn, err = dialer.Dial(network, to.String()); return err })
	t.Cleanup(func() { conn.Close() })
	name, greeting := fmt.Sprintf("%s from %s (%s) to %s", network, from, conn.LocalAddr(), to), rand.Text()
	_, err := io.WriteString(conn, greeting)
	must(t, err)
	var c call
	labtest.Eventually(t, name+" to reach a backend", func() bool {
		x.mu.Lock()
		defer x.mu.Unlock()
		c = x.calls[greeting]
		return c.server != nil
	})
	c.client, c.name = conn, name
	return c
}

// dialKernel is dial for a call that the kernel must carry. A node that is short
// of CPU rightly leaves a few to the proxy, so it tries again.
func (x *exchange) dialKernel(from *labtest.Host, network string, sourcePort uint16, to netip.AddrPort) (c call) {
	x.h.t.Helper()
	labtest.Eventually(x.h.t, fmt.Sprintf("%s from %s to %s to take the kernel path", network, from, to), func() bool {
		if c = x.dial(from, network, sourcePort, to); c.source == to.Addr() {
			return true
		}
		c.hangUp()
		if network == "udp" && sourcePort != 0 {
			sourcePort = 30000 + (sourcePort+200)%2000 // the proxy keeps this port's session
		}
		return false
	})
	return c
}

// hangUp resets a connection, so that its port is free at once.
func (c call) hangUp() {
	if tcp, ok := c.client.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.client.Close()
}

// say sends size bytes one way.
func (c call) say(backendSpeaks bool, size int) error {
	from, to := io.ReadWriter(c.client), c.server
	if backendSpeaks {
		from, to = to, from
	}
	for _, end := range []io.ReadWriter{from, to} {
		if conn, ok := end.(net.Conn); ok {
			_ = conn.SetDeadline(time.Now().Add(clientTimeout))
		}
	}
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.Read(sent)
	go func() { _, _ = from.Write(sent) }() // the reader tells of a failure
	if _, err := io.ReadFull(to, got); err != nil || !bytes.Equal(sent, got) {
		return fmt.Errorf("%s: %d bytes did not arrive as sent (from the backend: %t): %w", c.name, size, backendSpeaks, err)
	}
	return nil
}

// converse has all calls speak both ways at once, and fails the test if one cannot.
func (h *herd) converse(calls []call, backendFirst bool, size int) {
	h.t.Helper()
	var talking sync.WaitGroup
	for _, c := range calls {
		talking.Go(func() {
			for _, backendSpeaks := range []bool{backendFirst, !backendFirst} {
				if err := c.say(backendSpeaks, size); err != nil {
					h.t.Error(err)
					return
				}
			}
		})
	}
	talking.Wait()
	if h.t.Failed() {
		h.t.FailNow()
	}
}

// awaitPool waits until the node has statistics of a pool that ok accepts.
func (n *node) awaitPool(name, what string, ok func(api.PoolStats) bool) {
	n.t.Helper()
	n.awaitStats(what+" of "+name, func(s api.Stats) bool {
		return slices.ContainsFunc(s.Pools, func(p api.PoolStats) bool { return p.Name == name && ok(p) })
	})
}

// awaitCopies waits until the nodes have at least that many copies of a balancer's flows.
func awaitCopies(name string, count int, nodes ...*node) {
	for _, n := range nodes {
		n.t.Helper()
		n.awaitPool(name, fmt.Sprint(count, " copies"), func(p api.PoolStats) bool { return p.Clients.Copies >= count })
	}
}

// awaitPath waits until status gives a balancer's path, with a reason that has the
// words, or with none if they are empty.
func (n *node) awaitPath(name, path, words string) {
	n.t.Helper()
	n.awaitStatus(fmt.Sprintf("%s on the path %s, with the reason %q", name, path, words), func(s api.Status) bool {
		return slices.ContainsFunc(s.Balancers, func(b api.Balancer) bool {
			return b.Name == name && b.Path == path && strings.Contains(b.PathReason, words) && (words != "" || b.PathReason == "")
		})
	})
}

// programs counts the eBPF programs on the host's interfaces.
func programs(host *labtest.Host) (count int) {
	host.Do(func() error {
		interfaces, err := net.Interfaces()
		for _, i := range interfaces {
			for _, direction := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
				found, err := link.QueryPrograms(link.QueryOptions{Target: i.Index, Attach: direction})
				if err != nil {
					return err
				}
				count += len(found.Programs)
			}
		}
		return err
	})
	return count
}

// kernelHerd is prepare for a kernel that has what the kernel path needs.
func kernelHerd(t *testing.T, p plan) *herd {
	t.Helper()
	h := prepare(t, p)
	if err := h.web.Host.Do(func() error {
		_, err := link.QueryPrograms(link.QueryOptions{Target: 1, Attach: ebpf.AttachTCXIngress})
		return err
	}); err != nil {
		labtest.Unavailable(t, "the kernel path needs Linux 6.6 and root: "+err.Error())
	}
	return h
}
