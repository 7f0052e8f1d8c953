package balancer

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

// probe makes connections until the returned function is called, and fails the
// test if one fails.
func probe(t *testing.T, address netip.AddrPort) (stop func()) {
	var stopped atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i < 5000 && !stopped.Load(); i++ {
			if _, err := askOnce(address.String()); err != nil {
				t.Errorf("a new connection failed: %v", err)
				return
			}
			time.Sleep(time.Millisecond)
		}
	}()
	return func() { stopped.Store(true); <-done }
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestReloadsLoseAndLeakNothing(t *testing.T) {
	r := newRig(t, serve(t, named("a")), serve(t, named("b"))).start()
	var held []net.Conn
	for range 200 {
		held = append(held, r.dial())
		ask(t, held[len(held)-1])
	}
	kept, since := r.config.Backends, r.backend(0).Since
	extra := static(addrOf(serve(t, named("c"))))
	reload := func() {
		for i := range 200 {
			r.config.Backends = append(kept[:1+i%2:1+i%2], extra)[:2]
			r.config.Backends[0].Weight = 1 + i%3
			r.config.Check.Rise = 1 + i/50
			r.apply()
		}
	}
	stop := probe(t, r.endpoint.Addr)
	reload()
	stop()
	r.awaitConnections(len(held))

	extra.Port, extra.IP = kept[1].Port, netip.MustParseAddr("127.0.2.3") // refuses, so the mock keeps nothing
	heap, goroutines, open := liveHeap(), runtime.NumGoroutine(), descriptors()
	reload()
	labtest.Eventually(t, "nothing has piled up", func() bool {
		return runtime.NumGoroutine() <= goroutines && descriptors() <= open && liveHeap() < heap+100<<10
	})
	for _, conn := range held {
		ask(t, conn)
	}
	if a := r.backend(0); !a.Since.Equal(since) || a.Total < uint64(a.Connections) || a.Connections == 0 {
		t.Fatalf("state was lost: %+v", a)
	}
}

func TestSuccessorTakesOverWhileTheOldSetDrains(t *testing.T) {
	old := newRig(t, serve(t, named("old"))).start()
	held := old.dial()
	ask(t, held)
	defer probe(t, old.endpoint.Addr)()

	successor := newRig(t, serve(t, named("new")))
	successor.config.Listen, successor.sockets, successor.endpoint = old.config.Listen, old.sockets, old.endpoint
	successor.apply()
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	old.Drain(expired)
	drained := make(chan struct{})
	go func() {
		old.Drain(t.Context())
		close(drained)
	}()
	if got := old.sample(20); got["new"] != 20 || ask(t, held) != "old" {
		t.Fatalf("got %v", got)
	}
	select {
	case <-drained:
		t.Fatal("Drain did not wait")
	default:
	}
	held.Close()
	<-drained
	old.Close()

	successor.sample(5)
	setsockopt(old.sockets[old.endpoint], func(fd int) error {
		if must(unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0))&unix.O_NONBLOCK == 0 {
			t.Error("the shared socket blocks")
		}
		return nil
	})
	if err := old.Apply(nil, nil); !errors.Is(err, ErrStopped) {
		t.Fatalf("got %v", err)
	}
}

func TestSocketsComeAndGo(t *testing.T) {
	r := newRig(t, serve(t, named("a"))).start()
	held, first := r.dial(), r.endpoint
	ask(t, held)
	r.sockets[first].Close() // the Set has its own

	// Another socket for the same endpoint, as when a port becomes shared.
	r.listen("127.0.0.1:0")
	r.config.Listen[0].Endpoint, r.sockets = first, map[config.Endpoint]*os.File{first: r.sockets[r.endpoint]}
	r.apply().sample(1)
	if _, err := askOnce(first.Addr.String()); !errors.Is(err, unix.ECONNREFUSED) {
		t.Fatalf("the old socket gave %v", err)
	}

	r.sockets[first] = must(os.Open(os.DevNull))
	defer r.sockets[first].Close()
	if err := r.Apply([]config.Balancer{r.config}, r.sockets); err == nil || !strings.Contains(err.Error(), "not a listening socket") {
		t.Fatalf("got %v", err)
	}
	r.sample(1)

	r.sockets = nil
	r.apply()
	if err := r.Apply(nil, nil); err != nil || len(r.Status()) != 0 {
		t.Fatalf("got %v, %v", err, r.Status())
	}
	ask(t, held)
}

func TestCloseResetsBothSidesAndLeavesNothing(t *testing.T) {
	before := descriptors()
	t.Run("", func(t *testing.T) {
		r, client, server := sides(t)
		r.Close()
		expectReset(t, client)
		expectReset(t, server)
	})
	labtest.Eventually(t, "all descriptors are closed", func() bool { return descriptors() <= before })
}

func TestSelfCheck(t *testing.T) {
	reserved := listenTCP(t, "127.0.2.4:0")
	reserved.Close()
	r := newRig(t, serve(t, named("a")))
	r.Set = New(Options{SelfCheckPort: addrOf(reserved).Port(), SelfCheckToken: []byte("token")})
	r.start()
	dialer := net.Dialer{LocalAddr: reserved.Addr(), Deadline: time.Now().Add(labtest.Patience)}
	for i := range 20 {
		conn := must(dialer.Dial("tcp", r.endpoint.Addr.String())).(*net.TCPConn)
		_ = conn.SetDeadline(dialer.Deadline)
		if i%2 == 1 {
			_, _ = io.WriteString(conn, "unasked for")
		}
		if got, err := io.ReadAll(conn); string(got) != "token" || (err != nil && i%2 == 0) {
			t.Fatalf("got %q, %v", got, err)
		}
		if status := r.status(); status.Connections != 0 || status.Backends[0].Total != 0 {
			t.Fatalf("it was counted: %+v", status)
		}
		abort(conn)
	}
	r.sample(1)
}

func TestNodesBackends(t *testing.T) {
	n1 := serveOn(listenTCP(t, "127.0.3.1:0"), named("n1"))
	port := addrOf(n1).Port()
	n2 := serveOn(listenTCP(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.3.2"), port).String()), named("n2"))
	control := config.Labels{"role": "control"}
	r := newRig(t)
	r.config.Backends = []config.Backend{{Kind: config.BackendNodes, Nodes: config.Selector(control), Port: port, Weight: 1}}

	// A client that comes before the backends are known waits for them.
	early := r.apply().dial()
	labtest.Eventually(t, "it is accepted", func() bool { return r.status().Connections == 1 })
	r.SetNodes([]Node{{Name: "n1", Addr: addrOf(n1).Addr(), Labels: control}, {Name: "n2", Addr: addrOf(n2).Addr()}})
	if ask(t, early) != "n1" || r.sample(4)["n1"] != 4 {
		t.Fatalf("got %+v", r.status())
	}

	r.SetNodes([]Node{{Name: "n2", Addr: addrOf(n2).Addr(), Labels: control}})
	if r.sample(4)["n2"] != 4 || ask(t, early) != "n1" {
		t.Fatalf("got %+v", r.status())
	}
	early.Close()
	labtest.Eventually(t, "n1 is forgotten", func() bool { return len(r.status().Backends) == 1 })
}
