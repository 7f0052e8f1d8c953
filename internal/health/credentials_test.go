package health

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/config"
)

// identity is a self-signed certificate for 127.0.0.1, and so its own CA.
type identity struct{ cert, key []byte }

func newIdentity(t *testing.T) identity {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	return identity{
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}
}

// serveTLS serves as server, and demands the certificate of client if it is set.
func serveTLS(t *testing.T, server identity, client *identity, version uint16, h http.HandlerFunc) netip.AddrPort {
	pair, err := tls.X509KeyPair(server.cert, server.key)
	if err != nil {
		t.Fatal(err)
	}
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = discardLog()
	s.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MaxVersion: version}
	if client != nil {
		s.TLS.ClientAuth, s.TLS.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		s.TLS.ClientCAs.AppendCertsFromPEM(client.cert)
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	return addrOf(s.Listener)
}

func discardLog() *log.Logger { return slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) }

func ok(http.ResponseWriter, *http.Request) {}

func newFile(t *testing.T, data []byte) *config.File {
	file := &config.File{Path: filepath.Join(t.TempDir(), "file"), Data: data}
	rotate(t, file, data)
	return file
}

func rotate(t *testing.T, file *config.File, data []byte) {
	if err := os.WriteFile(file.Path+".new", data, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(file.Path+".new", file.Path); err != nil {
		t.Fatal(err)
	}
}

func TestTokenIsFollowed(t *testing.T) {
	var valid atomic.Value
	valid.Store("Bearer one")
	server := newIdentity(t)
	target := serveTLS(t, server, nil, 0, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != valid.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	check := quick(config.CheckHTTPS)
	if got := watch(t, check, target)(); got.State != Up || !got.ReadinessUnknown {
		t.Fatalf("without a token: %+v", got)
	}

	check.CA, check.Token = newFile(t, server.cert), newFile(t, []byte("one\r\n"))
	next := watch(t, check, target)
	if got := next(); got != (Result{State: Up}) {
		t.Fatalf("with a token: %+v", got)
	}
	valid.Store("Bearer two")
	expect(t, next(), NotReady, "credentials were refused")
	rotate(t, check.Token, []byte("two\n"))
	expect(t, next(), Up, "")
}

func TestCAIsFollowed(t *testing.T) {
	for _, kind := range []config.CheckKind{config.CheckTLS, config.CheckHTTPS} {
		server := newIdentity(t)
		target := serveTLS(t, server, nil, 0, ok)
		check := quick(kind)
		check.CA = newFile(t, newIdentity(t).cert)
		next := watch(t, check, target)
		expect(t, next(), NotReady, "unknown authority")
		rotate(t, check.CA, server.cert)
		expect(t, next(), Up, "")

		check.CA, check.Host = newFile(t, server.cert), "other.example:443"
		expect(t, watch(t, check, target)(), NotReady, "other.example")
	}
}

func TestClientCertificateIsFollowed(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		old, current := newIdentity(t), newIdentity(t)
		target := serveTLS(t, newIdentity(t), &current, version, ok)
		check := quick(config.CheckHTTPS)
		if got := watch(t, check, target)(); got.State != Up || !got.ReadinessUnknown {
			t.Fatalf("%s without a certificate: %+v", tls.VersionName(version), got)
		}

		check.Cert, check.Key = newFile(t, old.cert), newFile(t, old.key)
		next := watch(t, check, target)
		expect(t, next(), NotReady, "")
		rotate(t, check.Cert, current.cert)
		rotate(t, check.Key, current.key)
		for next() != (Result{State: Up}) {
			continue // the reason for the refusal may vary
		}
	}
}

func TestHalfRotatedPairKeepsTheOld(t *testing.T) {
	old := newIdentity(t)
	check := quick(config.CheckHTTPS)
	check.Cert, check.Key = newFile(t, old.cert), newFile(t, old.key)
	probe := newProbe(check, serveTLS(t, newIdentity(t), &old, 0, ok))
	for range 2 {
		got := probe.run(t.Context())
		expect(t, got, Up, "")
		rotate(t, check.Cert, newIdentity(t).cert)
	}
}

func TestUnverifiedServerGetsNoCredential(t *testing.T) {
	var requests atomic.Int64
	impostor := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.Header.Get("Authorization") != "" || r.RequestURI != "/up?full=1" {
			t.Errorf("the server got %s with %v", r.RequestURI, r.Header)
		}
		w.WriteHeader(http.StatusUnauthorized)
	})
	plain := httptest.NewServer(impostor)
	t.Cleanup(plain.Close)
	secure := serveTLS(t, newIdentity(t), nil, 0, impostor)
	for kind, target := range map[config.CheckKind]netip.AddrPort{config.CheckHTTP: addrOf(plain.Listener), config.CheckHTTPS: secure} {
		check := quick(kind)
		check.Token, check.Path = newFile(t, []byte("hunter2")), "/up?token=hunter2&full=1"
		check.Status, check.Body = []config.StatusRange{{Low: 200, High: 200}}, "ok"
		got := Once(t.Context(), check, target)
		expect(t, got, Up, "withholds its token")
		if finding := NewIdentifier(check, target).Identify(t.Context()); finding != Unproven {
			t.Errorf("a scan by %s finds %v", kind, finding)
		}
	}
	if requests.Load() != 4 {
		t.Errorf("the servers got %d requests", requests.Load())
	}
}

func TestVerifiedServerCannotSendTheTokenOn(t *testing.T) {
	server := newIdentity(t)
	elsewhere := serveTLS(t, server, nil, 0, func(http.ResponseWriter, *http.Request) { t.Error("the check followed a redirect") })
	target := serveTLS(t, server, nil, 0, http.RedirectHandler("https://"+elsewhere.String(), http.StatusTemporaryRedirect).ServeHTTP)
	check := quick(config.CheckHTTPS)
	check.CA, check.Token = newFile(t, server.cert), newFile(t, []byte("hunter2"))
	got := Once(t.Context(), check, target)
	expect(t, got, Up, "")
}

func TestStepsEndBeforeALoginToAnUnverifiedServer(t *testing.T) {
	listener, check := listen(t), quick(config.CheckTCP)
	check.Steps = []config.Step{{Send: "PING\r\n"}, {Send: "AUTH hunter2\r\n", Expect: "+OK"}, {Send: "QUIT\r\n"}}
	got := Once(t.Context(), check, addrOf(listener))
	expect(t, got, Up, "withholds the login")
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if sent, _ := io.ReadAll(conn); string(sent) != "PING\r\n" {
		t.Errorf("the server got %q", sent)
	}
}
