package web

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

// documented returns the role of each route in the manual.
func documented(t *testing.T) map[string]string {
	page, err := os.ReadFile("../../docs/reference/api.md")
	must(t, err)
	roles := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `((?:GET|POST) /\\S+)` \\| (\\S+) \\|").FindAllStringSubmatch(string(page), -1) {
		roles[row[1]] = row[2]
	}
	return roles
}

func TestEveryRouteNeedsTheRoleThatTheManualNames(t *testing.T) {
	r, roles := newRig(t), documented(t)
	for _, rule := range rules() {
		if roles[rule.pattern] != string(rule.role) || rule.changes && rule.role != config.Admin {
			t.Errorf("%+v is documented for %q", rule, roles[rule.pattern])
		}
	}
	delete(roles, "POST /v1/login")
	roles["GET /metrics"] = "read-only"
	for route, role := range roles {
		_, path, _ := strings.Cut(route, " ")
		before := r.calls(path)
		r.want(http.StatusUnauthorized, route)
		r.want(http.StatusUnauthorized, route, "Authorization", "Bearer made.up")
		if role == "admin" {
			r.want(http.StatusForbidden, route, r.as("bob")...)
		}
		if r.calls(path) != before {
			t.Errorf("a refused %s has reached the keeper", route)
		}
		r.want(http.StatusOK, route, r.as(map[string]string{"admin": "alice", "read-only": "bob"}[role])...)
	}
}

func TestTheRestOfTheKeeperIsOutOfReach(t *testing.T) {
	r := newRig(t)
	admin := r.as("alice")
	for _, route := range []string{
		"POST /v1/store/import", "GET /v1/store/export",
		"POST /v1/upgrade", "GET /v1/store/snapshot", "POST /v1/store/restore", "POST /v1/store/unseal", "POST /v1/store/credentials", "POST /v1/store/recover",
		"POST /web/logout", "GET /v1/move", "GET /files/..%2fpage.go", "GET /files/",
	} {
		r.want(http.StatusNotFound, route, admin...)
	}
	if got := r.call("POST /v1/whatif", strings.Repeat(" ", smallBody+1), admin...); got.status != http.StatusBadRequest {
		t.Errorf("a large body: %d %s", got.status, got.body)
	}
	if len(r.seen) > 0 {
		t.Errorf("the keeper was asked for %v", r.seen)
	}
}

func TestACookieChangesNothingWithoutItsToken(t *testing.T) {
	r := newRig(t)
	session, got := r.login(api.LoginRequest{User: "alice", Password: password, Cookie: true})
	other, _ := r.login(api.LoginRequest{User: "alice", Password: password, Cookie: true})
	c := got.cookies[0]
	if !c.HttpOnly || !c.Secure || c.SameSite != http.SameSiteStrictMode || session.Token != "" {
		t.Errorf("got %v and %+v", c, session)
	}
	cookie := c.Name + "=" + c.Value
	if told := r.want(http.StatusOK, "GET /v1/session", "Cookie", cookie); strings.Contains(told.body, session.CSRF) {
		t.Error("the cookie alone gets the token")
	}
	r.want(http.StatusForbidden, "POST /v1/move", "Cookie", cookie)
	r.want(http.StatusForbidden, "POST /v1/move", "Cookie", cookie, csrfHeader, other.CSRF)
	r.want(http.StatusUnauthorized, "POST /v1/move", "Authorization", "Bearer "+c.Value)
	r.want(http.StatusForbidden, "POST /v1/move", "Cookie", cookie, csrfHeader, session.CSRF, "Origin", "https://other.example")
	r.want(http.StatusForbidden, "POST /v1/login", "Sec-Fetch-Site", "same-site")
	r.want(http.StatusOK, "POST /v1/move", "Cookie", cookie, csrfHeader, session.CSRF, "Origin", r.url)
	r.want(http.StatusOK, "POST /v1/logout", "Cookie", cookie, csrfHeader, session.CSRF)
	r.want(http.StatusUnauthorized, "GET /v1/status", "Cookie", cookie)
}

func TestBothWaysOfSendingAPasswordShareTheLimit(t *testing.T) {
	r := newRig(t)
	basic := func(password string) []string {
		return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("alice:"+password))}
	}
	open := r.as("alice")
	r.want(http.StatusOK, "GET /metrics", basic(password)...)
	for i := 0; r.call("GET /v1/status", "", basic("guess")...).status != http.StatusTooManyRequests; i++ {
		if i == 20 {
			t.Fatal("guesses are not limited")
		}
	}
	if _, got := r.login(api.LoginRequest{User: "alice", Password: password}); got.status != http.StatusTooManyRequests || got.header.Get("Retry-After") == "" {
		t.Errorf("the right password, past the limit: %+v", got)
	}
	r.want(http.StatusOK, "GET /v1/status", open...)
}

func TestPlainHTTPIsServedOnlyOnLoopback(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		local, method, path string
		want                int
	}{
		{"127.0.0.1", "GET", "/", 200}, {"192.0.2.1", "GET", "/", 307}, {"192.0.2.1", "GET", "/metrics", 307},
		{"192.0.2.1", "POST", "/v1/login", 400}, {"192.0.2.1", "GET", "/v1/status", 400}, {"192.0.2.1", "GET", "/readyz", 200},
	} {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(c.local), Port: 9090})
		got := httptest.NewRecorder()
		r.dashboard.ServeHTTP(got, httptest.NewRequestWithContext(ctx, c.method, c.path, strings.NewReader(`{"user": "bob", "password": "`+password+`"}`)))
		if got.Code != c.want {
			t.Errorf("%+v: %d", c, got.Code)
		}
	}
}

func TestMetricsListenerKeepsToItsAllowList(t *testing.T) {
	r := newRig(t)
	r.probes.settings.Store(&config.Metrics{Allow: config.Subnets{netip.MustParsePrefix("192.0.2.0/24")}})
	for from, want := range map[string]int{"192.0.2.9:1": 200, "[::ffff:192.0.2.9]:1": 200, "198.51.100.9:1": 403} {
		request, got := httptest.NewRequest("GET", "/metrics", nil), httptest.NewRecorder()
		request.RemoteAddr = from
		r.probes.ServeHTTP(got, request)
		if got.Code != want {
			t.Errorf("from %s: %d; want %d", from, got.Code, want)
		}
	}
}

func TestClientsShareAnAnswerUntilAChange(t *testing.T) {
	r := newRig(t)
	r.keeper.status.keep = time.Hour
	admin := r.as("alice")
	for range 10 {
		r.want(http.StatusOK, "GET /v1/status", admin...)
	}
	r.want(http.StatusOK, "POST /v1/move", admin...)
	r.want(http.StatusOK, "GET /v1/status", admin...)
	if calls := r.calls("/v1/status"); calls != 2 {
		t.Errorf("the keeper was asked %d times", calls)
	}
}

func TestOneClientCannotTakeAllConnections(t *testing.T) {
	var s connCounter
	take := func(ip string) *countedConn {
		conn, _ := net.Pipe()
		return s.take(remote{conn, ip})
	}
	var last *countedConn
	for range maxPerClient {
		last = take("192.0.2.1")
	}
	if last == nil || take("192.0.2.1") != nil || take("192.0.2.2") == nil {
		t.Fatalf("the limit is not %d for each client", maxPerClient)
	}
	must(t, errors.Join(last.Close(), last.Close()))
	if take("192.0.2.1") == nil || take("192.0.2.1") != nil {
		t.Error("a closed connection does not free exactly one place")
	}
}

type remote struct {
	net.Conn
	ip string
}

func (r remote) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(r.ip), Port: 1} }

func TestEveryNodeMakesTheSameCertificate(t *testing.T) {
	one, err := someSettings().certificate()
	must(t, err)
	two, err := someSettings().certificate()
	must(t, err)
	moved, err := builtInCertificate("lab", []byte("seed"), []string{"192.0.2.1"})
	must(t, err)
	foreign, err := builtInCertificate("lab", []byte("another seed"), []string{"192.0.2.1"})
	must(t, err)
	switch {
	case !bytes.Equal(one.Leaf.Raw, two.Leaf.Raw) || one.Leaf.IsCA:
		t.Error("two nodes differ, or it is an authority")
	case api.Fingerprint(moved.Leaf) != api.Fingerprint(one.Leaf) || moved.Leaf.SerialNumber.Cmp(one.Leaf.SerialNumber) == 0:
		t.Error("another address must keep the key, and change the serial number")
	case api.Fingerprint(foreign.Leaf) == api.Fingerprint(one.Leaf):
		t.Error("another secret gives the same key")
	}
}

func TestGraphsSumNodesAndSurviveANewWorker(t *testing.T) {
	at := func(node string, second int, total uint64) api.Stats {
		return api.Stats{Node: node, Time: time.Unix(int64(second), 0), Pools: []api.PoolStats{{Name: "web", Traffic: api.Traffic{Total: total}}}}
	}
	var g graphs
	g.add([]api.Stats{at("n1", 0, 1000)})
	g.add([]api.Stats{at("n1", 2, 1020), at("n2", 500, 7000)}) // n2 is new, and has another clock
	g.add([]api.Stats{at("n1", 4, 1040), at("n2", 502, 7010)})
	g.add([]api.Stats{at("n1", 6, 4)})
	g.add(nil)
	if got, want := g.all()[0].Rate, []float32{0, 10, 15, 0, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
	for range 2 * graphPoints {
		g.add(nil)
	}
	if points := len(g.all()[0].Rate); points != graphPoints {
		t.Errorf("it keeps %d points", points)
	}
}

func TestThePageNamesNothingOutsideAndParsesNoHTML(t *testing.T) {
	r := newRig(t)
	files, err := filepath.Glob("page/files/*")
	if err != nil || len(files) == 0 {
		t.Fatal("no files", err)
	}
	for _, file := range files {
		got := r.want(http.StatusOK, "GET /files/"+filepath.Base(file))
		text := strings.ReplaceAll(got.body, "http://www.w3.org/2000/svg", "")
		if found := regexp.MustCompile(`https?://|innerHTML|insertAdjacentHTML`).FindString(text); found != "" || got.header.Get("Content-Security-Policy") != policy {
			t.Errorf("%s has %q, and the headers %v", file, found, got.header)
		}
	}
}
