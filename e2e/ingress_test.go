package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube/ingress"
	"drover/internal/kube/lb"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
	"drover/internal/wakeup"
)

const ingressConfig = `
addresses: {front: 198.51.100.100}
dns: {listen: "front:53", zones: {lab.example: {names: {api: front, "*.mine": front}}}}
kubernetes: {kubeconfig: kubeconfig, spread: false, pool: 198.51.100.110-198.51.100.111, ingress: on}
`

// ingressRig has Services whose pods are servers on the nodes. Each answers with its Service's name.
type ingressRig struct {
	*balanced
	authority, shop pki.Identity
	ports           map[string]int32
}

// The steps share one control plane, which is slow to start.
func TestIngress(t *testing.T) {
	h := prepare(t, plan{config: ingressConfig})
	h.start()
	r := &ingressRig{balanced: h.withKubernetes(), authority: pki.NewAuthority("lab"), ports: map[string]int32{}}
	r.apply(shipped(t, "rbac-ingress"))
	r.authorize()
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"routes", r.routes},
		{"certificates", r.certificates},
		{"another namespace", r.anotherNamespace},
		{"a rollout", r.rollout},
		{"another class", r.anotherClass},
		{"a cold start with no API", r.coldStart},
	} {
		t.Log(step.name)
		step.run()
	}
}

func (r *ingressRig) apply(manifest string) {
	r.t.Helper()
	must(r.t, r.kube.Apply(r.t.Context(), manifest))
}

// pod starts a server, which echoes after an upgrade.
func (r *ingressRig) pod(on *node, service string) *http.Server {
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Upgrade") == "" {
			_, _ = io.WriteString(w, service)
		} else if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
			_ = conn.Close()
		}
	})}
	listener := on.Listen("tcp", fmt.Sprint(":", r.ports[service]))
	go func() { _ = server.Serve(listener) }()
	return server
}

func (r *ingressRig) backend(namespace, name, clusterIP string, on *node) *http.Server {
	r.ports[name] = int32(9000 + len(r.ports))
	r.do(http.MethodPost, "/api/v1/namespaces/"+namespace+"/services", &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{ClusterIP: clusterIP, Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	})
	slice := sliceOf(name, []*node{on})
	slice.Ports[0].Port = new(r.ports[name])
	if clusterIP == corev1.ClusterIPNone {
		slice.Labels[corev1.IsHeadlessService] = ""
	}
	r.do(http.MethodPost, "/apis/discovery.k8s.io/v1/namespaces/"+namespace+"/endpointslices", slice)
	return r.pod(on, name)
}

func (r *ingressRig) secret(namespace, name string, chain, key []byte) {
	r.apply(fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {namespace: %s, name: %s}\ntype: kubernetes.io/tls\ndata: {tls.crt: %s, tls.key: %s}\n",
		namespace, name, base64.StdEncoding.EncodeToString(chain), base64.StdEncoding.EncodeToString(key)))
}

// object applies an Ingress. In spec, to(NAME) is the port 80 of a Service.
func (r *ingressRig) object(metadata, spec string) {
	r.t.Helper()
	for name := range r.ports {
		spec = strings.ReplaceAll(spec, "to("+name+")", "{service: {name: "+name+", port: {number: 80}}}")
	}
	r.apply("apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: " + metadata + "\nspec:\n  ingressClassName: drover" + spec)
}

func (r *ingressRig) dial(ctx context.Context, _, address string) (net.Conn, error) {
	_, port, _ := net.SplitHostPort(address)
	return r.client.Dial(ctx, "tcp", net.JoinHostPort(webIP.String(), port))
}

// get gives the body of a 200, the status of anything else, or the error.
func (r *ingressRig) get(url string) string {
	transport := &http.Transport{DialContext: r.dial, TLSClientConfig: &tls.Config{RootCAs: r.authority.Pool()}, ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(patiently(r.t), http.MethodGet, url, nil)
	must(r.t, err)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", response.Header.Get("Location")))
	}
	body, _ := io.ReadAll(response.Body) // a short one differs
	return string(body)
}

func (r *ingressRig) awaitAnswer(url, want string) {
	r.t.Helper()
	labtest.Eventually(r.t, url+" to give "+want, func() bool { return r.get(url) == want })
}

func (r *ingressRig) expect(answers map[string]string) {
	r.t.Helper()
	for url, want := range answers {
		if got := r.get(url); got != want {
			r.t.Errorf("%s gives %s, want %s", url, got, want)
		}
	}
}

func (r *ingressRig) awaitAddress(namespace, name string, want ...netip.Addr) {
	r.t.Helper()
	labtest.Eventually(r.t, fmt.Sprint("the Ingress ", name, " to show ", want), func() bool {
		var object networkingv1.Ingress
		must(r.t, r.kube.Get(r.t.Context(), "/apis/networking.k8s.io/v1/namespaces/"+namespace+"/ingresses/"+name, &object))
		return fmt.Sprint(ingress.ShownIPs(&object)) == fmt.Sprint(want)
	})
}

func (r *ingressRig) awaitComplaint(name, words string) {
	r.t.Helper()
	labtest.Eventually(r.t, "an Event with "+words, func() bool {
		var events corev1.EventList
		must(r.t, r.kube.Get(r.t.Context(), "/api/v1/events?fieldSelector=involvedObject.name="+name, &events))
		return strings.Contains(fmt.Sprint(events.Items), words)
	})
}

// keepAsking requests a URL until the function that it returns is called.
func (r *ingressRig) keepAsking(url, want string) (noneFailed func()) {
	ctx, stop := context.WithCancel(r.t.Context())
	var asking sync.WaitGroup
	asking.Go(func() {
		for wakeup.Sleep(ctx, 20*time.Millisecond) {
			r.expect(map[string]string{url: want})
		}
	})
	r.t.Cleanup(asking.Wait)
	return func() {
		stop()
		asking.Wait()
	}
}

const refusedHandshake = "remote error: tls: internal error"

func (r *ingressRig) routes() {
	for _, name := range []string{"exact", "prefix", "longer", "wild", "rest", "anyhost"} {
		r.backend("default", name, "", r.nodes[0])
	}
	r.backend("default", "headless", corev1.ClusterIPNone, r.nodes[1])
	r.object("{name: paths}", `
  rules:
  - host: shop.lab.example
    http:
      paths:
      - {path: /aaa/, pathType: Prefix, backend: to(prefix)}
      - {path: /aaa, pathType: Exact, backend: to(exact)}
      - {path: /aaa/bbb, pathType: ImplementationSpecific, backend: to(longer)}
      - {path: /slash/, pathType: Exact, backend: to(exact)}
      - {path: /named, pathType: Prefix, backend: {service: {name: headless, port: {name: http}}}}
      - {path: /aaa/lost, pathType: Prefix, backend: {service: {name: lost, port: {number: 80}}}}
  - {host: "*.apps.lab.example", http: {paths: [{path: /, pathType: Prefix, backend: to(wild)}]}}
  - {host: own.apps.lab.example, http: {paths: [{path: /own, pathType: Prefix, backend: to(prefix)}]}}
  - {http: {paths: [{path: /anyhost, pathType: Prefix, backend: to(anyhost)}]}}`)
	r.awaitAddress("default", "paths", webIP)
	r.awaitAnswer("http://shop.lab.example/named", "headless")
	r.expect(map[string]string{
		"http://shop.lab.example/aaa": "exact", "http://shop.lab.example/aaa?x": "exact", "http://shop.lab.example/aaa/": "prefix",
		"http://shop.lab.example/aaa/bbbxyz": "prefix", "http://SHOP.lab.example:80/aaa/bbb/ccc": "longer", "http://shop.lab.example/%61aa": "exact",
		"http://shop.lab.example/aaab": "404", "http://shop.lab.example/AAA": "404", "http://shop.lab.example/slash": "404",
		"http://shop.lab.example/slash/": "exact", "http://shop.lab.example/aaa/lost": "503", "http://shop.lab.example/aaa/../closed": "400",
		"http://a.apps.lab.example/": "wild", "http://a.apps.lab.example/x/../y": "wild", "http://a.b.apps.lab.example/": "404", "http://apps.lab.example/": "404",
		"http://own.apps.lab.example/own": "prefix", "http://own.apps.lab.example/": "wild",
		"http://any.example/anyhost": "anyhost", "http://shop.lab.example/anyhost": "anyhost", "https://shop.lab.example/aaa": refusedHandshake,
	})
	r.awaitComplaint("paths", "there is no Service lost")
	r.awaitDig(r.client, front, webIP.String(), "shop.lab.example")
	r.awaitDig(r.client, front, webIP.String(), "a.apps.lab.example")

	r.object("{name: rest}", "\n  defaultBackend: to(rest)")
	r.awaitAnswer("http://any.example/", "rest")
	r.expect(map[string]string{"http://shop.lab.example/aaab": "rest", "http://any.example/anyhost": "anyhost"})
	says(r.t, r.nodes[0].cli("status"), lb.IngressName, "shop.lab.example", "the Ingress default/paths: there is no Service lost")
}

func (r *ingressRig) handshake(name string) *tls.Conn {
	r.t.Helper()
	plain, err := r.dial(r.t.Context(), "tcp", ":443")
	must(r.t, err)
	r.t.Cleanup(func() { _ = plain.Close() })
	conn := tls.Client(plain, &tls.Config{ServerName: name, RootCAs: r.authority.Pool()})
	must(r.t, conn.HandshakeContext(patiently(r.t)))
	return conn
}

func (r *ingressRig) shows(name string, identity pki.Identity) bool {
	conn := r.handshake(name)
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState().PeerCertificates[0].Equal(identity.Leaf)
}

func (r *ingressRig) certificates() {
	first, wildcard := r.authority.Issue("shop.lab.example"), r.authority.Issue("*.apps.lab.example")
	r.secret("default", "shop", first.PEM(), first.PEM())
	r.secret("default", "apps", wildcard.CertPEM(), wildcard.PEM())
	r.object("{name: secure, annotations: {drover/redirect: https}}", `
  tls: [{hosts: [shop.lab.example], secretName: shop}, {hosts: ["*.apps.lab.example"], secretName: apps}]
  rules: [{host: shop.lab.example, http: {paths: [{path: /pay, pathType: Prefix, backend: to(prefix)}]}}, {host: "*.apps.lab.example"}]`)
	r.awaitAnswer("https://shop.lab.example/pay", "prefix")
	r.expect(map[string]string{
		"http://shop.lab.example/pay?a": "308 https://shop.lab.example/pay?a", "http://shop.lab.example/aaa/": "prefix",
		"https://a.apps.lab.example/": "wild", "https://own.apps.lab.example/own": "prefix", "https://any.example/": refusedHandshake,
	})

	socket := r.handshake("shop.lab.example")
	reader := bufio.NewReader(socket)
	_, err := io.WriteString(socket, "GET /aaa HTTP/1.1\r\nHost: shop.lab.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	must(r.t, err)
	_, err = http.ReadResponse(reader, nil) //nolint:bodyclose // the connection is the body
	must(r.t, err)
	noneFailed := r.keepAsking("https://shop.lab.example/pay", "prefix")
	r.shop = r.authority.Issue("shop.lab.example")
	r.secret("default", "shop", r.shop.PEM(), first.PEM())
	r.awaitComplaint("secure", "its last good certificate stays in use")
	r.secret("default", "shop", r.shop.PEM(), r.shop.PEM())
	labtest.Eventually(r.t, "the renewed certificate", func() bool { return r.shows("shop.lab.example", r.shop) })
	noneFailed()
	_, err = io.WriteString(socket, "still open\n")
	must(r.t, err)
	if line, err := reader.ReadString('\n'); line != "still open\n" {
		r.t.Errorf("after the renewal, the WebSocket gives %q, %v", line, err)
	}
}

func (r *ingressRig) anotherNamespace() {
	r.do(http.MethodPost, "/api/v1/namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}})
	r.backend("other", "theirs", "", r.nodes[0])
	r.expose("web", func(*corev1.Service) {}, r.nodes[0])
	r.expectIngress("web", lb.ReasonServed, directIP)
	misnamed := r.authority.Issue("theirs.lab.example", "shop.lab.example", "a.apps.lab.example")
	r.secret("other", "misnamed", misnamed.PEM(), misnamed.PEM())
	spec := "\n  tls: [{hosts: [theirs.lab.example, shop.lab.example], secretName: misnamed}, {hosts: [borrows.lab.example], secretName: shop}]\n  rules:"
	for _, host := range []string{"theirs", "shop", "a.apps", "n2", "ns", "api", "a.mine", "web.default"} {
		spec += "\n  - {host: " + host + ".lab.example, http: {paths: [{path: /theirs, pathType: Prefix, backend: to(theirs)}]}}"
	}
	r.object("{namespace: other, name: greedy}", spec)
	r.awaitAnswer("https://theirs.lab.example/theirs", "theirs")
	r.expect(map[string]string{
		"http://shop.lab.example/theirs": "rest", "http://a.apps.lab.example/theirs": "wild", "https://borrows.lab.example/": refusedHandshake,
		"http://theirs.lab.example/": "404", "http://theirs.lab.example/anyhost": "404",
	})
	if !r.shows("shop.lab.example", r.shop) || r.shows("a.apps.lab.example", misnamed) {
		r.t.Error("a host is served with another namespace's certificate")
	}
	r.awaitComplaint("greedy", "the host shop.lab.example belongs to the namespace default")
	r.awaitComplaint("greedy", "the Secret other/shop does not exist")
	for name, ip := range map[string]netip.Addr{"theirs": webIP, "n2": r.nodes[1].IP(), "ns": front, "api": front, "a.mine": front, "web.default": directIP} {
		r.awaitDig(r.client, front, ip.String(), name+".lab.example")
	}
}

// rollout ends each pod before drover has heard of the next.
func (r *ingressRig) rollout() {
	old := r.backend("default", "rolling", "", r.nodes[0])
	r.object("{name: rolling}", "\n  rules: [{host: rolling.example, http: {paths: [{path: /, pathType: Prefix, backend: to(rolling)}]}}]")
	r.awaitAnswer("http://rolling.example/", "rolling")
	noneFailed := r.keepAsking("http://rolling.example/", "rolling")
	for _, next := range r.nodes[1:] {
		ending := old
		old = r.pod(next, "rolling")
		r.do(http.MethodPatch, slicesPath+"rolling", json.RawMessage(fmt.Sprintf(`{"endpoints": [{"addresses": [%q], "nodeName": %q}]}`, next.IP(), next.Name)))
		must(r.t, ending.Shutdown(r.t.Context()))
		r.expect(map[string]string{"http://rolling.example/": "rolling"})
	}
	noneFailed()
}

func (r *ingressRig) anotherClass() {
	r.awaitAddress("default", "rolling", webIP)
	r.do(http.MethodPatch, "/apis/networking.k8s.io/v1/namespaces/default/ingresses/rolling", json.RawMessage(`{"spec": {"ingressClassName": "nginx"}}`))
	r.awaitAddress("default", "rolling")
	r.awaitAnswer("http://rolling.example/", "rest")
}

func (r *ingressRig) coldStart() {
	key := r.shop.PEM()[len(r.shop.CertPEM()):]
	secret := [][]byte{bytes.Split(key, []byte("\n"))[2]}
	for shift := range 3 { // in JSON, at any offset
		secret = append(secret, []byte(base64.StdEncoding.EncodeToString(secret[0][shift:shift+48])))
	}
	n := r.nodes[1]
	r.kube.StopAPIServer()
	for _, n := range r.nodes {
		n.kill()
	}
	n.start()
	r.holder(webIP, n)
	r.awaitAnswer("https://shop.lab.example/pay", "prefix")
	r.awaitDig(r.client, front, webIP.String(), "shop.lab.example")

	texts := map[string][]byte{"the status": []byte(n.cli("status", "--json"))}
	must(r.t, filepath.WalkDir(n.Dir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			texts[path], _ = os.ReadFile(path) // it may be gone
		}
		return nil
	}))
	for where, text := range texts {
		for _, form := range secret {
			if bytes.Contains(text, form) {
				r.t.Errorf("a private key lies in %s", where)
			}
		}
	}
}
