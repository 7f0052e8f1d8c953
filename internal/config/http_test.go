package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestMistakesInHTTPAndTLS(t *testing.T) {
	dir := t.TempDir()
	cert, key := newKeyPair(t)
	for name, content := range map[string]string{
		"cert": cert, "both": cert + key, "status.http": "HTTP/1.0 5xx\n\n", "joined.http": "HTTP/1.0 503 No\n<html>",
	} {
		write(t, dir, name, content)
	}
	for keys, want := range map[string]string{
		"sticky: true":                                       "needs `mode: http`",
		"routes: [{path: /a}]":                               "needs `mode: http`",
		"mode: udp, tls: {cert: both}":                       "does not apply in mode udp",
		"tls: {cert: cert}":                                  "needs its private key",
		"tls: {min_version: 1.2}":                            "needs the keys cert and key",
		"tls: {cert: both, min_version: 1.4}":                "expected 1.0, 1.1, 1.2 or 1.3",
		"tls: {cert: both, max_version: 1.1}":                "min_version is above",
		"tls: {cert: both, ciphers: RC4-SHA}":                "not a secure cipher suite",
		"tls: {cert: both, ports: 443}":                      "does not listen on port 443",
		"tls: {cert: both, client_cert: optional}":           "needs client_ca",
		"backend_tls: {ca: cert, verify: false}":             "keep one",
		"send_proxy: true":                                   "expected v1 or v2",
		"routes: [{host: 'a.example:80'}]":                   "with no port",
		"routes: [{host: a, check: tls}]":                    "it has none",
		"routes: [{name: a, host: a}, {name: a, host: b}]":   "another route is named",
		"mode: http, routes: [{path: '/a/*'}]":               "no pattern",
		"mode: http, redirect: example.com":                  "expected https, or a URL",
		"mode: http, redirect: '/${url}'":                    `did you mean "uri"`,
		"mode: http, request_headers: {delete: 'content-*'}": "frames the message",
		"mode: http, request_headers: {add: {Host: a}}":      "exactly one Host",
		`mode: http, request_headers: {set: {A: "b\nc"}}`:    "line break",
		"mode: http, error_pages: {200: cert}":               "from 400 to 599",
		"mode: http, error_pages: {503: status.http}":        "expected a first line",
		"mode: http, error_pages: {503: joined.http}":        "an empty line must come before the body",
	} {
		text := head + "balancers: {b: {listen: ':80', backends: ['192.0.2.9:81'], " + keys + "}}\n"
		_, _, err := Load(write(t, dir, "drover.yaml", text), "")
		errs, _ := errors.AsType[Errors](err)
		expectOne(t, text, errs, want)
	}
}

func TestHiddenRouteIsAWarning(t *testing.T) {
	cfg := mustParse(t, head+`balancers: {b: {listen: ':80', mode: http, backends: ['192.0.2.9:81'],
  routes: [{host: '*.example', path: /a}, {host: a.example}, {host: b.example, path: /a/b}]}}`)
	expectOne(t, "three routes", cfg.Warnings, `routes[2]: is never used`)
}

func TestErrorFileIsTheSameHoweverSaved(t *testing.T) {
	const text = "HTTP/1.0 503 Service Unavailable\nConnection: close\nContent-Length: 1\nContent-Type: text/html\n\n<p>"
	want := Page{503, []Header{{"Content-Type", Literal("text/html")}}, []byte("<p>")}
	for _, form := range []string{text, bom + strings.ReplaceAll(text, "\n", "\r\n"), "\n" + strings.ReplaceAll(text, "\n", " \n")} {
		cfg, err := Parse(Bundle{
			Main:  []byte(head + "balancers: {b: {listen: ':80', mode: http, respond: 503, error_pages: {503: page}}}"),
			Files: map[string][]byte{"page": []byte(form)},
		}, "/")
		must(t, err)
		if d := diff(want, cfg.Balancers[0].HTTP.ErrorPages[503]); d != "" {
			t.Errorf("%q: %s", form, d)
		}
	}
}

func TestWatchTellsARotatedFileFromAStaleOne(t *testing.T) {
	dir, _ := folderWithCA(t)
	write(t, dir, "token", "bundled")
	_, bundle, err := Load(write(t, dir, "drover.yaml", withToken), "")
	must(t, err)
	rotated, longAgo := write(t, dir, "next", "rotated"), time.Unix(1, 0)
	must(t, os.Chtimes(rotated, longAgo, longAgo))
	must(t, os.Rename(rotated, filepath.Join(dir, "token")))
	for want, readAt := range map[string]time.Time{"rotated": bundle.ReadAt, "bundled": time.Now().Add(time.Minute)} {
		bundle.ReadAt = readAt
		cfg, err := Parse(bundle, dir)
		must(t, err)
		if got := cfg.Balancers[0].Check.Token.Watch().Bytes(); string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
