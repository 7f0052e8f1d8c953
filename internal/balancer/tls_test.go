package balancer

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"

	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

// handshake returns the subject of the certificate that the balancer shows.
func (w *webRig) handshake(client *tls.Config) (string, error) {
	client.InsecureSkipVerify = true
	conn := tls.Client(w.dial(), client)
	defer conn.Close()
	if _, err := tryAsk(conn); err != nil {
		return "", err
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName, nil
}

func TestCertificatesAreChosenByNameAndReloaded(t *testing.T) {
	w, server := newWebRig(t), serve(t, named("a")).Addr()
	w.file("wild.pem", w.ca.Issue("*.apps.example").PEM())
	w.file("exact.pem", w.ca.Issue("web.apps.example").PEM())
	w.run(`backends: ['%s'], tls: {cert: site.pem, certificates: [wild.pem, {cert: exact.pem, key: exact.pem}]}`, server)
	shows := func(name, want string) bool { return must(w.handshake(&tls.Config{ServerName: name})) == want }
	for name, want := range map[string]string{
		"": "site.example", "x.apps.example": "*.apps.example", "WEB.apps.example": "web.apps.example", "x.y.apps.example": "site.example",
	} {
		if !shows(name, want) {
			t.Errorf("%q does not get %s", name, want)
		}
	}
	held := tls.Client(w.dial(), &tls.Config{ServerName: "site.example", RootCAs: w.ca.Pool()})
	ask(t, held)
	w.file("site.pem", w.ca.Issue("next.example").PEM())
	w.run(`backends: ['%s'], tls: {cert: site.pem}`, server)
	if !shows("", "next.example") {
		t.Error("the new certificate is not shown")
	}
	ask(t, held)
}

func TestVersionsCiphersAndStrictNames(t *testing.T) {
	w := newWebRig(t).run(`backends: ['%s'], tls: {cert: site.pem, strict_sni: true, ciphers: ECDHE-ECDSA-AES256-GCM-SHA384}`,
		serve(t, named("a")).Addr())
	for _, c := range []struct {
		name            string
		version, cipher uint16
		want            bool
	}{
		{"site.example", tls.VersionTLS13, 0, true},
		{"other.example", tls.VersionTLS13, 0, false},
		{"site.example", tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, true},
		{"site.example", tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, false},
		{"site.example", tls.VersionTLS11, tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA, false},
	} {
		_, err := w.handshake(&tls.Config{ServerName: c.name, MinVersion: c.version, MaxVersion: c.version, CipherSuites: []uint16{c.cipher}})
		if (err == nil) != c.want {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	w.awaitLog("no certificate has the name")
}

func TestClientCertificates(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		const keys = `mode: http, backends: ['%s'], tls: {cert: site.pem, client_ca: ca.crt, client_cert: %s},
			request_headers: {set: {X-User: '${client_subject}'}}`
		server := webServer(t, nil, mirror("a"))
		w.run(keys, server, "required")
		get(t, w.client(major, w.ca.Issue("eve\r\nX: 1").Certificate), "https://site.example/").expect(t, 200, `X-User: CN=eve\0D\0AX: 1`)
		for _, client := range []*http.Client{w.client(major), w.client(major, pki.NewAuthority("ca").Issue("eve").Certificate)} {
			if response, err := client.Get("https://site.example/"); err == nil {
				response.Body.Close()
				t.Error("a stranger got in")
			}
		}
		w.run(keys, server, "optional")
		get(t, w.client(major), "https://site.example/", "X-User", "CN=admin").expect(t, 200, "!X-User")
	})
}

func TestTLSToBackends(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		server := func(name string, issuer pki.Identity) net.Addr {
			return webServer(t, &tls.Config{
				Certificates: []tls.Certificate{issuer.Issue("127.0.0.1").Certificate},
				ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: w.ca.Pool(),
			}, mirror(name))
		}
		impostor, genuine, client := server("impostor", pki.NewAuthority("other")), server("genuine", w.ca), w.client(major)
		const keys = `mode: http, backend_tls: {cert: site.pem, key: site.pem, %s}, backends: ['%s', '%s']`
		w.run(keys, "ca: ca.crt", impostor, genuine)
		for range 3 {
			send(t, client, "POST", "http://a/", strings.NewReader("x")).expect(t, 200, "<genuine> POST / HTTP/1.1")
		}
		w.awaitLog("unknown authority")
		if major == 2 {
			get(t, client, "http://a/", "Content-Type", "application/grpc").expect(t, 200, "<genuine> GET / HTTP/2.0")
		}
		w.run(keys, "ca: ca.crt, server_name: wrong.example", impostor, genuine)
		get(t, client, "http://a/").expect(t, 503)
		w.run(keys, "verify: false", impostor, impostor)
		get(t, client, "http://a/").expect(t, 200, "<impostor>")
	})
}

func TestTerminatedStreamKeepsEveryByteAndItsEnd(t *testing.T) {
	w := newWebRig(t)
	secure := &tls.Config{Certificates: []tls.Certificate{w.ca.Issue("127.0.0.1").Certificate}}
	w.run(`tls: {cert: site.pem}, backend_tls: {ca: ca.crt}, backends: ['%s']`, serve(t, func(raw *net.TCPConn) {
		conn := tls.Server(raw, secure)
		defer conn.Close()
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	}).Addr())
	data := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 8<<20)))
	conn := tls.Client(w.dial(), &tls.Config{ServerName: "site.example", RootCAs: w.ca.Pool()})
	must(conn.Write(data))
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	w.awaitConnections(0)
}

// splitRecords sends a ClientHello in records of 100 bytes.
type splitRecords struct{ net.Conn }

func (c splitRecords) Write(p []byte) (int, error) {
	if len(p) < 6 || p[0] != 22 || p[5] != 1 {
		return c.Conn.Write(p)
	}
	for rest := p[5:]; len(rest) > 0; {
		n := min(len(rest), 100)
		must(c.Conn.Write(append([]byte{22, 3, 1, 0, byte(n)}, rest[:n]...)))
		rest = rest[n:]
	}
	return len(p), nil
}

func TestPassthroughRoutesByServerName(t *testing.T) {
	w := newWebRig(t)
	server := func(name string) net.Addr {
		secure := &tls.Config{Certificates: []tls.Certificate{w.ca.Issue("x.apps.example", "b.example").Certificate}}
		return serve(t, func(raw *net.TCPConn) { fmt.Fprintln(tls.Server(raw, secure), name); _, _ = io.Copy(io.Discard, raw) }).Addr()
	}
	first := serve(t, func(conn *net.TCPConn) { fmt.Fprintln(conn, "default"); _, _ = io.Copy(io.Discard, conn) }).Addr()
	w.run(`backends: ['%s'], timeouts: {header: 1m}, routes: [{alpn: acme-tls/1, backends: ['%s']}, {host: '*.apps.example', backends: ['%s']}]`,
		first, server("acme"), server("apps"))
	for want, conn := range map[string]net.Conn{
		"apps":    tls.Client(splitRecords{w.dial()}, &tls.Config{ServerName: "X.apps.example", RootCAs: w.ca.Pool()}),
		"acme":    tls.Client(w.dial(), &tls.Config{ServerName: "b.example", RootCAs: w.ca.Pool(), NextProtos: []string{"acme-tls/1"}}),
		"default": w.dial(),
	} {
		if got := ask(t, conn); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	w.run(`backends: ['%s'], timeouts: {header: 50ms}, routes: [{host: a.example}]`, first)
	if line, err := bufio.NewReader(w.dial()).ReadString('\n'); line != "default\n" {
		t.Errorf("a silent client got %q, %v", line, err)
	}
}

func TestProxyProtocolIsAcceptedAndSent(t *testing.T) {
	const header = "PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n"
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		inner := newWebRig(t).run(`mode: http, accept_proxy: true, tls: {cert: '%s/site.pem'}, backends: ['%s'],
			request_headers: {set: {X-Peer: '${client_ip}:${client_port}'}}`, w.dir, webServer(t, nil, mirror("a")))
		w.run(`mode: http, accept_proxy: [127.0.0.0/8], send_proxy: v%d, backend_tls: {verify: false}, check: {https: /, timeout: 1m},
			backends: ['%s']`, major, inner.endpoint.Addr)
		w.awaitState(0, "up")
		for port := range 4 {
			own := strings.Replace(header, "1000", fmt.Sprint(1000+port), 1)
			onWire(w.dial()).say(own+plainGet).reply(t).expect(t, 200, fmt.Sprint("X-Peer: 192.0.2.1:", 1000+port), "Port: 443")
		}
		expectReset(t, onWire(w.dial()).say(plainGet))
		w.awaitLog("no PROXY header")
		w.run(`mode: http, accept_proxy: 192.0.2.9, backends: ['%s']`, inner.endpoint.Addr)
		onWire(w.dial()).say(header+plainGet).reply(t).expect(t, 400)
	})
}

func TestGreetingsEndByTimeoutOrCut(t *testing.T) {
	w, server := newWebRig(t), serve(t, named("a")).Addr()
	w.run(`backends: ['%s'], tls: {cert: site.pem}, timeouts: {header: 50ms}`, server)
	expectReset(t, onWire(w.dial()).say("\x16\x03\x01"))
	w.run(`backends: ['%s'], tls: {cert: site.pem}, timeouts: {header: 1h}`, server)
	stuck := onWire(w.dial()).say("\x16\x03\x01")
	must(w.handshake(&tls.Config{}))
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = stuck.in.ReadByte()
	}()
	labtest.Eventually(t, "the handshake is cut", func() bool {
		w.Cut(w.endpoint.Addr.Addr())
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}
