package balancer

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"drover/internal/lab/labtest"
)

func TestBalancerThatOnlyRespondsIsNotCutOff(t *testing.T) {
	w := newWebRig(t).run(`mode: http, routes: [{path: /, respond: 204}]`)
	get(t, w.client(1), "http://a.example/").expect(t, 204)
	if status := w.Status()[0]; !status.Checked || !status.Reachable {
		t.Errorf("its status is %+v", status)
	}
}

func TestRoutesByHostAndPath(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		w.run(`mode: http, backends: ['%s'], routes: [
			{path: /admin, from: 192.0.2.0/24}, {path: /admin, respond: 403},
			{host: a.example, path: /api/, backends: ['%s']}, {host: '*.apps.example', backends: ['%s']},
			{host: old.example, redirect: {to: 'https://new.example${uri}', status: 308}}]`,
			webServer(t, nil, mirror("default")), webServer(t, nil, mirror("api")), webServer(t, nil, mirror("apps")))
		client := w.client(major)
		for url, want := range map[string]string{
			"A.Example.:81/api": "<api>", "a.example/api/x?a;b=%zz": "<api> GET /api/x?a;b=%zz ", "a.example/apiary": "<default>",
			"x.y.apps.example/": "<apps>", "apps.example/": "<default>", "xapps.example/a%2Fb": "<default> GET /a%2Fb ",
		} {
			get(t, client, "http://"+url).expect(t, 200, want)
		}
		for path, status := range map[string]int{"/admin": 403, "//admin/x": 403, "/%61dmin;x": 403, "/x/../admin": 400, "/x/%2e%2e;/admin": 400} {
			get(t, client, "http://b.example"+path).expect(t, status)
		}
		get(t, client, "http://old.example/p?q").expect(t, 308, "Location: https://new.example/p?q\r\n")
		if all := w.Status(); len(all) != 3 || all[1].Name != "web/route3" || all[1].Backends[0].Total != 2 {
			t.Errorf("the routes' pools are %+v", all)
		}
	})
}

func TestHeadersAreEditedAndForgedOnesDropped(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		server := webServer(t, nil, mirror("a"))
		w.run(`mode: http, backends: ['%s'], redirect: https, tls: {cert: site.pem},
			request_headers: {set: {X-Who: '${client_ip} ${scheme}', X-Cert: '${client_subject}'}, delete: 'X-Debug-*'},
			response_headers: {delete: server, add: {X-Site: '${hostname}'}},
			routes: [{path: /inner, request_headers: {set: {Host: inner.example, X-Who: inner}}}]`, server)
		forged := []string{"X-Forwarded-For", "forged", "X_Forwarded_For", "forged", "X-Who", "forged", "X-Cert", "forged", "x-debug-a", "forged"}
		get(t, w.client(major), "https://site.example/", forged...).expect(t, 200, "!forged", "!Server:", "X-Site: site.example",
			"X-Forwarded-For: 127.0.0.1\r", "X-Forwarded-Proto: https", "X-Forwarded-Host: site.example", "X-Who: 127.0.0.1 https",
			fmt.Sprint("X-Forwarded-Port: ", w.endpoint.Addr.Port()))
		get(t, w.client(major), "https://site.example/inner").expect(t, 200, "host=inner.example", "X-Who: inner", "!X-Who: 127")

		w.run(`mode: http, backends: ['%s'], forwarded: append`, server)
		get(t, w.client(major), "http://a/", "X-Forwarded-For", "192.0.2.1").expect(t, 200, "For: 192.0.2.1\r\nX-Forwarded-For: 127.0.0.1")
		w.run(`mode: http, redirect: https`)
		get(t, w.client(major), "http://a:81/p?q").expect(t, 302, "Location: https://a/p?q")
	})
}

func TestStickyCookieHoldsUntilTheBackendLeaves(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		a, b, client := webServer(t, nil, mirror("a")), webServer(t, nil, mirror("b")), w.client(major)
		w.run(`mode: http, sticky: {cookie: S}, backends: ['%s', '%s']`, a, b)
		cookie := get(t, client, "http://a/").expect(t, 200, "<a>", "HttpOnly").Cookies()[0]
		for range 4 {
			get(t, client, "http://a/", "Cookie", "x=1; S="+cookie.Value).expect(t, 200, "<a>", "!Set-Cookie")
		}
		w.run(`mode: http, sticky: {cookie: S}, backends: ['%s']`, b)
		get(t, client, "http://a/", "Cookie", "S="+cookie.Value).expect(t, 200, "<b>", "Set-Cookie: S=")
	})
}

func TestErrorPagesAndTheAccessLog(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		gone := listenTCP(t, "127.0.0.1:0")
		gone.Close()
		w.file("503.http", []byte("HTTP/1.0 503 Service Unavailable\nContent-Length: 1\nRetry-After: 5\n\n<p>Sorry</p>\n"))
		w.file("504.json", []byte(`{"late": true}`))
		silent := webServer(t, nil, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		w.run(`mode: http, access_log: true, backends: ['%s'], error_pages: {503: 503.http, 504: 504.json},
			timeouts: {idle: 100ms, keep_alive: never}, routes: [{path: /silent, backends: ['%s']}]`, gone.Addr(), silent)
		get(t, w.client(major), "http://a/", "User-Agent", "x\" status=200\t\u009b").expect(t, 503, "Retry-After: 5", "<p>Sorry</p>\n")
		w.awaitLog(`agent="x\" status=200\t\u009b" error="no backend is available"`)
		get(t, w.client(major), "http://a/silent").expect(t, 504, "application/json", "late")
		w.awaitLog("status=504")
	})
}

func TestOnlySafeRequestsAreSentAgain(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		var swallowed, served atomic.Int32
		bad := scripted(t, func(*http.Request) string { swallowed.Add(1); return "" })
		good := scripted(t, func(*http.Request) string { served.Add(1); return plainOK })
		w.run(`mode: http, backends: ['%s', '%s']`, bad.Addr(), good.Addr())
		client, failed := w.client(major), int32(0)
		for range 4 {
			if send(t, client, "POST", "http://a/", strings.NewReader("x")).StatusCode == 502 {
				failed++
			}
		}
		if failed != 2 || swallowed.Load() != 2 || served.Load() != 2 {
			t.Fatalf("of 4 POSTs, %d failed, %d were swallowed and %d served", failed, swallowed.Load(), served.Load())
		}
		for range 4 {
			get(t, client, "http://a/").expect(t, 200)
		}
		if swallowed.Load() == 2 {
			t.Error("no GET had to be sent again")
		}
	})
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Trailer", "Protocol")
		_, _ = io.Copy(w, r.Body)
		w.Header().Set("Protocol", r.Proto+r.Trailer.Get("Sum"))
	}
	for _, protocol := range []string{"http1", "http2"} {
		bothVersions(t, func(t *testing.T, w *webRig, major int) {
			w.run(`mode: http, tls: {cert: site.pem}, backend_protocol: %s, backends: ['%s']`, protocol, webServer(t, nil, echo))
			data := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 8<<20)))
			request := must(http.NewRequest("POST", "https://site.example/", io.NopCloser(bytes.NewReader(data))))
			request.Trailer = http.Header{"Sum": {"!"}}
			response, err := w.client(major).Do(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			want := map[string]string{"http1": "HTTP/1.1!", "http2": "HTTP/2.0!"}[protocol]
			if got, err := io.ReadAll(response.Body); !bytes.Equal(got, data) || response.Trailer.Get("Protocol") != want {
				t.Errorf("got %d bytes, %v, and the trailers %v", len(got), err, response.Trailer)
			}
		})
	}
}

func TestReloadKeepsConnectionsAndDrainBreaksNone(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		client := w.client(major)
		w.run(`mode: http, backends: ['%s']`, webServer(t, nil, mirror("old")))
		get(t, client, "http://a/").expect(t, 200, "<old>")
		w.run(`mode: http, backends: ['%s']`, webServer(t, nil, mirror("new")))
		drained := make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		w.Drain(ctx) // from here on, only the first connection can be served
		go func() {
			w.Drain(t.Context())
			close(drained)
		}()
		get(t, client, "http://a/").expect(t, 200, "<new>")
		labtest.Eventually(t, "the drain ends", func() bool {
			select {
			case <-drained:
				return true
			default:
				return false
			}
		})
		w.awaitConnections(0)
	})
}

func TestCutEndsAResponseInProgress(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		left := make(chan struct{})
		w.run(`mode: http, tls: {cert: site.pem}, backends: ['%s']`, webServer(t, nil, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			close(left)
		}))
		response, err := w.client(major).Get("https://site.example/")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		w.Cut(w.endpoint.Addr.Addr())
		if _, err := io.ReadAll(response.Body); err == nil || !strings.Contains(err.Error(), "reset") {
			t.Errorf("the body ended with %v", err)
		}
		<-left
		w.awaitConnections(0)
	})
}

func TestManyClientsEachGetTheirOwnAnswer(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		var busy atomic.Int32
		counting := func(w http.ResponseWriter, r *http.Request) {
			if busy.Add(1) > 4 {
				t.Error("the backends have more requests than their limits allow")
			}
			body, _ := io.ReadAll(r.Body)
			busy.Add(-1)
			_, _ = w.Write(body)
		}
		w.run(`mode: http, tls: {cert: site.pem}, limits: {per_backend: 2}, backends: ['%s', '%s'],
			routes: [{path: /2, backend_protocol: http2}]`, webServer(t, nil, counting), webServer(t, nil, counting))
		client := w.client(major)
		var clients sync.WaitGroup
		for i := range 16 {
			clients.Go(func() {
				for j := range 10 {
					own := strings.Repeat(fmt.Sprintf("%d.%d ", i, j), 1+j*j*200)
					if got := send(t, client, "POST", fmt.Sprint("https://site.example/", j%3), strings.NewReader(own)); got.text != own {
						t.Errorf("request %d.%d got %s: %.60q", i, j, got.Status, got.text)
					}
				}
			})
		}
		clients.Wait()
		labtest.Eventually(t, "no connection is left", func() bool {
			client.CloseIdleConnections()
			return w.status().Connections == 0
		})
		w.awaitConnections(0)
	})
}
