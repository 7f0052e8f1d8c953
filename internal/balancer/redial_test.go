package balancer

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func TestARedialWaitsForTheSuccessorOfABackend(t *testing.T) {
	// No other test takes ports on this address while they are free.
	old := serveOn(listenTCP(t, "127.0.2.9:0"), named("old"))
	r := newRig(t, old)
	r.config.Policy.Redial = true
	r.start()
	old.Close()
	conn := r.dial()
	labtest.Eventually(t, "the old backend has refused", func() bool { return r.Stats()[0].Backends[0].Traffic.ConnectErrors > 1 })
	r.config.Backends = []config.Backend{static(addrOf(serve(t, named("new"))))}
	r.apply()
	if got := ask(t, conn); got != "new" {
		t.Errorf("got %s", got)
	}
}

func TestARedialEndsWithTheConnectTimeout(t *testing.T) {
	only := serveOn(listenTCP(t, "127.0.2.10:0"), named("a"))
	r := newRig(t, only)
	r.config.Policy.Redial, r.config.Timeouts.Connect = true, 300*time.Millisecond
	r.start()
	only.Close()
	if conn, err := net.Dial("tcp", r.endpoint.Addr.String()); err == nil {
		defer conn.Close()
		if got, err := tryAsk(conn); err == nil {
			t.Errorf("got %s", got)
		}
	}
	r.awaitConnections(0)
}

// A node port leads some connections to a dead pod, and their repeated SYNs too.
func TestARedialGetsThroughANodePortWithDeadPods(t *testing.T) {
	port := serve(t, named("a"))
	r := newRig(t, port)
	r.config.Policy.Redial = true
	r.start()
	bySourcePort := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS},
		{Code: unix.BPF_ALU | unix.BPF_MOD | unix.BPF_K, K: 3},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	setsockopt(port, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(bySourcePort)), Filter: &bySourcePort[0]})
	})
	if got := r.sample(20); got["a"] != 20 {
		t.Errorf("got %v", got)
	}
}
