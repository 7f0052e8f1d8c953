package balancer

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

// oracle is a check port that answers with a line, once it has one.
type oracle struct {
	*backend
	line atomic.Value
}

func newOracle(t *testing.T, address, line string) *oracle {
	o := &oracle{}
	o.line.Store(line)
	o.backend = serveOn(listenTCP(t, address), func(conn *net.TCPConn) {
		for o.line.Load() == "" && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		fmt.Fprintln(conn, o.line.Load())
	})
	return o
}

// asks makes the rig's check want "primary" of an oracle.
func (r *rig) asks(o *oracle) *rig {
	r.config.Check.Kind, r.config.Check.Steps = config.CheckTCP, []config.Step{{Expect: "primary"}}
	r.config.Check.Port, r.config.Check.Interval = addrOf(o).Port(), 10*time.Millisecond
	return r
}

func (r *rig) expectRefusal() {
	r.t.Helper()
	name, err := askOnce(r.endpoint.Addr.String())
	if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		r.t.Fatalf("a client got %q, %v; want a reset", name, err)
	}
}

func TestBackendThatSaysNoGetsNoClient(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n\r\n"
	for name, c := range map[string]struct {
		check  config.Check
		answer string
	}{
		"status":  {config.Check{Kind: config.CheckHTTP}, "HTTP/1.1 503 No\r\n\r\n"},
		"body":    {config.Check{Kind: config.CheckHTTP, Body: "primary"}, ok + "standby"},
		"steps":   {config.Check{Kind: config.CheckTCP, Steps: []config.Step{{Expect: "primary"}}}, "standby"},
		"tls":     {config.Check{Kind: config.CheckTLS}, "this is not TLS"},
		"mysql":   {config.Check{Kind: config.CheckMySQL}, "\x05\x00\x00\x00\xff\x10\x04no"},
		"command": {config.Check{Kind: config.CheckCommand, Command: []string{"false"}}, ok},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serve(t, named("a")), serve(t, named("spare")))
			r.config.Backends[1].Backup = true
			r.config.Check = c.check
			r.config.Check.Port = addrOf(newOracle(t, "127.0.0.1:0", c.answer)).Port()
			r.config.Check.Interval, r.config.Check.Timeout = time.Hour, labtest.Patience
			r.apply().expectRefusal()
			r.awaitState(0, "not-ready")
			r.expectRefusal()
		})
	}
}

func TestNoHoldsUntilTheCheckPasses(t *testing.T) {
	// No other test takes ports on this address while they are free.
	o := newOracle(t, "127.0.2.3:0", "standby")
	r := newRig(t, serveOn(listenTCP(t, "127.0.2.3:0"), named("a"))).asks(o).start()
	o.Close()
	r.awaitState(0, "unreachable")
	r.expectRefusal()
	if reason := r.backend(0).Reason; !strings.Contains(reason, "its last answer was no") {
		t.Errorf("the reason is %q", reason)
	}

	successor := newRig(t)
	successor.config.Backends, successor.config.Check = r.config.Backends, r.config.Check
	successor.Inherit(r.Vetoes())
	successor.start().expectRefusal()

	o = newOracle(t, addrOf(o).String(), "primary")
	r.awaitState(0, "up")
	o.Close()
	r.awaitState(0, "unreachable")
	r.sample(1)

	// One no is enough for a backend that is down, however many the verdict needs.
	r.config.Check.Rise = 1 << 30
	r.apply()
	changed := time.Now()
	labtest.Eventually(t, "the new check has run", func() bool { return r.Stats()[0].Backends[0].LastCheck.Time.After(changed) })
	newOracle(t, addrOf(o).String(), "standby")
	labtest.Eventually(t, "the veto", func() bool { return len(r.Vetoes()) == 1 })
	r.expectRefusal()
}

func TestBackendWhoseCheckGetsNoAnswerIsStillTried(t *testing.T) {
	r := newRig(t, serve(t, named("a"))).asks(newOracle(t, "127.0.0.1:0", ""))
	r.config.Check.Timeout = 200 * time.Millisecond
	r.start().awaitState(0, "not-ready")
	r.sample(1)
}

// An expired credential of the check must not close a whole pool.
func TestBackendThatRefusesTheChecksCredentialsIsStillTried(t *testing.T) {
	for name, auth := range map[string]tls.ClientAuthType{"by status": tls.RequireAnyClientCert, "by alert": tls.RequireAndVerifyClientCert} {
		t.Run(name, func(t *testing.T) {
			w := newWebRig(t)
			secure := &tls.Config{Certificates: []tls.Certificate{w.ca.Issue("site.example").Certificate}, ClientAuth: auth, ClientCAs: x509.NewCertPool()}
			checked := webServer(t, secure, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
			w.run(`backends: ['%s'], check: {https: /, port: %d, host: site.example, ca: ca.crt, cert: site.pem, key: site.pem, timeout: 1m}`,
				addrOf(serve(t, named("a"))), checked.(*net.TCPAddr).Port)
			w.awaitState(0, "not-ready")
			w.sample(1)
		})
	}
}

func TestClientsWaitForTheFirstResult(t *testing.T) {
	for name, before := range map[string]func(*rig){"at a start": func(*rig) {}, "of a new check": func(r *rig) { r.start() }} {
		for _, role := range []string{"primary", "standby"} {
			t.Run(name+" of a "+role, func(t *testing.T) {
				o := newOracle(t, "127.0.0.1:0", "")
				r := newRig(t, serve(t, named("a")))
				before(r)
				conn := r.asks(o).apply().dial()
				labtest.Eventually(t, "the client is taken", func() bool { return r.status().Connections == 1 })
				labtest.Consistently(t, 100*time.Millisecond, "it waits", func() bool { return r.backend(0).Connections == 0 })
				o.line.Store(role)
				if role == "primary" {
					ask(t, conn)
				} else {
					expectReset(t, conn)
				}
			})
		}
	}
}

// gated is a check that passes at once, but for one backend only after open.
func gated(t *testing.T, slow netip.AddrPort) (script string, open func()) {
	dir := t.TempDir()
	script = filepath.Join(dir, "check")
	text := fmt.Sprintf("[ $DROVER_BACKEND_PORT != %d ] || until [ -e %s/open ]; do sleep 0.02; done", slow.Port(), dir)
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Error(err)
		}
	}
	write(script, text)
	return script, func() { write(filepath.Join(dir, "open"), "") }
}

func TestBackupDoesNotWinByBeingCheckedFirst(t *testing.T) {
	main := serve(t, named("main"))
	r := newRig(t, main, serve(t, named("spare")))
	script, open := gated(t, addrOf(main))
	r.config.Backends[1].Backup = true
	r.config.Check.Kind, r.config.Check.Command = config.CheckCommand, []string{"sh", script}
	r.apply().awaitState(1, "up")
	conn := r.dial()
	labtest.Eventually(t, "the client is taken", func() bool { return r.status().Connections == 1 })
	open()
	if name := ask(t, conn); name != "main" {
		t.Errorf("%s got the client", name)
	}
}

func TestStickyClientWaitsForItsBackendAndHeedsItsNo(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		page := func(name string) *backend {
			return serve(t, func(conn *net.TCPConn) {
				for requests := bufio.NewReader(conn); ; {
					if _, err := http.ReadRequest(requests); err != nil {
						return
					}
					fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%s", name)
				}
			})
		}
		a, b := addrOf(page("a")), addrOf(page("b"))
		const keys = "mode: http, sticky: true, timeouts: {connect: 1m}, backends: [%s, %s], check: {timeout: 1m, command: [%s]}"
		client := w.run(keys, a, b, `"true"`).client(major)
		first := send(t, client, "GET", "http://site.example/", nil)
		cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")

		script, open := gated(t, map[string]netip.AddrPort{"a": a, "b": b}[first.text])
		w.run(keys, a, b, "sh, "+script)
		time.AfterFunc(300*time.Millisecond, open)
		if got := send(t, client, "GET", "http://site.example/", nil, "Cookie", cookie); got.text != first.text {
			t.Errorf("the client went from %s to %s", first.text, got.text)
		}
		w.run(keys, a, b, `"false"`)
		if got := send(t, client, "GET", "http://site.example/", nil, "Cookie", cookie); got.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("the client got %d %s", got.StatusCode, got.text)
		}
	})
}

func TestUDPSessionLeavesABackendThatSaysNo(t *testing.T) {
	o := newOracle(t, "127.0.0.1:0", "primary")
	r, _ := udpRig(t, 1)
	conn := must(net.Dial("udp", r.asks(o).start().endpoint.Addr.String()))
	defer conn.Close()
	must(conn.Write(nil))
	r.awaitConnections(1)
	o.line.Store("standby")
	r.awaitState(0, "not-ready")
	must(conn.Write(nil))
	r.awaitConnections(0)
	must(conn.Write(nil))
	labtest.Eventually(t, "a new session is refused", func() bool { return r.Stats()[0].Clients.Queue.Refused == 1 })
}
