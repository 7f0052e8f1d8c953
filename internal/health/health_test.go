package health

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func quick(kind config.CheckKind) config.Check {
	return config.Check{Kind: kind, Interval: 10 * time.Millisecond, Timeout: labtest.Patience, Rise: 2, Fall: 2}
}

// watch returns a function that waits for the next report.
func watch(t *testing.T, check config.Check, target netip.AddrPort) func() Result {
	reports, done := make(chan Result, 100), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(done)
		Watch(ctx, check, target, func(r Result) { reports <- r })
	}()
	t.Cleanup(func() { cancel(); <-done })
	return func() Result {
		t.Helper()
		select {
		case r := <-reports:
			return r
		case <-time.After(labtest.Patience):
			t.Fatal("no report")
			return Result{}
		}
	}
}

func expect(t *testing.T, got Result, state State, reason string) {
	t.Helper()
	if got.State != state || !strings.Contains(got.Reason, reason) {
		t.Fatalf("got %+v, want %s with %q", got, state, reason)
	}
	forStatus := state == NotReady && strings.HasPrefix(got.Reason, "HTTP ") && !strings.Contains(got.Reason, "but the body")
	if got.BadStatus != forStatus {
		t.Fatalf("got %+v, want BadStatus to be %t", got, forStatus)
	}
}

func addrOf(l net.Listener) netip.AddrPort { return l.Addr().(*net.TCPAddr).AddrPort() }

func listen(t *testing.T) *net.TCPListener {
	var plain net.ListenConfig
	plain.SetMultipathTCP(false) // which takes no socket filter
	l, err := plain.Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l.(*net.TCPListener)
}

func TestGracefulShutdown(t *testing.T) {
	var status atomic.Int64
	status.Store(http.StatusOK)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != "/readyz?verbose=1" || r.Host != "api.example" {
			t.Errorf("asked %s for %s", r.Host, r.RequestURI)
		}
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(int(status.Load()))
	}))
	defer server.Close()
	check := quick(config.CheckHTTP)
	check.Path, check.Host = "/readyz?verbose=1", "api.example"
	next := watch(t, check, addrOf(server.Listener))

	expect(t, next(), Up, "")
	status.Store(http.StatusServiceUnavailable)
	expect(t, next(), NotReady, "HTTP 503")
	server.Close()
	if got := next(); got != (Result{State: Unreachable, Reason: "connection refused"}) {
		t.Fatalf("a closed listener gave %+v", got)
	}
}

func TestTargetAndCheckPort(t *testing.T) {
	open, closed := listen(t), listen(t)
	closed.Close()
	ofAddress := quick(config.CheckTCP)
	ofAddress.Target, ofAddress.Interval = open.Addr().String(), time.Hour
	expect(t, watch(t, ofAddress, netip.AddrPort{})(), Up, "")

	ofBackend := quick(config.CheckTCP)
	ofBackend.Port = addrOf(open).Port()
	expect(t, watch(t, ofBackend, addrOf(closed))(), Up, "")
}

func TestSilentHost(t *testing.T) {
	l := listen(t)
	raw, _ := l.SyscallConn()
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	var err error
	_ = raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), syscall.SOL_SOCKET, syscall.SO_ATTACH_FILTER, &dropAll)
	})
	if err != nil {
		t.Fatal(err)
	}
	check := quick(config.CheckTCP)
	check.Timeout = 20 * time.Millisecond
	if got := watch(t, check, addrOf(l))(); got.State != Unreachable || !got.Silent {
		t.Fatalf("got %+v", got)
	}
}

func TestFrozenServerIsNotReady(t *testing.T) {
	for _, kind := range []config.CheckKind{config.CheckHTTP, config.CheckHTTPS, config.CheckTLS} {
		check := quick(kind)
		check.Timeout = 100 * time.Millisecond
		next := watch(t, check, addrOf(listen(t)))
		got := next()
		for got.State == Unreachable { // a starved process may miss the timeout to connect
			got = next()
		}
		expect(t, got, NotReady, "no answer within 100ms")
	}
}

func TestBadAnswers(t *testing.T) {
	for _, answer := range []string{
		"",
		"SSH-2.0-\x1b[2J" + strings.Repeat("x", 1000) + "\r\n",
		"HTTP/1.1 200 OK\r\n" + strings.Repeat("X-Filler: x\r\n", maxResponse),
		strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", maxResponse),
	} {
		l := listen(t)
		go func() {
			if conn, err := l.AcceptTCP(); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, answer)
				_ = conn.CloseWrite()
				_, _ = io.Copy(io.Discard, conn)
			}
		}()
		got := watch(t, quick(config.CheckHTTP), addrOf(l))()
		if got.State != NotReady || len(got.Reason) > maxReason || strings.ContainsAny(got.Reason, "\x1b\r\n") {
			t.Errorf("%.30q gave %+v", answer, got)
		}
	}
}

func TestSelfCheckMatches(t *testing.T) {
	for peer, want := range map[string]bool{
		"127.0.0.1:7640": true, "127.9.9.9:7640": true, "[::1]:7640": true, "[::ffff:127.0.0.1]:7640": true,
		"127.0.0.1:7641": false, "198.51.100.1:7640": false,
	} {
		if got := (SelfCheck{Port: 7640}).Matches(netip.MustParseAddrPort(peer)); got != want {
			t.Errorf("%s: got %t", peer, got)
		}
	}
}
