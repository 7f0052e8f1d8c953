package balancer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

const (
	workerEnv     = "BALANCER_TEST_WORKER"
	selfCheckPort = 7640
)

// A Set connects from its process's network, so in the lab it is a process: this
// test binary again.
func TestMain(m *testing.M) {
	if spec := os.Getenv(workerEnv); spec != "" {
		runWorker(spec)
		return
	}
	m.Run()
}

type order struct {
	Cut         netip.Addr
	Descriptors uint64
	Add         *config.Backend
	NoMemory    bool // for new sockets, from now on
}

type report struct {
	Status
	Heap       int64
	Goroutines int
}

// runWorker balances on descriptor 3, and takes orders on descriptor 4.
func runWorker(spec string) {
	var c config.Balancer
	if err := json.Unmarshal([]byte(spec), &c); err != nil {
		panic(err)
	}
	set := New(Options{SelfCheckPort: selfCheckPort, SelfCheckToken: []byte("token")})
	sockets := map[config.Endpoint]*os.File{c.Listen[0].Endpoint: os.NewFile(3, "")}
	apply := func() {
		if err := set.Apply([]config.Balancer{c}, sockets); err != nil {
			panic(err)
		}
	}
	apply()
	control := os.NewFile(4, "")
	for orders := json.NewDecoder(control); ; {
		var o order
		if orders.Decode(&o) != nil {
			return
		}
		if o.Cut.IsValid() {
			set.Cut(o.Cut)
		}
		if o.Add != nil {
			c.Backends = append(c.Backends, *o.Add)
			apply()
		}
		if o.NoMemory {
			failSockets()
		}
		if o.Descriptors > 0 {
			var limit unix.Rlimit
			_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
			limit.Cur = o.Descriptors
			_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
		}
		_ = json.NewEncoder(control).Encode(report{set.Status()[0], liveHeap(), runtime.NumGoroutine()})
	}
}

type worker struct {
	t       *testing.T
	control *os.File
}

// startWorker balances port 80 of all the host's addresses.
func startWorker(t *testing.T, host *labtest.Host, interval time.Duration, backends ...config.Backend) worker {
	return startWorkerIn(t, config.ModeTCP, host, interval, backends...)
}

func startWorkerIn(t *testing.T, mode config.Mode, host *labtest.Host, interval time.Duration, backends ...config.Backend) worker {
	l := host.Listen("tcp", ":80").(*net.TCPListener)
	socket := must(l.File())
	defer socket.Close()
	l.Close()
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	w, far := worker{t, os.NewFile(uintptr(pair[0]), "")}, os.NewFile(uintptr(pair[1]), "")
	defer far.Close()
	t.Cleanup(func() { w.control.Close() })

	cmd := exec.Command(must(os.Executable()))
	cmd.ExtraFiles = []*os.File{socket, far}
	cmd.Env = []string{"GOMAXPROCS=2", workerEnv + "=" + string(must(json.Marshal(config.Balancer{
		Name: "web", Mode: mode, Backends: backends, Timeouts: config.Timeouts{Connect: time.Hour},
		Listen: []config.Listen{{Endpoint: config.Endpoint{Protocol: config.TCP, Addr: addrOf(l)}}},
		Check:  config.Check{Kind: config.CheckTCP, Interval: interval, Timeout: time.Second, Rise: 2, Fall: 2},
	})))}
	must(host.Host.Start(cmd))
	w.await("the backends are checked", func(r report) bool { return r.Checked })
	return w
}

func (w worker) do(o order) (r report) {
	w.t.Helper()
	if err := errors.Join(json.NewEncoder(w.control).Encode(o), json.NewDecoder(w.control).Decode(&r)); err != nil {
		w.t.Fatal(err)
	}
	return r
}

func (w worker) await(what string, ok func(report) bool) {
	w.t.Helper()
	labtest.Eventually(w.t, what, func() bool { return ok(w.do(order{})) })
}

func serveHost(host *labtest.Host, ip netip.Addr) config.Backend {
	serveOn(host.Listen("tcp", ":8080"), named(host.Name))
	return static(netip.AddrPortFrom(ip, 8080))
}

func dialFrom(t *testing.T, client *labtest.Host, ip netip.Addr) net.Conn {
	t.Helper()
	conn, err := client.Dial(t.Context(), "tcp", netip.AddrPortFrom(ip, 80).String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func askFrom(ctx context.Context, client *labtest.Host, ip netip.Addr) (string, error) {
	conn, err := client.Dial(ctx, "tcp", netip.AddrPortFrom(ip, 80).String())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return tryAsk(conn)
}

func TestBackendLosesPower(t *testing.T) {
	t.Parallel()
	lab := labtest.New(t)
	node, client, a, b := lab.AddHost("node"), lab.AddHost("client"), lab.AddHost("a"), lab.AddHost("b")
	w := startWorker(t, node, 100*time.Millisecond, serveHost(a, a.IP()), serveHost(b, b.IP6()))
	held := map[string]net.Conn{}
	labtest.Eventually(t, "both have a connection", func() bool {
		conn := dialFrom(t, client, node.IP6())
		held[ask(t, conn)] = conn
		return len(held) == 2
	})

	a.PowerOff()
	var clients sync.WaitGroup
	for range 100 {
		clients.Go(func() {
			if name, err := askFrom(t.Context(), client, node.IP()); name != "b" {
				t.Errorf("a new connection got %q, %v", name, err)
			}
		})
		time.Sleep(5 * time.Millisecond)
	}
	clients.Wait()
	expectReset(t, held["a"])
	ask(t, held["b"])

	a.PowerOn()
	serveHost(a, a.IP())
	w.await("a is back", func(r report) bool { return r.Backends[0].State == "up" })
	labtest.Eventually(t, "a gets traffic", func() bool { return must(askFrom(t.Context(), client, node.IP())) == "a" })
}

func TestCutResetsOneAddress(t *testing.T) {
	t.Parallel()
	lab := labtest.New(t)
	node, client := lab.AddHost("node"), lab.AddHost("client")
	var resets atomic.Int64
	serveOn(client.Listen("tcp", ":8080"), func(conn *net.TCPConn) {
		if _, err := io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}); errors.Is(err, syscall.ECONNRESET) {
			resets.Add(1)
		}
	})
	w := startWorker(t, node, time.Hour, static(netip.AddrPortFrom(client.IP(), 8080)))
	v4, v6 := dialFrom(t, client, node.IP()), dialFrom(t, client, node.IP6())
	ask(t, v4)
	ask(t, v6)
	w.do(order{Cut: node.IP()})
	expectReset(t, v4)
	ask(t, v6)
	w.do(order{Cut: node.IP6()})
	expectReset(t, v6)
	labtest.Eventually(t, "the backend is reset too", func() bool { return resets.Load() == 2 })
}

func TestIdleConnectionsHoldLittle(t *testing.T) {
	t.Parallel()
	node := labtest.New(t).AddHost("node")
	w := startWorker(t, node, time.Hour, serveHost(node, node.IP()))
	const count = 400
	before := w.do(order{})
	for range count {
		ask(t, dialFrom(t, node, node.IP()))
	}
	w.await("each holds under 1 KiB and no goroutine", func(r report) bool {
		return r.Connections == count && r.Heap-before.Heap < count<<10 && r.Goroutines <= before.Goroutines
	})
}

func TestOutOfDescriptors(t *testing.T) {
	t.Parallel()
	node := labtest.New(t).AddHost("node")
	w := startWorker(t, node, 20*time.Millisecond, serveHost(node, node.IP()))
	w.do(order{Descriptors: 100})
	var held []net.Conn
	for range 100 {
		conn, err := node.Dial(t.Context(), "tcp", "127.0.0.1:80")
		if err == nil {
			defer conn.Close()
			_, err = tryAsk(conn)
		}
		if err == nil {
			held = append(held, conn)
		} else if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			t.Fatal(err)
		}
	}
	if r := w.do(order{}); len(held) < 25 || len(held) > 40 || !warns(r.Status, notice.OutOfDescriptors) {
		t.Fatalf("%d connections were served: %+v", len(held), r)
	}
	node.Do(func() error {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: selfCheckPort}}
		conn := must(dialer.Dial("tcp4", "127.0.0.1:80"))
		defer conn.Close()
		if got, err := io.ReadAll(conn); string(got) != "token" {
			return fmt.Errorf("the self-check got %q: %w", got, err)
		}
		return nil
	})

	// With not even a reserve, clients wait, and backends are not blamed.
	w.do(order{Descriptors: 5})
	waiting := dialFrom(t, node, node.IP())
	labtest.Consistently(t, 300*time.Millisecond, "the backend is up", func() bool { return w.do(order{}).Reachable })
	for _, conn := range held {
		ask(t, conn)
		conn.Close()
	}
	waiting.Close()
	w.do(order{Descriptors: 100})
	labtest.Eventually(t, "it recovers", func() bool {
		name, _ := askFrom(t.Context(), node, node.IP())
		return name == "node"
	})
}

func TestNameBackendsWithARealResolver(t *testing.T) {
	t.Parallel()
	lab := labtest.New(t)
	node, a, b := lab.AddHost("node"), lab.AddHost("a"), lab.AddHost("b")
	serveHost(a, a.IP())
	serveHost(b, b.IP6())
	var record atomic.Value
	record.Store("A " + a.IP().String())
	resolver := &dns.Server{PacketConn: node.ListenPacket("udp", "127.0.0.1:53")}
	resolver.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, rr := new(dns.Msg).SetReply(query), must(dns.NewRR("web.example. 1 "+record.Load().(string)))
		reply.Authoritative = true
		if question := query.Question[0]; question.Name != rr.Header().Name {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == rr.Header().Rrtype {
			reply.Answer = []dns.RR{rr}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = resolver.ActivateAndServe() }()
	if err := os.WriteFile(node.Etc("resolv.conf"), []byte("nameserver 127.0.0.1\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	w := startWorker(t, node, time.Hour,
		config.Backend{Kind: config.BackendName, Host: "missing.example", Port: 8080, Weight: 1},
		config.Backend{Kind: config.BackendName, Host: "web.example", Port: 8080, Weight: 1})
	if r := w.do(order{}); must(askFrom(t.Context(), node, node.IP())) != "a" || !warns(r.Status, notice.BackendUnresolved) {
		t.Fatalf("got %+v", r)
	}

	record.Store("AAAA " + b.IP6().String())
	w.await("the change is followed", func(r report) bool { return len(r.Backends) == 1 && r.Backends[0].Address.Addr() == b.IP6() })
	resolver.PacketConn.Close()
	w.await("the outage is noticed", func(r report) bool { return warns(r.Status, notice.BackendNameStale) })
	if name, err := askFrom(t.Context(), node, node.IP()); name != "b" {
		t.Fatalf("got %q, %v", name, err)
	}
}
