package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

const site = `
addresses: {front: 198.51.100.100}
balancers:
  site:
    listen: [front:80, front:443]
    mode: http
    access_log: true
    tls: {cert: $DIR/site.pem, ports: 443}
    routes:
      - {host: web.example, backends: ["WEBHOST:81"]}
      - {host: rpc.example, backends: ["WEBHOST:82"]}
  passthrough:
    listen: front:8443
    routes: [{host: "*.example", send_proxy: v2, backends: ["WEBHOST:83"], check: {https: /, interval: 200ms}}]
  proxied: {listen: "front:8080", mode: http, accept_proxy: true, backends: ["WEBHOST:81"]}
`

// A shop is a cluster in front of a web server and a gRPC server.
type shop struct {
	*herd
	ca     pki.Identity
	health *grpchealth.Server
}

func openShop(t *testing.T) *shop {
	s := &shop{herd: prepare(t, plan{config: oneAddress, size: 1}), ca: pki.NewAuthority("shop"), health: grpchealth.NewServer()}
	s.write("ca.crt", string(s.ca.CertPEM()))
	s.write("site.pem", string(s.ca.Issue("web.example", "rpc.example").PEM()))
	web := &http.Server{Handler: http.HandlerFunc(serveShop)}
	rpc := grpc.NewServer()
	healthpb.RegisterHealthServer(rpc, s.health)
	webPort, rpcPort := s.web.Listen("tcp", ":81"), s.web.Listen("tcp", ":82")
	go func() { _ = web.Serve(webPort) }()
	go func() { _ = rpc.Serve(rpcPort) }()
	t.Cleanup(func() { web.Close(); rpc.Stop() })
	must(t, s.nodes[0].drover.Configure(s.render(strings.ReplaceAll(site, "WEBHOST", s.web.IP().String()))))
	s.start()
	s.settle()
	return s
}

func serveShop(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s from %s: %d bytes", r.Header.Get("X-Forwarded-Proto"), r.Header.Get("X-Forwarded-For"), len(body))
		return
	}
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, message, err := conn.ReadMessage()
		if err != nil || conn.WriteMessage(kind, message) != nil {
			return
		}
	}
}

// dial reaches the floating address from the client, whatever the name.
func (s *shop) dial(ctx context.Context, network, address string) (net.Conn, error) {
	_, port, _ := net.SplitHostPort(address)
	return s.client.Dial(ctx, network, net.JoinHostPort(front.String(), port))
}

func (s *shop) curl(want string, args ...string) {
	s.t.Helper()
	got := s.client.Run("curl", append(args, "-sS", "--noproxy", "*", "--max-time", "30", "-w", " over %{http_version}",
		"--cacert", filepath.Join(s.Dir(), "ca.crt"), "--connect-to", "::"+front.String()+":")...)
	if !strings.Contains(got, want) {
		s.t.Errorf("curl %v: got %q, want %q", args, got, want)
	}
}

// webSocket opens one, and returns a function that has a message echoed on it.
func (s *shop) webSocket(url string) (echo func()) {
	dialer := websocket.Dialer{NetDialContext: s.dial, TLSClientConfig: &tls.Config{RootCAs: s.ca.Pool()}}
	conn, response, err := dialer.DialContext(patiently(s.t), url, nil)
	must(s.t, err)
	response.Body.Close()
	s.t.Cleanup(func() { conn.Close() })
	return func() {
		s.t.Helper()
		message := strings.Repeat("moo ", 20_000)
		must(s.t, conn.WriteMessage(websocket.TextMessage, []byte(message)))
		if _, got, err := conn.ReadMessage(); string(got) != message {
			s.t.Errorf("%s echoed %d bytes: %v", url, len(got), err)
		}
	}
}

// rpc opens a gRPC stream, and returns a function that makes calls and expects the
// stream to tell of a new state.
func (s *shop) rpc(port string, security credentials.TransportCredentials) (expect func(healthpb.HealthCheckResponse_ServingStatus)) {
	conn, err := grpc.NewClient("passthrough:///rpc.example:"+port, grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return s.dial(ctx, "tcp", address) }))
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	client := healthpb.NewHealthClient(conn)
	stream, err := client.Watch(s.t.Context(), &healthpb.HealthCheckRequest{})
	must(s.t, err)
	return func(want healthpb.HealthCheckResponse_ServingStatus) {
		s.t.Helper()
		if got, err := stream.Recv(); got.GetStatus() != want {
			s.t.Errorf("the stream on port %s gave %v, %v", port, got, err)
		}
		if got, err := client.Check(patiently(s.t), &healthpb.HealthCheckRequest{}); got.GetStatus() != want {
			s.t.Errorf("a call on port %s gave %v, %v", port, got, err)
		}
		if _, err := client.Check(patiently(s.t), &healthpb.HealthCheckRequest{Service: "none"}); status.Code(err) != codes.NotFound {
			s.t.Errorf("an error on port %s became %v", port, err)
		}
	}
}

func TestRealClientsWorkAndOutliveAnUpgrade(t *testing.T) {
	labtest.Need(t, "curl")
	s := openShop(t)
	from := " from " + s.client.IP().String()
	s.write("upload", strings.Repeat("a", 3_000_000))
	s.curl("http"+from+": 0 bytes over 1.1", "http://web.example/")
	s.curl("http"+from+": 0 bytes over 2", "--http2-prior-knowledge", "http://web.example/")
	s.curl("http"+from+": 0 bytes over 1.1", "--haproxy-protocol", "http://web.example:8080/")
	s.curl("https"+from+": 3000000 bytes over 1.1", "--http1.1", "-T", filepath.Join(s.Dir(), "upload"), "https://web.example/")
	s.curl("https"+from+": 3000000 bytes over 2", "--http2", "-T", filepath.Join(s.Dir(), "upload"), "https://web.example/")
	s.curl("503 Service Unavailable: no route matches", "http://other.example/")

	sockets := []func(){s.webSocket("ws://web.example/"), s.webSocket("wss://web.example/")}
	streams := []func(healthpb.HealthCheckResponse_ServingStatus){
		s.rpc("80", insecure.NewCredentials()), s.rpc("443", credentials.NewClientTLSFromCert(s.ca.Pool(), "")),
	}
	allWork := func(state healthpb.HealthCheckResponse_ServingStatus) {
		for i := range sockets {
			sockets[i]()
			streams[i](state)
		}
	}
	allWork(healthpb.HealthCheckResponse_SERVING)
	s.nodes[0].cli("upgrade")
	s.health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	allWork(healthpb.HealthCheckResponse_NOT_SERVING)

	if out := s.nodes[0].cli("status"); !strings.Contains(out, "site/web.example") {
		t.Errorf("status lacks the route's backends:\n%s", out)
	}
	if !strings.Contains(s.nodes[0].log(), "uri=/grpc.health.v1.Health/Check") {
		t.Error("the access log lacks the calls")
	}
}

func TestHAProxyUnderstandsPassthroughWithAProxyHeader(t *testing.T) {
	labtest.Need(t, "curl", "haproxy")
	s := openShop(t)
	s.write("haproxy.cfg", `frontend f
  mode http
  timeout client 1m
  bind :83 accept-proxy ssl crt `+filepath.Join(s.Dir(), "site.pem")+`
  http-request return status 200 content-type text/plain lf-string "%[src] asked %[dst]:%[dst_port]"
`)
	s.web.Start("haproxy", "-db", "-f", filepath.Join(s.Dir(), "haproxy.cfg"))
	labtest.Eventually(t, "the check to pass", func() bool {
		state, err := s.nodes[0].drover.Status()
		return err == nil && len(state.Balancers[4].Backends) == 1 && state.Balancers[4].Backends[0].State == "up"
	})
	s.curl(fmt.Sprintf("%s asked %s:8443", s.client.IP(), front), "https://web.example:8443/")
}

func TestRotatedCertificateOutlivesTheWorker(t *testing.T) {
	s := openShop(t)
	shown := func() bool {
		raw, err := s.dial(patiently(t), "tcp", ":443")
		if err != nil {
			return false
		}
		defer raw.Close()
		return tls.Client(raw, &tls.Config{ServerName: "next.example", RootCAs: s.ca.Pool()}).HandshakeContext(patiently(t)) == nil
	}
	s.write("next.pem", string(s.ca.Issue("next.example").PEM()))
	must(t, os.Rename(filepath.Join(s.Dir(), "next.pem"), filepath.Join(s.Dir(), "site.pem")))
	labtest.Eventually(t, "the new certificate to be shown", shown)
	n := s.nodes[0]
	old := n.workers()[0]
	must(t, n.drover.SignalWorkers(syscall.SIGKILL))
	labtest.Eventually(t, "a new worker to show it too", func() bool {
		workers := n.workers()
		return len(workers) == 1 && workers[0] != old && shown()
	})
}
