package site

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/lab/property"
)

// siteOf builds the site of a balancer with these keys. $POOL stands for backends.
func siteOf(t testing.TB, keys string) *Site {
	t.Helper()
	file := filepath.Join(t.TempDir(), "drover.yaml")
	keys = strings.ReplaceAll(strings.Join(strings.Fields(keys), " "), "$POOL", "backends: [192.0.2.1:80]")
	text := "cluster: c\nnodes: 1\nsecret_file: s\nbalancers: {web: {listen: ':80', mode: http, " + keys + "}}\n"
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, _, err := config.Load(file, "")
	if err != nil {
		t.Fatal(err)
	}
	return New(cfg.Balancers[0], func(string) Backends { return Backends{Pool: new(pool.Pool)} }, nil)
}

func requestFor(target string) *Request {
	return &Request{Client: &Client{Peer: netip.MustParseAddrPort("203.0.113.1:1")}, Host: []byte("a"), Target: []byte(target)}
}

// outcome is the status that the site answers with, or else "to" and the route's name.
func outcome(s *Site, target string) string {
	r := requestFor(target)
	route, err := s.Route(r)
	if err != nil {
		return "400"
	}
	if page, answered, _ := s.Answer(route, r); answered {
		return fmt.Sprint(page.Status)
	}
	return strings.TrimSpace("to " + route.rule.Name)
}

// adminGuards close /admin/page.
func adminGuards() []string {
	guards := []string{
		`$POOL, routes: [{path: /admin, respond: 403}]`,
		`$POOL, routes: [{path: /admin, from: 192.0.2.0/24}, {path: /admin, respond: 403}]`,
		`$POOL, routes: [{path: /admin, redirect: "https://login.example/admin"}]`,
		`$POOL, routes: [{path: /admin, redirect: "https://${host}${uri}"}]`,
		`$POOL, routes: [{when: {not: {of: path, prefix: /admin}}}, {respond: 403}]`,
	}
	for _, test := range []string{
		`of: path, prefix: /admin`, `of: path, prefix: /ADMIN/`, `of: path, is: /admin/page`, `of: path, is: /admin/page/`,
		`of: path, suffix: /page`, `of: path, contains: /admin/`, `of: path, regex: '^/(admin|root)/[a-z]+$'`,
		`of: path, regex: '^/Admin/page/$'`, `of: uri, prefix: /admin/`,
	} {
		guards = append(guards,
			`$POOL, request_rules: [{when: {`+test+`}, respond: 403}]`,
			`$POOL, request_rules: [{when: {`+test+`}, redirect: /login}]`,
			`$POOL, routes: [{when: {`+test+`}, respond: 403}]`,
			`$POOL, routes: [{when: {`+test+`}, $POOL, request_rules: [{when: {not: {of: client_ip, in: 192.0.2.0/24}}, respond: 403}]}]`)
	}
	return guards
}

func TestGuardHoldsForKnownSpellings(t *testing.T) {
	for _, keys := range adminGuards() {
		s := siteOf(t, keys)
		for _, target := range strings.Fields(`/admin/page /Admin/PAGE /admin/page/ /%61dmin/page /%2561dmin/page /admin%2Fpage
			/admin;x/page /;x%2Fy/admin/page /admin/page;x/y /admin%3Bx/page //admin//page /\admin\page /admin%5Cpage
			/x/../admin/page /x/..;/admin/page /x/%2e%2e/admin/./page /x//../../admin/page /admin./page. /admin%20/page%09
			/admin/page%00.css /admin/page%3F.css /admin/page%23 /admin/page::$DATA //host/admin/page /adm%C4%B1n/page`) {
			if got := outcome(s, target); strings.HasPrefix(got, "to") {
				t.Errorf("%s gets past %s", target, keys)
			}
		}
		for _, target := range strings.Fields(`/ /Public/File.TXT /files/a%2Fb;v=1 /files/a%20b/ //x /x/administrator /x.?y=/../;%`) {
			if got := outcome(s, target); !strings.HasPrefix(got, "to") {
				t.Errorf("%s gets %s from %s", target, got, keys)
			}
		}
	}
}

func TestAllowListHoldsForKnownSpellings(t *testing.T) {
	for _, keys := range []string{
		`$POOL, routes: [{path: /public}, {respond: 403}]`,
		`routes: [{path: /public, $POOL}]`,
		`routes: [{when: {of: path, prefix: /public/}, $POOL}]`,
		`$POOL, routes: [{path: /public}, {request_rules: [{respond: 403}]}]`,
		`$POOL, request_rules: [{when: {not: {of: path, prefix: /public/}}, respond: 403}]`,
		`$POOL, request_rules: [{when: {not: {of: path, prefix: /public/}}, redirect: "/public/${path}"}]`,
		`$POOL, request_rules: [{when: {not: {of: path, regex: '^/public/.*\.css$'}}, respond: 403}]`,
	} {
		s := siteOf(t, keys)
		for _, target := range strings.Fields(`/a.css /PUBLIC/a.css /public/../a.css /public/../../../a.css /public/..;/a.css /public/..%2Fa.css
			/public/%252e%252e/a.css /public/..\a.css /public/..%20/a.css /a/../public/a.css //public/a.css /public%2Fa.css`) {
			if got := outcome(s, target); strings.HasPrefix(got, "to") {
				t.Errorf("%s gets past %s", target, keys)
			}
		}
		for _, target := range strings.Fields(`/public/a.css /public/A%20b/caf%C3%A9.css /public/a%2Fb.css /public//a.css?/../`) {
			if got := outcome(s, target); !strings.HasPrefix(got, "to") {
				t.Errorf("%s gets %s from %s", target, got, keys)
			}
		}
	}
}

func TestWhereSpellingsGo(t *testing.T) {
	for keys, cases := range map[string]map[string]string{
		`routes: [{name: login, path: /admin, $POOL}, {name: upper, path: /Docs}, {name: lower, path: /docs}, {name: cafe, path: /café}]`: {
			"/Admin": "to login", "/%2561dmin": "to login", "/Docs/a": "to upper", "/docs/A": "to lower", "/caf%c3%a9": "to cafe", "/CAF%C3%89": "to cafe",
		},
		`routes: [{name: static, when: {of: path, suffix: .css}}, {path: /admin, respond: 403}]`: {
			"/a.CSS": "to", "/a.css/": "to", "/a.%63ss": "to static", "/admin/a.css": "to static", "/Admin/a.CSS": "403", "/admin/a;.css": "403",
		},
		`request_rules: [{when: {of: path, is: /docs}, redirect: /docs/}, {when: {of: path, is: /Old}, redirect: "https://a/old"}],
			routes: [{path: /Blog, redirect: /blog}]`: {
			"/docs": "302", "/docs/": "to", "/Old": "302", "/old": "to", "/Blog/a": "302", "/blog/a": "to",
		},
		`request_rules: [{when: {not: {of: path, suffix: /}}, redirect: "${path}/"}]`: {
			"/tags/c%23": "302", "/tags/c%23/": "to", "/why%3F/": "to", "/a;v=1/": "to",
		},
		`routes: [{when: {not: {of: path, suffix: /}}, redirect: "http://${host}${path}/"}, {path: /admin, respond: 403}]`: {
			"/tags/c%23": "302", "/tags/c%23/": "to", "/admin%23/": "403",
		},
		`request_rules: [{when: {any: [{of: path, regex: "[A-Z]"}, {of: path, suffix: /}, {of: path, contains: "%2f"}]}, respond: 403}]`: {
			"/a/b": "to", "/a/%62": "to", "/a/B": "403", "/a/": "403", "/a%2fb": "403", "/a/../b": "to",
		},
		`request_rules: [{when: {of: path, is: [/xmlrpc.php, "/a%20b"]}, respond: 403}]`: {
			"/xmlrpc.php/x": "403", "/%61%20b": "403", "/index.php/x": "to",
		},
		`request_rules: [{when: {not: {of: path, prefix: /a%2Fb/}}, respond: 403}]`: {
			"/a%2Fb/c": "to", "/a/b/c": "403", "/a%2Fb/../c": "403",
		},
		`request_rules: [{when: {of: path, prefix: /v1/admin}, respond: 403}, {rewrite: path, regex: "^/v1/?(.*)", to: "/${1}"}]`: {
			"/v1/a": "to", "/v1/../admin": "400", "/v1../other": "400",
		},
		`routes: [{path: /admin, respond: 403}]`: {
			"/a%" + strings.Repeat("25", maxRespellings): "400", "/proxy/https%3A%2F%2Fa.example%2Fb%3Fc%3Dd%253Be%23f": "to",
		},
	} {
		s := siteOf(t, "$POOL, "+keys)
		for target, want := range cases {
			if got := outcome(s, target); got != want {
				t.Errorf("%.80s: got %q, want %q, from %s", target, got, want, keys)
			}
		}
	}
}

func TestGuardHoldsBehindARedirectToHTTPS(t *testing.T) {
	s := siteOf(t, `$POOL, redirect: https, routes: [{name: guard, when: {of: path, prefix: /admin}, respond: 403}]`)
	r := requestFor("/%61dmin")
	r.Secure = true
	if route, err := s.Route(r); err != nil || route.rule.Name != "guard" {
		t.Errorf("got %+v, %v", route, err)
	}
}

func TestGuardHoldsForAnyMixOfDisguises(t *testing.T) {
	var sites []*Site
	for _, keys := range adminGuards() {
		sites = append(sites, siteOf(t, keys))
	}
	property.Check(t, func(t *rapid.T) {
		var path string
		for i, segment := range []string{"admin", "page"} {
			slashes := []string{"/", "//", "/./", "/x/../", "/;x/", `/\`, "/x/..;/", `\`}
			path += rapid.SampledFrom(slashes[:len(slashes)-1+i]).Draw(t, "slash")
			path += rapid.SampledFrom([]string{segment, strings.ToUpper(segment)}).Draw(t, "case")
			path += rapid.SampledFrom([]string{"", ".", ";a=b", "%20"}).Draw(t, "tail")
		}
		for range rapid.IntRange(0, 3).Draw(t, "escapes") {
			i := rapid.IntRange(1, len(path)-1).Draw(t, "at")
			path = fmt.Sprintf("%s%%%02x%s", path[:i], path[i], path[i+1:])
		}
		i := rapid.IntRange(0, len(sites)-1).Draw(t, "site")
		if got := outcome(sites[i], path); strings.HasPrefix(got, "to") {
			t.Fatalf("%s gets past %s", path, adminGuards()[i])
		}
	})
}

func TestTidyPathsHaveNoOtherSpelling(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		path := "/" + rapid.StringOf(rapid.SampledFrom([]rune("aZ2e/./.:$%;\\?# \x00\u00a0"))).Draw(t, "path")
		for _, got := range tidyings(path) {
			if got != path && isTidy(path) {
				t.Fatalf("%q counts as tidy, but becomes %q", path, got)
			}
		}
	})
}

func TestOrdinaryRequestIsRoutedWithoutAllocation(t *testing.T) {
	s := siteOf(t, `$POOL, routes: [{path: /admin, respond: 403}, {path: /api, $POOL}]`)
	for _, target := range []string{"/api/users/7?q=a%20b", "/assets/App-X1.js"} {
		r := requestFor(target)
		if n := testing.AllocsPerRun(100, func() { _, _ = s.Route(r) }); n != 0 {
			t.Errorf("%s takes %v allocations", target, n)
		}
	}
}
