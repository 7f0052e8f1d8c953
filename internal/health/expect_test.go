package health

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config"
)

func once(t *testing.T, check config.Check, target netip.AddrPort) Result {
	return Once(t.Context(), check, target)
}

func TestBodyMD5(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "abc")
		if r.URL.Path != "/" {
			fmt.Fprint(w, strings.Repeat("d", len(r.URL.Path)*10_000-19_999))
		}
	}))
	defer server.Close()
	for path, reason := range map[string]string{"/": "", "/a": "another MD5 sum", "/very-long": "longer than 64 KiB"} {
		check := quick(config.CheckHTTP)
		check.Path, check.BodyMD5 = path, "900150983cd24fb0d6963f7d28e17f72" // of "abc", from RFC 1321
		got := once(t, check, netip.MustParseAddrPort(server.Listener.Addr().String()))
		if (got.State == Up) != (reason == "") || !strings.Contains(got.Reason, reason) {
			t.Errorf("%s: %+v", path, got)
		}
	}
}

func TestExpectedStatusAndBody(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/denied" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Method, " role=")
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "primary")
		if r.URL.Path == "/endless" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	for _, c := range []struct {
		path, body string
		status     int
		state      State
		reason     string
	}{
		{"/endless", "OPTIONS role=primary", 200, Up, ""},
		{"/", "replica", 200, NotReady, `lacks "replica"`},
		{"/", "", 204, NotReady, "HTTP 200"},
		{"/denied", "", 200, NotReady, "HTTP 401"},
		{"/denied", "", 401, Up, ""},
	} {
		check := quick(config.CheckHTTP)
		check.Method, check.Path, check.Body = http.MethodOptions, c.path, c.body
		check.Status = []config.StatusRange{{Low: c.status, High: c.status}}
		expect(t, once(t, check, addrOf(server.Listener)), c.state, c.reason)
	}
}

func TestSteps(t *testing.T) {
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			fmt.Fprint(conn, "hello\n")
			line, _ := bufio.NewReader(conn).ReadString('\n')
			for _, b := range []byte("\x1b" + line) {
				_, _ = conn.Write([]byte{b})
			}
			conn.Close()
		}
	}()
	check := quick(config.CheckTCP)
	check.Steps = []config.Step{{Expect: "hello"}, {Send: "one two\n", Expect: "one"}, {Expect: "two"}}
	expect(t, once(t, check, addrOf(l)), Up, "")
	check.Steps = []config.Step{{Send: "one two\n", Expect: "two"}, {Expect: "one"}}
	expect(t, once(t, check, addrOf(l)), NotReady, `expected "one", but got "\n"`)
	check.Steps = []config.Step{{Send: "\n", Expect: "three"}}
	expect(t, once(t, check, addrOf(l)), NotReady, `got "hello\n\x1b\n"`)
}

// listenUDP answers each datagram with what answer returns, unless that is nil.
func listenUDP(t *testing.T, answer func([]byte) []byte) (*net.UDPConn, netip.AddrPort) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 512); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if reply := answer(buf[:n]); reply != nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
	return conn, conn.LocalAddr().(*net.UDPAddr).AddrPort()
}

func TestUDP(t *testing.T) {
	silent, silentAt := listenUDP(t, func([]byte) []byte { return nil })
	_, echoAt := listenUDP(t, func(p []byte) []byte { return p })
	_, namesAt := listenUDP(t, func(p []byte) []byte {
		var question dns.Msg
		_ = question.Unpack(p)
		packet, _ := new(dns.Msg).SetRcode(&question, dns.RcodeRefused).Pack()
		return packet
	})
	plain, steps, query := quick(config.CheckUDP), quick(config.CheckUDP), quick(config.CheckDNS)
	steps.Steps = []config.Step{{Send: "ping", Expect: "in"}}
	expect(t, once(t, plain, silentAt), Up, "")
	expect(t, once(t, steps, echoAt), Up, "")
	expect(t, once(t, steps, namesAt), NotReady, `expected "in"`)
	expect(t, once(t, query, namesAt), Up, "")
	expect(t, once(t, query, echoAt), NotReady, "not DNS")
	query.Question = "a.example"
	expect(t, once(t, query, namesAt), NotReady, "REFUSED for a.example")
	query.Timeout = 50 * time.Millisecond
	expect(t, once(t, query, silentAt), Unreachable, "no answer")
	silent.Close()
	expect(t, once(t, plain, silentAt), Unreachable, "refused")
}

func TestIdentify(t *testing.T) {
	var requests atomic.Int32
	start := func(start func(*httptest.Server), status int, settings *tls.Config) *httptest.Server {
		s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.WriteHeader(status)
		}))
		s.Config.ErrorLog, s.TLS = log.New(io.Discard, "", 0), settings
		start(s)
		t.Cleanup(s.Close)
		return s
	}
	secure, plain := (*httptest.Server).StartTLS, (*httptest.Server).Start
	unready, closed := start(secure, 503, nil), start(plain, 200, nil)
	closed.Close()
	proof := quick(config.CheckHTTPS)
	proof.CA = &config.File{Data: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: unready.Certificate().Raw})}
	otherName := proof
	otherName.Host = "other.test"
	find := func(check config.Check, s *httptest.Server, want Finding) {
		t.Helper()
		if got := NewIdentifier(check, addrOf(s.Listener)).Identify(t.Context()); got != want {
			t.Errorf("got finding %d, want %d", got, want)
		}
	}
	find(proof, closed, Closed)
	find(proof, unready, Genuine)
	find(otherName, unready, Stranger)
	find(proof, start(plain, 200, nil), Stranger)
	if n := requests.Load(); n > 0 {
		t.Errorf("a check with a CA sent %d requests to find out who is there", n)
	}
	open := quick(config.CheckHTTPS)
	find(open, start(secure, 200, nil), Genuine)
	find(open, unready, Unproven)
	find(open, start(secure, 401, nil), Unproven)
	find(open, start(secure, 200, &tls.Config{ClientAuth: tls.RequireAnyClientCert}), Unproven)
}

// The server's greeting and answer are MariaDB's own. No database is installed, so
// it lets everyone in.
func TestMySQLRefusal(t *testing.T) {
	l := listen(t)
	go func() {
		if conn, err := l.Accept(); err == nil {
			_ = writeMySQL(conn, 0, []byte("\xff\x10\x04#08004Too many connections"))
			conn.Close()
		}
	}()
	expect(t, once(t, quick(config.CheckMySQL), addrOf(l)), NotReady, "says: Too many connections")
}
