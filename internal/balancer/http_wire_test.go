package balancer

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/balancer/site"
	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func TestBackendConnectionsAreReused(t *testing.T) {
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, webServer(t, nil, mirror("a")))
	c := onWire(w.dial())
	c.say("POST /1 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nConnection: X-Hop, Content-Length\r\nX-Hop: 1\r\n\r\nhi" +
		"\r\nPUT http://b?2 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nho\r\n0\r\n\r\n" +
		"GET /3 HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n")
	c.reply(t).expect(t, 200, "POST /1", "body=hi", "!X-Hop")
	second := c.reply(t).expect(t, 200, "PUT /?2", "host=b body=ho").Header.Get("From-Port")
	c.reply(t).expect(t, 200, "GET /3", "!Upgrade", second)
	for _, b := range "GET /4 HTTP/1.0\r\n\r\n" {
		c.say(string(b))
	}
	c.reply(t).expect(t, 200, "GET /4 HTTP/1.0", second)
	c.expectEnd(t)
}

func TestLoggedInConnectionServesNoOtherClient(t *testing.T) {
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, webServer(t, nil, mirror("a")))
	c := onWire(w.dial())
	own := c.say("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM abc\r\n\r\n").reply(t).Header.Get("From-Port")
	for range 8 {
		onWire(w.dial()).say(plainGet).reply(t).expect(t, 200, "!"+own+"\r")
		c.say(plainGet).reply(t).expect(t, 200, own)
	}
}

func TestOwnConnectionDoesNotOverruleTheChoiceOfABackend(t *testing.T) {
	server := func(name string) netip.AddrPort {
		return newWebRig(t).run(`mode: http, accept_proxy: true, backends: ['%s']`, webServer(t, nil, mirror(name))).endpoint.Addr
	}
	a, b := server("a"), server("b")
	w := newWebRig(t).run(`mode: http, send_proxy: v2, backends: ['%s', '%s'],
		routes: [{path: /h, backends: ['%[1]s', '%[2]s'], balance: source, hash_by: '${param.k}'}]`, a, b)
	c, loggedIn := onWire(w.dial()), onWire(w.dial())
	c.say(plainGet).reply(t).expect(t, 200, "<a>")
	c.say(plainGet).reply(t).expect(t, 200, "<a>")
	w.SetOverrides([]api.Override{{Pool: "web", Backend: a.String(), State: api.AdminDrain, Version: 1}})
	c.say(plainGet).reply(t).expect(t, 200, "<b>")

	loggedIn.say("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM abc\r\n\r\n").reply(t).expect(t, 200, "<b>")
	w.SetOverrides([]api.Override{{Pool: "web", Backend: b.String(), State: api.AdminDrain, Version: 2}})
	for range 2 {
		loggedIn.say(plainGet).reply(t).expect(t, 200, "<b>")
	}

	for key := range 24 {
		request := fmt.Sprintf("GET /h?k=%d HTTP/1.1\r\nHost: a\r\n\r\n", key)
		c.say(request).reply(t).expect(t, 200, onWire(w.dial()).say(request).reply(t).text[:len("<a>")])
	}
}

func TestWithoutRetriesNoRequestRisksAnOldConnection(t *testing.T) {
	t.Parallel()
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		t.Parallel()
		client := w.run(`mode: http, retries: 0, backends: ['%s']`, webServer(t, nil, mirror("a"))).client(major)
		first := get(t, client, "http://a/").Header.Get("From-Port")
		labtest.Eventually(t, "the connection rests", func() bool { return w.backend(0).Connections == 0 })
		time.Sleep(site.FreshEnough + 100*time.Millisecond)
		get(t, client, "http://a/").expect(t, 200, "!"+first+"\r")
	})
}

func TestRoutesToOnePoolShareItsConnections(t *testing.T) {
	w := newWebRig(t)
	secure := &tls.Config{Certificates: []tls.Certificate{w.ca.Issue("127.0.0.1").Certificate}}
	w.run(`mode: http, backend_tls: {ca: ca.crt}, routes: [{path: /other}], backends: ['%s']`, webServer(t, secure, mirror("a")))
	c := onWire(w.dial())
	own := c.say("GET /other HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM abc\r\n\r\n").reply(t).Header.Get("From-Port")
	c.say(plainGet).reply(t).expect(t, 200, own+"\r")
}

func TestAmbiguousRequestsNeverReachABackend(t *testing.T) {
	var arrived atomic.Int32
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, scripted(t, func(*http.Request) string { arrived.Add(1); return plainOK }).Addr())
	const post = "POST / HTTP/1.1\r\nHost: a\r\n"
	for text, status := range map[string]int{
		post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": 400,
		post + "Transfer-Encoding: chunked\r\n\r\nzz\r\n":                         400,
		post + "A: b\r\n c\r\n\r\n":                                               400,
		post + "A: b\n\n":                                                         400,
		post + "A: " + strings.Repeat("a", 100_000):                               431,
		// This fault comes after the head has been passed on.
		post + "Transfer-Encoding: chunked\r\n\r\n20000\r\n" + strings.Repeat("a", 0x20000) + "\r\n0\n\n": 400,
	} {
		c := onWire(w.dial()).say(text + plainGet)
		c.reply(t).expect(t, status)
		c.expectEnd(t)
	}
	w.awaitConnections(0)
	if arrived.Load() > 0 {
		t.Errorf("%d requests arrived", arrived.Load())
	}
}

func TestResponseFraming(t *testing.T) {
	const chunks = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"
	answers := map[string]string{
		"/": plainOK, "/close": "HTTP/1.0 200 OK\r\n\r\nok\x00", "/chunks": chunks + "0\r\n\r\n", "/cut": chunks + "\x00",
		"/head": "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", "/hints": "HTTP/1.1 103 Early Hints\r\n\r\n" + plainOK,
		"/extra": plainOK + "HTTP/1.1 418 Stray\r\nContent-Length: 0\r\n\r\n", "/ssh": "SSH-2.0-x",
		"/both": "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		"/101":  "HTTP/1.1 101 Switching Protocols\r\n\r\n",
	}
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, scripted(t, func(r *http.Request) string { return answers[r.URL.Path] }).Addr())
	ask := func(line string) wire { return onWire(w.dial()).say(line + "\r\nHost: a\r\n\r\n") }
	for _, line := range []string{"GET /close HTTP/1.1", "GET /chunks HTTP/1.0", "GET /hints HTTP/1.0"} {
		if got := ask(line).reply(t); got.text != "ok" || !got.Close || got.TransferEncoding != nil {
			t.Errorf("%s: got %+v", line, got)
		}
	}
	for _, path := range []string{"/both", "/ssh", "/101"} {
		ask("GET "+path+" HTTP/1.1").reply(t).expect(t, 502)
	}
	c := ask("HEAD /head HTTP/1.1")
	for must(c.in.ReadString('\n')) != "\r\n" {
		continue
	}
	c.say("GET /hints HTTP/1.1\r\nHost: a\r\n\r\n").reply(t).expect(t, 103)
	c.reply(t).expect(t, 200)
	c.say("GET /extra HTTP/1.1\r\nHost: a\r\n\r\n").reply(t).expect(t, 200)
	c.say(plainGet).reply(t).expect(t, 200)
	if got, _ := io.ReadAll(ask("GET /cut HTTP/1.1")); string(got) != chunks {
		t.Errorf("a response that was cut short became %q", got)
	}
}

func TestContinueAndEarlyAnswers(t *testing.T) {
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, webServer(t, nil, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 2 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		} else {
			mirror("a")(w, r)
		}
	}))
	c := onWire(w.dial()).say("PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	c.reply(t).expect(t, 100)
	c.say("hi").reply(t).expect(t, 200, "body=hi")
	c.say("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n"+strings.Repeat("a", 100_000)).reply(t).expect(t, 413)
	c.expectEnd(t)

	halfClosed := w.dial()
	c = onWire(halfClosed).say(plainGet)
	_ = halfClosed.CloseWrite()
	c.reply(t).expect(t, 200)
	c.expectEnd(t)
}

func TestSlowClientsHitTheirLimits(t *testing.T) {
	endless := webServer(t, nil, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/endless" {
			for data, err := make([]byte, 1<<16), error(nil); err == nil; {
				_, err = w.Write(data)
			}
		}
	})
	w := newWebRig(t).run(`mode: http, timeouts: {header: 200ms}, backends: ['%s']`, endless)
	onWire(w.dial()).expectEnd(t)
	trickle := onWire(w.dial())
	go func() {
		for _, err := io.WriteString(trickle, "GET /"); err == nil; _, err = io.WriteString(trickle, "a") {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	if line, _ := trickle.in.ReadString('\n'); line != "" && !strings.Contains(line, "408") || w.status().Backends[0].Total > 0 {
		t.Errorf("a head that never ends got %q", line)
	}
	w.awaitConnections(0)

	w.run(`mode: http, timeouts: {header: 1m, stall: 200ms, keep_alive: 200ms}, backends: ['%s']`, endless)
	onWire(w.dial()).say("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na").reply(t).expect(t, 408)
	c := onWire(w.dial()).say(plainGet)
	c.reply(t).expect(t, 200)
	c.expectEnd(t)
	c = onWire(w.dial()).say("GET /endless HTTP/1.1\r\nHost: a\r\n\r\n")
	must(c.in.Peek(1))
	w.awaitConnections(0)
	expectReset(t, c)
}

func TestUpgradeBecomesATunnel(t *testing.T) {
	echo := serve(t, func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		if r, err := http.ReadRequest(in); err == nil && r.Header.Get("Connection") == "Upgrade" {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\nConnection: upgrade\r\n\r\nfirst ")
			_, _ = in.WriteTo(conn)
		}
	})
	const upgrade = "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: echo\r\n\r\n"
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, echo.Addr())
	conn := w.dial()
	c := onWire(conn).say(upgrade + "early ")
	c.reply(t).expect(t, 101, "Upgrade: echo", "Connection: Upgrade")
	c.say("late")
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(c.in); string(got) != "first early late" {
		t.Errorf("got %q, %v", got, err)
	}
	w.run(`mode: http, timeouts: {tunnel: 100ms}, backends: ['%s']`, echo.Addr())
	expectReset(t, onWire(w.dial()).say(upgrade))
	w.awaitConnections(0)
}

func TestTunnelCountsNoEarlierRequestAgain(t *testing.T) {
	const size = 100_000
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, scripted(t, func(r *http.Request) string {
		if r.Header.Get("Upgrade") != "" {
			return "HTTP/1.1 101 Switching Protocols\r\n\r\n\x00"
		}
		return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%[1]*[1]d", size)
	}).Addr())
	c := onWire(w.dial()).say(fmt.Sprintf("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%[1]*[1]d", size))
	c.reply(t).expect(t, 200)
	c.say("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n").reply(t).expect(t, 101)
	c.expectEnd(t)
	c.Close()
	w.awaitConnections(0)
	if got := w.Stats()[0].Traffic; got.BytesIn/size != 1 || got.BytesOut/size != 1 {
		t.Errorf("%d bytes in and %d out, want about %d", got.BytesIn, got.BytesOut, size)
	}
}

func TestIdleConnectionToADeadHostDelaysARequestOnly(t *testing.T) {
	answer := func(*http.Request) string { return plainOK }
	dying, other := scripted(t, answer), scripted(t, answer)
	w := newWebRig(t).run(`mode: http, backends: ['%s', '%s']`, dying.Addr(), other.Addr())
	c := onWire(w.dial())
	for i := range 6 {
		if i == 2 {
			dying.silence()
		}
		c.say(plainGet).reply(t).expect(t, 200)
	}
}

func TestSlowReaderHoldsTheBackendBack(t *testing.T) {
	var blocked atomic.Bool
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, serve(t, func(conn *net.TCPConn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err != nil {
			return
		}
		_, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		for sent, data := 0, make([]byte, 1<<20); err == nil && sent < 64; sent++ {
			_ = conn.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
			_, err = conn.Write(data)
		}
		blocked.Store(os.IsTimeout(err))
	}).Addr())
	onWire(w.dial()).say(plainGet)
	labtest.Eventually(t, "the backend cannot write 64 MiB", blocked.Load)
}

func TestARequestAllocatesNothing(t *testing.T) {
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops items on purpose")
	}
	server := serve(t, func(conn *net.TCPConn) {
		answer := []byte(plainOK)
		for in, err := make([]byte, 4096), error(nil); err == nil; {
			if _, err = conn.Read(in); err == nil {
				_, err = conn.Write(answer)
			}
		}
	})
	w := newWebRig(t).run(`mode: http, sticky: true, response_headers: {set: {X-Host: '${host}'}},
		routes: [{host: '*.example', path: /api, backends: ['%s']}]`, server.Addr())
	conn, request, in := w.dial(), []byte("GET /api/x HTTP/1.1\r\nHost: A.example\r\nCookie: a=b\r\n\r\n"), make([]byte, 4096)
	const requests = 1000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range requests {
		must(conn.Write(request))
		must(conn.Read(in))
	}
	runtime.ReadMemStats(&after)
	if n := after.Mallocs - before.Mallocs; n >= requests || !strings.Contains(string(in), "X-Host: A.example") {
		t.Errorf("%d allocations for %d times %.200q", n, requests, in)
	}
}

func TestHTTPOutOfDescriptors(t *testing.T) {
	t.Parallel()
	node := labtest.New(t).AddHost("node")
	server := &http.Server{Handler: mirror("a")}
	port := node.Listen("tcp", ":8080")
	go func() { _ = server.Serve(port) }()
	defer server.Close()
	w := startWorkerIn(t, config.ModeHTTP, node, time.Hour, static(netip.AddrPortFrom(node.IP(), 8080)))
	w.do(order{Descriptors: 100})
	// Each request is left unfinished, so that it holds a connection to the backend.
	hold := func() (wire, bool) {
		conn, err := node.Dial(t.Context(), "tcp", "127.0.0.1:80")
		if err != nil {
			return wire{}, false
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
		_, _ = io.WriteString(conn, "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
		c := onWire(conn)
		if _, err := c.in.Peek(1); os.IsTimeout(err) {
			t.Fatal("a client was left hanging")
		} else if err != nil {
			return c, false
		}
		return c, c.reply(t).StatusCode == http.StatusContinue
	}
	var held []wire
	for range 60 {
		if c, ok := hold(); ok {
			held = append(held, c)
		}
	}
	if r := w.do(order{}); len(held) < 25 || len(held) > 40 || !warns(r.Status, notice.OutOfDescriptors) {
		t.Fatalf("%d requests were taken: %+v", len(held), r)
	}
	for _, c := range held {
		c.say("hi").reply(t).expect(t, 200, "body=hi")
		c.Close()
	}
	labtest.Eventually(t, "it recovers", func() bool {
		_, ok := hold()
		return ok
	})
}
