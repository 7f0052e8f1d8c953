package web

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/inbox"
)

const password = "correct horse"

// A rig is the child's handlers on loopback, before a keeper that answers null to
// everything and counts its calls.
type rig struct {
	*process
	t    *testing.T
	url  string
	mu   sync.Mutex
	seen map[string]int // by path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func someSettings() Settings {
	loopback := []config.Listen{{Endpoint: config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort("127.0.0.1:0")}}}
	return Settings{Cluster: "lab", KeySeed: []byte("seed"), SessionKeys: [][]byte{[]byte("key")}, Web: config.Web{Dashboard: &config.Dashboard{
		Listen: loopback, Users: []config.User{{Name: "alice", Role: config.Admin, Password: password}, {Name: "bob", Role: config.ReadOnly, Password: password}},
	}}}
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, seen: map[string]int{}}
	near, far := net.Pipe()
	server := &http.Server{Protocols: overHTTP2(), Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.seen[request.URL.Path]++
		_, _ = io.WriteString(w, "null")
	})}
	conns := inbox.New()
	go func() { _ = server.Serve(conns) }()
	conns.Put(far)
	k, err := newKeeper(t.Context(), near)
	must(t, err)
	r.process = newProcess(slog.New(slog.DiscardHandler), k, func(e config.Endpoint) (net.Listener, error) { return net.Listen("tcp", e.Describe()) })
	t.Cleanup(func() {
		r.stop(context.Background())
		server.Close()
	})
	must(t, r.configure(t.Context(), someSettings()))
	if failures := r.front.open(); len(failures) > 0 {
		t.Fatal(failures)
	}
	for _, listener := range r.front.listeners {
		r.url = "https://" + listener.Addr().String()
	}
	return r
}

func (r *rig) calls(path string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen[path]
}

type reply struct {
	status  int
	header  http.Header
	cookies []*http.Cookie
	body    string
}

// call takes a route as "POST /v1/move", and headers as names and values in turn.
func (r *rig) call(route, body string, headers ...string) reply {
	r.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, r.url+path, strings.NewReader(body))
	must(r.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	must(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(r.t, err)
	return reply{response.StatusCode, response.Header, response.Cookies(), string(text)}
}

func (r *rig) want(status int, route string, headers ...string) reply {
	r.t.Helper()
	got := r.call(route, "", headers...)
	if got.status != status {
		r.t.Errorf("%s with %q: %d %s; want %d", route, headers, got.status, got.body, status)
	}
	return got
}

func (r *rig) login(request api.LoginRequest) (session api.Session, got reply) {
	r.t.Helper()
	body, err := json.Marshal(request)
	must(r.t, err)
	got = r.call("POST /v1/login", string(body))
	must(r.t, json.Unmarshal([]byte(got.body), &session))
	return session, got
}

// as returns the header of a user's token.
func (r *rig) as(user string) []string {
	session, _ := r.login(api.LoginRequest{User: user, Password: password})
	return []string{"Authorization", "Bearer " + session.Token}
}
