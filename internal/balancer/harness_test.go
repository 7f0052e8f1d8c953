package balancer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func addrOf(l net.Listener) netip.AddrPort { return l.Addr().(*net.TCPAddr).AddrPort() }

func listenTCP(t testing.TB, address string) *net.TCPListener {
	var plain net.ListenConfig
	plain.SetMultipathTCP(false) // which takes no socket filter
	l := must(plain.Listen(t.Context(), "tcp", address)).(*net.TCPListener)
	t.Cleanup(func() { l.Close() })
	return l
}

func setsockopt(socket syscall.Conn, set func(fd int) error) {
	var err error
	if closed := must(socket.SyscallConn()).Control(func(fd uintptr) { err = set(int(fd)) }); closed == nil && err != nil {
		panic(err)
	}
}

// backend is a server on loopback.
type backend struct {
	*net.TCPListener
	mu    sync.Mutex
	conns []*net.TCPConn
}

func serveOn(l net.Listener, handle func(*net.TCPConn)) *backend {
	b := &backend{TCPListener: l.(*net.TCPListener)}
	go func() {
		for {
			conn, err := b.AcceptTCP()
			if err != nil {
				return
			}
			b.mu.Lock()
			b.conns = append(b.conns, conn)
			b.mu.Unlock()
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return b
}

func serve(t testing.TB, handle func(*net.TCPConn)) *backend {
	return serveOn(listenTCP(t, "127.0.0.1:0"), handle)
}

// named answers each line with the name.
func named(name string) func(*net.TCPConn) {
	return func(conn *net.TCPConn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			fmt.Fprintln(conn, name)
		}
	}
}

// silence makes the backend lose every packet, like a host without power.
func (b *backend) silence() {
	dropAll := func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
			&unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}})
	}
	setsockopt(b, dropAll)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, conn := range b.conns {
		setsockopt(conn, dropAll)
	}
}

// revive lets a silenced backend take new connections.
func (b *backend) revive() {
	setsockopt(b, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) })
}

func static(addr netip.AddrPort) config.Backend {
	return config.Backend{Kind: config.BackendStatic, IP: addr.Addr(), Port: addr.Port(), Weight: 1}
}

// rig is a Set with one balancer. Its check runs once, and its timeouts never
// expire, unless a test says otherwise.
type rig struct {
	*Set
	t        testing.TB
	config   config.Balancer
	sockets  map[config.Endpoint]*os.File
	endpoint config.Endpoint

	mu     sync.Mutex
	events []string
}

func newRig(t testing.TB, backends ...*backend) *rig {
	r := &rig{t: t}
	r.config = config.Balancer{
		Name: "web", Balance: config.RoundRobin, Timeouts: config.Timeouts{Connect: time.Hour},
		Check: config.Check{Kind: config.CheckTCP, Interval: time.Hour, Timeout: labtest.Patience, Rise: 2, Fall: 2},
	}
	for _, b := range backends {
		r.config.Backends = append(r.config.Backends, static(addrOf(b)))
	}
	r.listen("127.0.0.1:0")
	r.Set = New(Options{Event: func(kind notice.Kind, _, _ string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, kind.String())
	}})
	t.Cleanup(func() { r.Close() })
	return r
}

// listen gives the config a new socket in place of the old.
func (r *rig) listen(address string) {
	l := listenTCP(r.t, address)
	file := must(l.File())
	r.t.Cleanup(func() { file.Close() })
	r.endpoint = config.Endpoint{Protocol: config.TCP, Addr: addrOf(l)}
	r.config.Listen = []config.Listen{{Endpoint: r.endpoint}}
	r.sockets = map[config.Endpoint]*os.File{r.endpoint: file}
	l.Close()
}

func (r *rig) apply() *rig {
	r.t.Helper()
	c := r.config
	c.Backends = slices.Clone(c.Backends)
	if err := r.Apply([]config.Balancer{c}, r.sockets); err != nil {
		r.t.Fatal(err)
	}
	return r
}

// start applies the config and waits for the first results.
func (r *rig) start() *rig {
	r.t.Helper()
	r.apply()
	labtest.Eventually(r.t, "the backends are checked", func() bool { return r.status().Checked })
	return r
}

func (r *rig) status() Status { return r.Status()[0] }

func (r *rig) backend(i int) api.Backend { return r.status().Backends[i] }

func (r *rig) awaitState(i int, state string) {
	r.t.Helper()
	labtest.Eventually(r.t, fmt.Sprintf("backend %d is %s", i, state), func() bool { return r.backend(i).State == state })
}

func (r *rig) awaitConnections(n int) {
	r.t.Helper()
	labtest.Eventually(r.t, fmt.Sprintf("%d connections are open", n), func() bool {
		status, onBackends := r.status(), 0
		for _, b := range status.Backends {
			onBackends += b.Connections
		}
		return status.Connections == n && onBackends == n
	})
}

func (r *rig) happened(kind string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.events, kind)
}

func warns(status Status, code notice.Code) bool {
	return slices.ContainsFunc(status.Warnings, func(w api.Warning) bool { return w.Code == code })
}

func (r *rig) dial() *net.TCPConn { return dialTCP(r.t, r.endpoint.Addr.String()) }

func dialTCP(t testing.TB, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, labtest.Patience)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
	return conn.(*net.TCPConn)
}

func tryAsk(conn net.Conn) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
	if _, err := io.WriteString(conn, "who\n"); err != nil {
		return "", err
	}
	line, err := bufio.NewReaderSize(conn, 16).ReadString('\n')
	return strings.TrimSpace(line), err
}

// ask returns the name of the backend behind a connection.
func ask(t testing.TB, conn net.Conn) string {
	t.Helper()
	name, err := tryAsk(conn)
	if err != nil {
		t.Fatal(err)
	}
	return name
}

func askOnce(address string) (string, error) {
	conn, err := net.DialTimeout("tcp", address, labtest.Patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return tryAsk(conn)
}

// sample makes n connections and counts who answered.
func (r *rig) sample(n int) map[string]int {
	r.t.Helper()
	counts := map[string]int{}
	for range n {
		name, err := askOnce(r.endpoint.Addr.String())
		if err != nil {
			r.t.Fatal(err)
		}
		counts[name]++
	}
	return counts
}

func expectReset(t testing.TB, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the connection ended with %v, want a reset", err)
	}
}

// sides connects a client, and returns its connection and the backend's.
func sides(t *testing.T, adjust ...func(*rig)) (r *rig, client, server *net.TCPConn) {
	l := listenTCP(t, "127.0.0.1:0")
	r = newRig(t, &backend{TCPListener: l})
	for _, fn := range adjust {
		fn(r)
	}
	r.start()
	must(l.Accept()).Close() // the check
	client, server = r.dial(), must(l.AcceptTCP())
	t.Cleanup(func() { server.Close() })
	_ = server.SetDeadline(time.Now().Add(labtest.Patience))
	// Until the backend has been heard, the balancer may not know of its connection.
	must(server.Write([]byte{0}))
	must(client.Read(make([]byte, 1)))
	return r, client, server
}
