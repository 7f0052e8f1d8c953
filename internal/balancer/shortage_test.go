package balancer

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/balancer/loop"
	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

const portRange = "net/ipv4/ip_local_port_range"

// failSockets has the kernel answer this process as if it had no memory for a socket.
func failSockets() {
	if err := labtest.FailCall(unix.SYS_SOCKET, 1, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.ENOBUFS); err != nil {
		panic(err)
	}
}

func TestSourcePortsLast(t *testing.T) {
	for _, family := range []string{"IPv4", "IPv6"} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			lab := labtest.New(t)
			node, client, web := lab.AddHost("node"), lab.AddHost("client"), lab.AddHost("web")
			node.Sysctl(portRange, "40000 40099")
			ip := web.IP()
			if family == "IPv6" {
				ip = web.IP6()
			}
			w := startWorker(t, node, 50*time.Millisecond, serveHost(web, ip))
			for i := range 1000 {
				if _, err := askFrom(t.Context(), client, node.IP()); err != nil {
					t.Fatalf("connection %d: %v", i, err)
				}
			}
			if r := w.do(order{}); r.Backends[0].State != "up" {
				t.Errorf("got %+v", r)
			}
			serveHost(client, client.IP())
			other, err := node.Dial(t.Context(), "tcp", netip.AddrPortFrom(client.IP(), 8080).String())
			if err != nil {
				t.Fatalf("another program of the node cannot connect: %v", err)
			}
			other.Close()
		})
	}
}

func TestOutOfSourcePorts(t *testing.T) {
	t.Parallel()
	lab := labtest.New(t)
	node, client, web := lab.AddHost("node"), lab.AddHost("client"), lab.AddHost("web")
	node.Sysctl(portRange, "40000 40019")
	w := startWorker(t, node, 20*time.Millisecond, serveHost(web, web.IP()))
	var held []net.Conn
	for range 15 { // the other ports may be in TIME_WAIT, after checks
		held = append(held, dialFrom(t, client, node.IP()))
		ask(t, held[len(held)-1])
	}
	for range 6 {
		dialFrom(t, client, node.IP())
	}
	w.await("the shortage is noticed", func(r report) bool { return warns(r.Status, notice.OutOfPorts) })
	backup := serveHost(client, client.IP())
	backup.Backup = true
	// A stall of the machine may have made the main backend look slow.
	untroubled := w.do(order{Add: &backup}).Backends[0].Reason == ""
	waiting := dialFrom(t, client, node.IP())
	labtest.Consistently(t, 500*time.Millisecond, "the backend is up", func() bool { return w.do(order{}).Backends[0].State == "up" })
	for _, conn := range held {
		ask(t, conn)
		conn.Close()
	}
	if name := ask(t, waiting); name != "web" && untroubled {
		t.Errorf("the client that found no port went to %s", name)
	}
}

func TestOutOfMemory(t *testing.T) {
	t.Parallel()
	lab := labtest.New(t)
	node, client, web := lab.AddHost("node"), lab.AddHost("client"), lab.AddHost("web")
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	l := web.Listen("tcp", ":8080")
	go func() { _ = server.Serve(l) }() // until its socket closes
	w := startWorkerIn(t, config.ModeHTTP, node, 20*time.Millisecond, static(netip.AddrPortFrom(web.IP(), 8080)))
	conn := dialFrom(t, client, node.IP())
	get := func() {
		t.Helper()
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			t.Fatal(response.Status)
		}
	}
	get()
	w.do(order{NoMemory: true})
	w.await("the checks notice the shortage", func(r report) bool { return warns(r.Status, notice.OutOfMemory) })
	labtest.Consistently(t, 500*time.Millisecond, "the backend is up", func() bool { return w.do(order{}).Backends[0].State == "up" })
	get()
}

func TestLoneBackendIsWaitedFor(t *testing.T) {
	t.Parallel()
	a := serve(t, named("a"))
	r := newRig(t, a)
	r.config.Timeouts.Connect = 2 * time.Second
	r.start()
	a.silence()
	conn := r.dial()
	labtest.Eventually(t, "a connect has timed out", func() bool { return r.Stats()[0].Traffic.ConnectErrors > 0 })
	a.revive()
	ask(t, conn)
}

func TestBackendThatIsBackAfterTheProbesIsNotCut(t *testing.T) {
	t.Parallel()
	a := serve(t, named("a"))
	r := newRig(t, a).start()
	ask(t, r.dial())
	a.silence()
	a.revive() // but not its connection, whose probes are lost
	time.Sleep(2 * loop.ProbeIdle)
	b := (*r.balancers.Load())[0]
	b.cutIfDead(t.Context(), b.pool.Named(addrOf(a).String())[0])
	if r.happened("backend-cut") {
		t.Error("it was cut")
	}
}
