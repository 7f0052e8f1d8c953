package balancer

import (
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func TestConditionsChooseRoutes(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		w.run(`mode: http, backends: ['%s'], routes: [
			{name: b, when: {of: path, suffix: [.PNG], ignore_case: true}, backends: ['%s']},
			{when: [{of: header_item.X-List, is: two}, {not: {of: cookie.old}}], like: b},
			{when: {any: [{of: param.v, at_least: 2, at_most: 3}, {of: header.X-Ip, in: 192.0.2.0/24}]}, like: b},
			{when: [{of: uri, regex: '^/u[0-9]+$'}, {of: backends_up.b, at_least: 1}], like: b}]`,
			webServer(t, nil, mirror("a")), webServer(t, nil, mirror("b")))
		client := w.client(major)
		for _, c := range [][]string{
			{"<b>", "/x.png?q"}, {"<a>", "/x?.png"}, {"<b>", "/", "X-List", "one, two"}, {"<a>", "/", "X-List", `"one, two"`},
			{"<a>", "/", "X-List", "two", "Cookie", "a=b; old="}, {"<b>", "/?w=1&v=3"}, {"<a>", "/?v=4&vv=2"},
			{"<b>", "/", "X-Ip", "192.0.2.9"}, {"<a>", "/", "X-Ip", "nonsense"}, {"<b>", "/u12"}, {"<a>", "/u12?"},
		} {
			get(t, client, "http://a"+c[1], c[2:]...).expect(t, 200, c[0])
		}
		if pools := w.Status(); len(pools) != 2 || pools[1].Backends[0].Total != 5 {
			t.Errorf("routes that are alike must share one pool: %+v", pools)
		}
	})
}

func TestRulesRunInOrder(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		w.run(`mode: http, backends: ['%s'], request_rules: [
				{when: {of: path, is: /drop}, reject: true},
				{when: {of: path, is: /json}, respond: {body: '{}', headers: {Content-Type: application/json}}},
				{headers: {set: {X-Was: '${method} ${path} ${header.X-Was}'}}},
				{when: {of: header.X-To}, rewrite: path, to: '/${header.X-To}'},
				{rewrite: path, regex: '^/old/(.*)', to: '/api/${1}'},
				{when: {of: path, prefix: /api/secret}, respond: 403}],
			response_rules: [{rewrite: response_header.Server, regex: '^m(.*)', to: 'M${1}'}],
			routes: [{path: /api, request_rules: [{rewrite: query, to: 'v=1&${query}'}, {headers: {set: {Host: inner}}}],
				response_rules: [{when: [{of: status, is: 200}, {of: response_header.Server, is: mirror}],
					headers: {add: {X-Origin: '${header.Origin}'}}}]}]`, webServer(t, nil, mirror("a")))
		client := w.client(major)
		get(t, client, "http://a/old/a%2Fb?q", "X-Was", "this", "Origin", "there").expect(t, 200,
			"GET /api/a%2Fb?v=1&q ", "host=inner", "X-Was: GET /old/a%2Fb this\r\n", "!X-Was: this", "X-Origin: there", "Server: Mirror")
		get(t, client, "http://a/other", "Origin", "there").expect(t, 200, "GET /other ", "host=a", "!X-Origin", "Server: Mirror")
		get(t, client, "http://a/old/secret").expect(t, 403)
		get(t, client, "http://a/json").expect(t, 200, "Content-Type: application/json", "!text/plain")
		get(t, client, "http://a/", "X-To", "x HTTP/1.1").expect(t, 400, "a rule has made")
		if response, err := client.Get("http://a/drop"); err == nil {
			response.Body.Close()
			t.Error("a rejected request was answered")
		}
	})
}

func TestPrefixedCookieAndHashKeepAClientOnItsBackend(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		server := func(name string) net.Addr {
			return webServer(t, nil, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Add("Set-Cookie", "SID=s1; Path=/")
				mirror(name)(w, r)
			})
		}
		w.run(`mode: http, backends: ['%s', '%s'], sticky: {cookie: SID, prefix: true},
			routes: [{path: /h, backends: ['%[1]s', '%[2]s'], balance: source, hash_by: '${param.k}', sticky: false}]`, server("a"), server("b"))
		client := w.client(major)
		first := get(t, client, "http://a/").expect(t, 200, "~s1; Path=/")
		cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
		for range 4 {
			get(t, client, "http://a/", "Cookie", "x=1~2; "+cookie).expect(t, 200, first.text[:3], "Cookie: x=1~2; SID=s1\r\n")
		}
		seen := map[string]bool{}
		for key := range 40 {
			url := fmt.Sprint("http://a/h?k=", key)
			name := get(t, client, url).text[:3]
			seen[name] = true
			get(t, client, url+"&other").expect(t, 200, name)
		}
		if len(seen) != 2 {
			t.Errorf("40 keys went to %v", seen)
		}
	})
}

func TestCompression(t *testing.T) {
	long := strings.Repeat("all work and no play ", 20000)
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		w.run(`mode: http, compress: true, backends: ['%s']`, webServer(t, nil, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", r.URL.Query().Get("type"))
			w.Header().Set("ETag", `"1"`)
			if r.URL.Path == "/sized" {
				w.Header().Set("Content-Length", fmt.Sprint(len(long)))
			}
			_, _ = io.WriteString(w, long)
		}))
		client := w.client(major)
		for i := range 70 { // more than may be compressed at a time
			r := get(t, client, "http://a/"+[]string{"sized", "chunked"}[i%2]+"?type=text/html", "Accept-Encoding", "br, gzip;q=0.5")
			r.expect(t, 200, "Content-Encoding: gzip", "Vary: Accept-Encoding", `W/"1"`)
			if text := must(io.ReadAll(must(gzip.NewReader(strings.NewReader(r.text))))); string(text) != long || len(r.text) > len(long)/10 {
				t.Fatalf("%d bytes came as %d, and unpack to %d", len(long), len(r.text), len(text))
			}
		}
		get(t, client, "http://a/?type=image/png", "Accept-Encoding", "gzip").expect(t, 200, "!Content-Encoding", long)
		get(t, client, "http://a/?type=text/html", "Accept-Encoding", "gzip;q=0").expect(t, 200, "!Content-Encoding", long)
		send(t, client, "HEAD", "http://a/sized?type=text/html", nil, "Accept-Encoding", "gzip").expect(t, 200, "!Content-Encoding")
	})
}

func TestConditionsAndLogInModeTCP(t *testing.T) {
	w := newWebRig(t)
	w.run(`access_log: true, check: none, backends: ['%s'], routes: [
		{when: {of: opening, is: ssh}, reject: true}, {when: [{of: opening, is: http}, {of: server_ip, in: 127.0.0.0/8}], backends: ['%s']}]`,
		webServer(t, nil, mirror("a")), webServer(t, nil, mirror("b")))
	dial := func() wire {
		conn := must(net.Dial("tcp", w.endpoint.Addr.String()))
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
		return onWire(conn)
	}
	web := dial()
	web.say(plainGet).reply(t).expect(t, 200, "<b>")
	web.Close()
	w.awaitLog(fmt.Sprint("bytes_in=", len(plainGet)))
	if answer, err := io.ReadAll(dial().say("SSH-2.0-x\r\n")); len(answer) > 0 || err == nil || os.IsTimeout(err) {
		t.Errorf("a rejected client got %q, %v", answer, err)
	}
}

func TestCheckPortOfOneBackend(t *testing.T) {
	w := newWebRig(t)
	failing := webServer(t, nil, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	w.run(`mode: http, check: {http: /, timeout: 1m}, backends: [{address: '%s', check_port: %d}, '%s']`,
		webServer(t, nil, mirror("a")), failing.(*net.TCPAddr).Port, webServer(t, nil, mirror("b")))
	for range 3 {
		get(t, w.client(1), "http://a/").expect(t, 200, "<b>")
	}
}

func TestFolderOfCertificates(t *testing.T) {
	w := newWebRig(t)
	if err := os.Mkdir(filepath.Join(w.dir, "certs"), 0o700); err != nil {
		t.Fatal(err)
	}
	two := w.ca.Issue("two.example")
	w.file("certs/a.pem", w.ca.Issue("one.example").PEM())
	w.file("certs/a.pem.ocsp", []byte("not a certificate"))
	w.file("certs/b.crt", two.CertPEM())
	w.file("certs/b.key", two.PEM())
	w.run(`mode: http, tls: {certificates: certs}, respond: {headers: {X-Name: '${server_name}'}}`)
	for _, name := range []string{"one.example", "two.example"} {
		get(t, w.client(1), "https://"+name).expect(t, 200, "X-Name: "+name)
	}
	_, bundle, err := config.Load(filepath.Join(w.dir, "drover.yaml"), "")
	if err != nil {
		t.Fatal(err)
	}
	if cfg, err := config.Parse(bundle, t.TempDir()); err != nil || len(cfg.Balancers[0].TLS.Certificates) != 2 {
		t.Errorf("a node without the folder must get it from the bundle: %v", err)
	}
}
