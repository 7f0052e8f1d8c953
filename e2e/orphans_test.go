package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// waiting opens a connection on which the client never sends, not even a keepalive.
func (h *herd) waiting(from *labtest.Host, to netip.Addr) net.Conn {
	h.t.Helper()
	conn, err := from.Dial(patiently(h.t), "tcp", netip.AddrPortFrom(to, 80).String())
	must(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	must(h.t, conn.(*net.TCPConn).SetKeepAlive(false))
	return conn
}

func TestWaitingClientsAreToldOfADeadNode(t *testing.T) {
	h := prepare(t, plan{config: `addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}
balancers: {quiet: {listen: "front:80", backends: [198.51.100.14:81]}}`})
	h.web.Listen("tcp", ":81") // its kernel takes the connections, and nothing is said on them
	for _, n := range h.nodes {
		n.drover.Flags = []string{"--log-level=debug"}
	}
	h.start()
	h.settle()
	reset := func(what string, conns ...net.Conn) {
		t.Helper()
		for _, conn := range conns {
			must(t, conn.SetReadDeadline(time.Now().Add(labtest.Patience)))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
				t.Fatalf("%s, from %s: got %v, want a reset", what, conn.LocalAddr(), err)
			}
		}
	}

	first, second, third := h.roles()
	old := []net.Conn{h.waiting(h.client, front), h.waiting(h.client, front6)}
	h.move(second)
	fresh := []net.Conn{h.waiting(h.client, front), h.waiting(h.client, front6), h.waiting(third.Host, front)}
	second.awaitWill(first, len(old))
	third.awaitWill(second, len(fresh))

	first.PowerOff()
	reset("a connection that a former holder was draining", old...)
	must(t, fresh[0].SetReadDeadline(time.Now().Add(time.Second)))
	if _, err := fresh[0].Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a connection of the living holder: %v", err)
	}
	second.PowerOff()
	reset("a connection of the holder", fresh...)
}

// awaitWill waits until the node knows so many connections of another.
func (n *node) awaitWill(of *node, connections int) {
	n.t.Helper()
	line := fmt.Sprintf("node=%s connections=%d", of.Name, connections)
	labtest.Eventually(n.t, n.Name+" to log "+line, func() bool { return strings.Contains(n.log(), line) })
}
