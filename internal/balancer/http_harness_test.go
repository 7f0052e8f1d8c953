package balancer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

// webRig is a rig whose balancer is written in YAML. Its folder has ca.crt, and
// site.pem for site.example.
type webRig struct {
	*rig
	dir string
	ca  pki.Identity
	log lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func newWebRig(t *testing.T) *webRig {
	w := &webRig{rig: newRig(t), dir: t.TempDir(), ca: pki.NewAuthority("ca")}
	w.options.Log = slog.New(slog.NewTextHandler(&w.log, nil))
	w.file("ca.crt", w.ca.CertPEM())
	w.file("site.pem", w.ca.Issue("site.example").PEM())
	return w
}

func (w *webRig) file(name string, data []byte) string {
	path := filepath.Join(w.dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		w.t.Fatal(err)
	}
	return path
}

// run applies a balancer with these keys, a format for fmt, and waits for its checks.
func (w *webRig) run(keys string, args ...any) *webRig {
	w.t.Helper()
	if !strings.Contains(keys, "check:") {
		keys += ", check: {interval: 1h, timeout: 1m}"
	}
	text := fmt.Sprintf("cluster: c\nnodes: 1\nsecret_file: s\nbalancers: {web: {listen: '%s', %s}}\n",
		w.endpoint.Addr, strings.Join(strings.Fields(fmt.Sprintf(keys, args...)), " "))
	cfg, _, err := config.Load(w.file("drover.yaml", []byte(text)), "")
	if err != nil {
		w.t.Fatal(err)
	}
	w.config = cfg.Balancers[0]
	w.start()
	return w
}

func (w *webRig) awaitLog(text string) {
	w.t.Helper()
	labtest.Eventually(w.t, "the log has "+text, func() bool {
		w.log.mu.Lock()
		defer w.log.mu.Unlock()
		return strings.Contains(w.log.String(), text)
	})
}

// client sends every request to the balancer, in HTTP/1.1 or HTTP/2.
func (w *webRig) client(major int, identity ...tls.Certificate) *http.Client {
	transport := &http.Transport{
		Protocols: new(http.Protocols), TLSClientConfig: &tls.Config{RootCAs: w.ca.Pool(), Certificates: identity},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, w.endpoint.Addr.String())
		},
	}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetHTTP2(major == 2)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	w.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, Timeout: labtest.Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// bothVersions runs a test for HTTP/1.1 and for HTTP/2, which share no data path.
func bothVersions(t *testing.T, test func(t *testing.T, w *webRig, major int)) {
	for major := 1; major <= 2; major++ {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) { test(t, newWebRig(t), major) })
	}
}

// reply is a response whose body has been read.
type reply struct {
	*http.Response
	text string
}

func send(t testing.TB, client *http.Client, method, url string, body io.Reader, headers ...string) reply {
	t.Helper()
	request := must(http.NewRequest(method, url, body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return reply{response, string(must(io.ReadAll(response.Body)))}
}

func get(t testing.TB, client *http.Client, url string, headers ...string) reply {
	t.Helper()
	return send(t, client, http.MethodGet, url, nil, headers...)
}

func (r reply) expect(t testing.TB, status int, parts ...string) reply {
	t.Helper()
	var all strings.Builder
	_ = r.Header.Write(&all)
	all.WriteString(r.text)
	if r.StatusCode != status {
		t.Fatalf("got status %d, want %d:\n%s", r.StatusCode, status, &all)
	}
	for _, part := range parts {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(all.String(), text) == absent {
			t.Fatalf("want %q in:\n%s", part, &all)
		}
	}
	return r
}

// wire is a connection on which HTTP/1.1 is written by hand.
type wire struct {
	net.Conn
	in *bufio.Reader
}

func onWire(conn net.Conn) wire { return wire{conn, bufio.NewReader(conn)} }

func (c wire) say(text string) wire {
	must(io.WriteString(c, text))
	return c
}

func (c wire) reply(t testing.TB) reply {
	t.Helper()
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return reply{response, string(must(io.ReadAll(response.Body)))}
}

func (c wire) expectEnd(t testing.TB) {
	t.Helper()
	if rest, err := io.ReadAll(c.in); len(rest) > 0 || err != nil {
		t.Fatalf("got %q, %v; want the end", rest, err)
	}
}

const plainGet = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

// webServer speaks both versions of HTTP, over TLS if it has a config.
func webServer(t testing.TB, secure *tls.Config, handler http.HandlerFunc) net.Addr {
	l := listenTCP(t, "127.0.0.1:0")
	server := &http.Server{
		Handler: handler, Protocols: new(http.Protocols), TLSConfig: secure, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(func() { server.Close() })
	if secure == nil {
		go func() { _ = server.Serve(l) }()
	} else {
		go func() { _ = server.ServeTLS(l, "", "") }()
	}
	return l.Addr()
}

// mirror answers with its name and the request as it arrived.
func mirror(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Server", "mirror")
		w.Header().Set("From-Port", r.RemoteAddr)
		fmt.Fprintf(w, "<%s> %s %s %s host=%s body=%s\n", name, r.Method, r.RequestURI, r.Proto, r.Host, body)
		_ = r.Header.Write(w)
		_ = r.Trailer.Write(w)
	}
}

// scripted answers each request with what the function returns, and closes the
// connection if that is empty or ends with \x00.
func scripted(t testing.TB, answer func(*http.Request) string) *backend {
	return serve(t, func(conn *net.TCPConn) {
		for in := bufio.NewReader(conn); ; {
			request, err := http.ReadRequest(in)
			if err == nil {
				_, err = io.Copy(io.Discard, request.Body)
			}
			if err != nil {
				return
			}
			text, last := strings.CutSuffix(answer(request), "\x00")
			_, _ = io.WriteString(conn, text)
			if last || text == "" {
				return
			}
		}
	})
}

const plainOK = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
