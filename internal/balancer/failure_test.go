package balancer

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func (r *rig) awaitAnswerFrom(name string) {
	r.t.Helper()
	labtest.Eventually(r.t, name+" gets traffic", func() bool { return r.sample(1)[name] == 1 })
}

// The check never runs again in these tests, and a connect never times out.

func TestRefusedConnectIsRetried(t *testing.T) {
	// No other test takes ports on this address while they are free.
	a := serveOn(listenTCP(t, "127.0.2.1:0"), named("a"))
	r := newRig(t, a, serve(t, named("b"))).start()
	for range 10 {
		a.Close()
		if got := r.sample(6); got["b"] != 6 {
			t.Fatalf("got %v", got)
		}
		a = serveOn(listenTCP(t, addrOf(a).String()), named("a"))
		r.awaitAnswerFrom("a")
	}
	r.awaitConnections(0)
}

func TestSilentBackendIsHedgedAndPassedOver(t *testing.T) {
	for _, balance := range []config.Balance{config.RoundRobin, config.LeastConnections} {
		a, b := serve(t, named("a")), serve(t, named("b"))
		r := newRig(t, a, b, serve(t, named("c")))
		r.config.Balance = balance
		r.start()
		a.silence()
		b.silence()
		if got := r.sample(30); got["c"] != 30 {
			t.Fatalf("got %v", got)
		}
		if got := r.backend(0); got.State != "up" || !strings.Contains(got.Reason, "passed over") {
			t.Fatalf("got %+v", got)
		}
		r.awaitConnections(0)
		a.revive()
		r.awaitAnswerFrom("a")
	}
}

func TestBackupTakesOverFromASilentBackend(t *testing.T) {
	main := serve(t, named("main"))
	r := newRig(t, serve(t, named("spare")), main)
	r.config.Backends[0].Backup = true
	if got := r.start().sample(10); got["main"] != 10 {
		t.Fatalf("got %v", got)
	}
	main.silence()
	if got := r.sample(10); got["spare"] != 10 {
		t.Fatalf("got %v", got)
	}
	main.revive()
	r.awaitAnswerFrom("main")
}

func TestClientIsResetWhenNoBackendTakesIt(t *testing.T) {
	refusing, silent := serve(t, named("a")), serve(t, named("b"))
	r := newRig(t, refusing, silent)
	r.config.Timeouts.Connect = 120 * time.Millisecond
	r.start()
	refusing.Close()
	silent.silence()
	if _, err := askOnce(r.endpoint.Addr.String()); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("got %v", err)
	}
	r.awaitConnections(0)
}

func TestClientThatGivesUpEndsItsAttempts(t *testing.T) {
	a := serve(t, named("a"))
	r := newRig(t, a).start()
	a.silence()
	conn := r.dial()
	r.awaitConnections(1)
	abort(conn)
	r.awaitConnections(0)
}

func TestBackendsThatAreDownAreStillTried(t *testing.T) {
	closed := listenTCP(t, "127.0.2.2:0")
	closed.Close()
	r := newRig(t, serve(t, named("a")))
	r.config.Check.Port = addrOf(closed).Port()
	status := r.start().status()
	if status.Reachable || !warns(status, notice.NoBackendUp) || r.sample(3)["a"] != 3 {
		t.Fatalf("got %+v", status)
	}
}

func TestBackendIsUsedBeforeTheFirstResultOfACheckThatCannotSayNo(t *testing.T) {
	silent := serve(t, named("check"))
	silent.silence()
	r := newRig(t, serve(t, named("a")))
	r.config.Check.Port = addrOf(silent).Port()
	r.apply().sample(1)
	if status := r.status(); status.Checked || status.Backends[0].State != "unchecked" || len(status.Warnings) > 0 {
		t.Fatalf("got %+v", status)
	}
}

// apiServer is named, and answers an HTTP request with a status.
func apiServer(name string, status *atomic.Int64) func(*net.TCPConn) {
	return func(conn *net.TCPConn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			switch lines.Text() {
			case "who":
				fmt.Fprintln(conn, name)
			case "":
				fmt.Fprintf(conn, "HTTP/1.1 %d\r\n\r\n", status.Load())
			}
		}
	}
}

func TestGracefulShutdownDrains(t *testing.T) {
	var statusA, statusB atomic.Int64
	statusA.Store(http.StatusOK)
	statusB.Store(http.StatusServiceUnavailable)
	a := serve(t, apiServer("a", &statusA))
	r := newRig(t, a, serve(t, apiServer("b", &statusB)))
	r.config.Check.Kind, r.config.Check.Interval = config.CheckHTTP, 10*time.Millisecond
	held := r.start().dial()
	ask(t, held)

	statusA.Store(http.StatusServiceUnavailable)
	r.awaitState(0, "not-ready")
	if !r.status().Reachable {
		t.Fatal("backends that answer count as out of reach")
	}
	statusB.Store(http.StatusUnauthorized)
	r.awaitState(1, "up")
	if got := r.sample(10); got["b"] != 10 || !warns(r.status(), notice.ReadinessUnknown) {
		t.Fatalf("got %v, %+v", got, r.status())
	}
	a.Close()
	r.awaitState(0, "unreachable")
	labtest.Consistently(t, 200*time.Millisecond, "the connection works", func() bool { return ask(t, held) == "a" })
	if !r.happened("backend-not-ready") || !r.happened("backend-up") || r.happened("backend-cut") {
		t.Fatal("wrong events")
	}
}

func TestSilentHostLosesItsConnections(t *testing.T) {
	for name, prepare := range map[string]func(r *rig, b *backend){
		"in the pool": func(*rig, *backend) {},
		"removed from the pool": func(r *rig, _ *backend) {
			r.config.Backends = r.config.Backends[1:]
			r.apply().awaitState(1, "removed")
		},
		"at the first result of a new check": func(r *rig, a *backend) {
			a.silence()
			r.config.Check.Rise = 1
			r.apply()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := serve(t, named("a"))
			r := newRig(t, a, serve(t, named("b")))
			r.config.Check.Interval, r.config.Check.Timeout = 10*time.Millisecond, 500*time.Millisecond
			r.start()
			held := map[string]net.Conn{}
			labtest.Eventually(t, "both have a connection", func() bool {
				conn := r.dial()
				held[ask(t, conn)] = conn
				return len(held) == 2
			})
			prepare(r, a)
			a.silence()
			expectReset(t, held["a"])
			ask(t, held["b"])
			labtest.Eventually(t, "the cut is reported", func() bool { return r.happened("backend-cut") })
		})
	}
}
