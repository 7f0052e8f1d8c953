package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// A pauser is a server that can stand still, while its kernel goes on. It answers
// each empty line as if that ended an HTTP request.
type pauser struct{ sync.RWMutex }

func (p *pauser) serve(listener net.Listener) {
	for {
		p.wait()
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				p.wait()
				if lines.Text() == "" {
					fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\n\r\n")
				}
			}
		}()
	}
}

func (p *pauser) wait() {
	p.RLock()
	defer p.RUnlock()
}

func TestPausedBackendKeepsItsConnectionsAndADeadOneDoesNot(t *testing.T) {
	const rest = `backends: ["198.51.100.12:%d"], check: {interval: 100ms, timeout: 500ms}}`
	names := []string{"idle", "flooded", "pages", "forwarded"}
	h := kernelHerd(t, plan{size: 1, config: fmt.Sprintf(`
addresses: {front: 198.51.100.100}
balancers:
  idle: {listen: "front:80", `+rest+`
  flooded: {listen: "front:81", `+rest+`
  pages: {listen: "front:82", mode: http, retries: 0, `+rest+`
  forwarded: {listen: "front:83", path: kernel, `+rest, 9000, 9001, 9002, 9003)})
	h.web.Sysctl("net/core/somaxconn", "2")
	var server pauser
	for i := range names {
		go server.serve(h.web.Listen("tcp", fmt.Sprint(":", 9000+i)))
	}
	n := h.nodes[0]
	h.start()
	h.settle()
	n.awaitPath("forwarded", "kernel", "")

	const request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	ask := func(conn net.Conn) {
		_, err := io.WriteString(conn, request)
		must(t, err)
	}
	expectAnswer := func(name string, conn net.Conn) {
		t.Helper()
		must(t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
		if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, "204") {
			t.Fatalf("%s: got %q, %v", name, line, err)
		}
	}
	conns := map[string]net.Conn{}
	for i, name := range names {
		labtest.Eventually(t, "a connection on the path of "+name, func() bool {
			conn, err := h.client.Dial(patiently(t), "tcp", netip.AddrPortFrom(front, uint16(80+i)).String())
			must(t, err)
			t.Cleanup(func() { conn.Close() })
			ask(conn)
			expectAnswer(name, conn)
			conns[name] = conn
			return name != "forwarded" || n.Run("ss", "-Htn", "dst", conn.LocalAddr().String()) == ""
		})
	}

	server.Lock()
	ask(conns["pages"])
	go fmt.Fprint(conns["flooded"], strings.Repeat(strings.Repeat("x", 1023)+"\n", 16<<10), request)
	for _, name := range names {
		n.awaitPool(name, "a full listen queue", func(p api.PoolStats) bool { return p.Backends[0].Silent })
	}
	time.Sleep(2 * aWhile)
	server.Unlock()
	ask(conns["idle"])
	ask(conns["forwarded"])
	for name, conn := range conns {
		expectAnswer(name, conn)
	}

	h.web.PowerOff()
	delete(conns, "pages") // it has no request under way
	for name, conn := range conns {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s: the connection to a dead host ended with %v", name, err)
		}
	}
}
