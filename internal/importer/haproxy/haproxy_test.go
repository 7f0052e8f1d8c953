package haproxy_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/config"
	"drover/internal/importer"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

func convert(text string) (*importer.Result, error) {
	f, err := source.New("h.cfg", []byte(text))
	if err != nil {
		return nil, err
	}
	return importer.Convert(&source.Loader{Confined: true}, []*source.File{f}, importer.Options{Nodes: []string{"1"}})
}

// outcome is the config with single spaces for all others, and then the report.
func outcome(t *testing.T, text string) string {
	t.Helper()
	result, err := convert(text)
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	_, body, _ := bytes.Cut(result.YAML, []byte("\ncluster:"))
	all := strings.Join(strings.Fields(string(body)), " ")
	for _, e := range result.Report {
		all += "\n" + e.String()
	}
	return all
}

// expect takes a part that starts with ! as one that must be absent.
func expect(t *testing.T, text string, parts ...string) {
	t.Helper()
	got := outcome(t, text)
	for _, part := range parts {
		if want, absent := strings.CutPrefix(part, "!"); strings.Contains(got, want) == absent {
			t.Errorf("want %q for\n%s\nin\n%s", part, text, got)
		}
	}
}

// web is a listener, whose next line is the fifth.
const web = "listen web\n bind :80\n mode http\n server a 192.0.2.1:80\n"

func TestDirectives(t *testing.T) {
	const checked = "listen db\n bind :5432\n server a 192.0.2.1:5432 check\n"
	for _, c := range [][]string{
		{"defaults a\n timeout connect 1500us\n balance leastconn\ndefaults b from a\n timeout server 1m\ndefaults\n mode http\n" +
			"listen x from b\n bind :1\n server a 192.0.2.1:1", "connect: 2ms, idle: 1m", "least-connections", "!mode: http"},
		{"defaults\n balance source\ndefaults\n" + web, "!balance: source", "h.cfg:2: not needed"},
		{"defaults\n option forwardfor\n" + web + " no option forwardfor", `forwarded: "off"`},
		{"defaults\n default-server weight 5 backup\n" + web + " default-server weight 7\n server b 192.0.2.2:80 no-backup",
			"name: a, weight: 5, backup: true}", "name: b, weight: 7}"},
		{"listen x\n bind *:80,:::80\n bind 192.0.2.9:80\n bind ipv6@:81\n bind [2001:db8::1]:82-83\n server a 2001:db8::2:80",
			`":80"`, `":81"`, `"[2001:db8::1]:83"`, `"[2001:db8::2]:80"`, "!0.0.0.0", "!192.0.2.9"},
		{"listen x 192.0.2.9:80\n contimeout 3000\n server a 192.0.2.1", "listen: 192.0.2.9:80", "192.0.2.1:80", "connect: 3s"},
		{web + " bind :81 accept-proxy", "web-80:", "web-81: listen: 0.0.0.0:81 mode: http accept_proxy: true"},
		{web + " tcp-request connection expect-proxy layer4 if { src 192.0.2.0/24 }", "accept_proxy: [192.0.2.0/24]"},
		{"global\n crt-base /c\n ca-base /a\n ssl-default-bind-options ssl-min-ver TLSv1.3\n" + web + " bind :443 ssl crt x.pem ca-file y.crt verify optional",
			"/c/x.pem", "client_ca: /a/y.crt", "client_cert: optional", `min_version: "1.3"`, "ports: 443", "to do"},
		{"listen x\n bind :1\n server a 192.0.2.1:1 ssl ca-file /ca verifyhost a.example check", "server_name: a.example", "tls: true", "host: a.example"},
		{web + " disabled", "!balancers"},
		{web + " cookie S prefix\n server b 192.0.2.2:80 cookie b", "sticky: {cookie: S, prefix: true}"},
		{web + " balance url_param id", `hash_by: "${param.id}"`},
		{web + " stick-table type ip size 1m\n stick on src", "balance: source", "h.cfg:6: changed"},
		{web + ` reqadd X-A:\ 100%` + "\n rspidel ^Server:.*", "add: {X-A: \"100%\"}", "delete: [Server]"},
		{web + " http-request set-header A 1\n http-request deny if { hdr(a) 1 }", "request_rules: - headers: {set: {A:", "!request_headers"},
		{web + " errorfile 503 /nowhere", "!error_pages", "h.cfg:5: changed"},
		{checked + ` option httpchk GET /x HTTP/1.1\r\nHost:\ a.example` + "\n http-check expect ! rstatus ^5", "http: /x", "host: a.example", "status: 200-499"},
		{checked + " option httpchk\n http-check expect string ok", "body: ok", "200-599"},
		{checked + " option httpchk GET http://me:hunter2@a.example/", "host: a.example", "!hunter2"},
		{"listen db\n bind :1\n server a 192.0.2.1:1 check ssl ca-file /ca\n option tcp-check\n tcp-check send AUTH\\ hunter2", "ca: /ca", "AUTH hunter2"},
		{checked + " option pgsql-check user u", "000000100003000075736572007500" + "00"},
		{checked + " option redis-check", "expect: \"+PONG\""},
		{checked + " option mysql-check user u", "mysql: u"},
		{"global\n stats socket /run/s mode 660 level admin group ops\n" + web, `path: /run/s mode: "660" group: ops`, "!read_only"},
		{"listen s\n bind :9000\n mode http\n stats enable\n stats auth al:hunter2\n stats admin if TRUE",
			"dashboard: listen: 0.0.0.0:9000", "password_hash", "!hunter2", "al: {password_hash: "},
		{"listen s\n bind :9000\n mode http\n stats enable", "!:9000", "h.cfg:4: to do"},
		{"frontend s\n bind :8405\n mode http\n http-request use-service prometheus-exporter", "metrics: listen: 0.0.0.0:8405"},
		{".if 0\n.if 1\n" + web + ".endif\n.elif version_atleast(2.4) && !(0 || 0)\nlisten y\n bind :2\n.else\nlisten z\n bind :3\n.endif",
			"0.0.0.0:2", "!0.0.0.0:80", "!0.0.0.0:3"},
	} {
		expect(t, c[0], append(c[1:], "!: unsupported:", "!: error:")...)
	}
}

func TestUnsupportedGuardLeavesNoListener(t *testing.T) {
	const other = "\nlisten other\n bind :81\n server a 192.0.2.1:81"
	for _, lines := range []string{
		"http-request deny if { sc_http_req_rate(0) gt 9 }",
		"http-request deny unless { src -f /nowhere }",
		"http-request deny if nosuch",
		"http-request deny if { src office.example }",
		`http-request deny if { path_reg ^/(?!public) }`,
		"http-request deny if { path,url_dec -m beg /admin }",
		`http-request deny unless { src "$UNSET" }`,
		"http-request allow if { http_auth(users) }\n http-request deny",
		"http-request auth unless { http_auth(users) }",
		"http-request lua.check",
		"http-request set-src hdr(x-real-ip)",
		"http-request set-var(txn.a) path if TRUE\n http-request deny if { var(txn.a) -m found }",
		"http-request set-header X-A %[rand]\n http-request deny if { hdr(x-a) 1 }",
		"http-request allow if { path /a }\n http-request set-path /a\n http-request deny",
		"http-request redirect location /login set-cookie A unless { cook(a) -m found }",
		"http-requst deny",
		"http-response deny if { status 500 }",
		"tcp-request connection reject if { src_conn_cur ge 3 }",
		"tcp-request sesion reject",
		"tcp-response content reject",
		"use_backend web if { rand(2) 1 }",
		"use_backend nosuch if TRUE",
		"use_backend %[path,map(/nowhere)]",
		"use_backend b\nbackend b\n mode http\n server a 192.0.2.1:80\n reqideny ^X",
		"use_backend b\nbackend b\n server a 192.0.2.1:80\n http-request deny",
		"mode tcp\n http-request deny",
		"filter spoe engine waf config /waf",
		"server b 192.0.2.2:443 ssl verify none",
	} {
		expect(t, web+" "+lines+other, "!0.0.0.0:80", "0.0.0.0:81", ": error: ", "guards access")
	}
	for _, options := range []string{"interface eth1", "ssl crt /a ca-file /b verify required crl-file /c", "ssl crt /a verify required", "namespace n"} {
		expect(t, "listen x\n bind :80 "+options+"\n server a 192.0.2.1:80"+other, "!0.0.0.0:80", "0.0.0.0:81", "h.cfg:2: error")
	}
	expect(t, "listen s\n bind :80\n mode http\n stats auth a:b\n stats http-request deny unless LOCALHOST"+other, "!0.0.0.0:80", "h.cfg:5: error")
}

func TestRestrictedStatisticsAreNotOpened(t *testing.T) {
	const front, exporter = "frontend s\n bind :8405\n mode http\n", " http-request use-service prometheus-exporter"
	const verified = " bind :8443 ssl crt /a ca-file /b verify required\n"
	for _, lines := range []string{
		exporter + " if { path /metrics } { src 192.0.2.0/24 }",
		" acl inside src 192.0.2.0/24\n" + exporter + " if inside",
		exporter + " if { http_auth(users) }",
		exporter + " if { hdr(x-token) secret }",
		exporter + " if FALSE",
		" bind :8443 ssl crt /a\n" + exporter,
		verified + exporter,
		verified + " stats auth a:b",
		" bind :8443 ssl crt-list /nowhere\n stats auth a:b",
	} {
		expect(t, front+lines, "!0.0.0.0:8405", "!0.0.0.0:8443", ": error: ", "guards access")
	}
	expect(t, front+" acl m path /metrics\n"+exporter+" if METH_GET m", "metrics: listen: 0.0.0.0:8405", "!: error: ", "!: unsupported: ")
}

func TestCertificateListThatVerifiesInItsOwnWayLeavesNoListener(t *testing.T) {
	for options, kept := range map[string]bool{
		"alpn h2": true, "verify none": true, "verify required": false, "ca-file /few": false, "ca-verify-file /few": false, "crl-file /revoked": false,
	} {
		t.Chdir(t.TempDir())
		for name, text := range map[string]string{
			"h.cfg": "listen x\n bind :443 ssl crt-list list ca-file /all verify required\n server a 192.0.2.1:80", "list": "/a.pem [" + options + "] a.example",
		} {
			if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		result, err := importer.Import([]string{"h.cfg"}, importer.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if result.Complete() != kept || bytes.Contains(result.YAML, []byte(":443")) != kept {
			t.Errorf("[%s] gives\n%s", options, result.YAML)
		}
	}
}

func TestOtherUnsupportedLinesKeepTheListener(t *testing.T) {
	for _, line := range []string{"frobnicate 1", "option frobnicate", "balance first", "source 192.0.2.7", "errorloc 503 /x", "bind /run/x.sock",
		"http-response set-header X %[rand]", `server b "$UNSET:80"`, "server b 192.0.2.2:80 agent-check"} {
		expect(t, web+" "+line, "0.0.0.0:80", "h.cfg:5: unsupported")
	}
	expect(t, web+" http-request set-header X-User %[ssl_c_s_dn(cn)]", "delete: [X-User]", "h.cfg:5: unsupported")
}

func TestSyntaxErrorsAndLimitsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		web + ` acl a path "x`:                  "h.cfg:5: the quote",
		web + ` acl a path \xZ`:                 "h.cfg:5: \\x needs",
		web + ` acl a path_reg "x$"`:            "h.cfg:5: a $",
		web + " timeout server 5 s\n maxconn x": "h.cfg:6: maxconn: expected a number",
		web + " timeout server 5x":              "h.cfg:5: timeout server: expected a time",
		web + " bind :65536":                    "h.cfg:5: bind: expected a port",
		web + " bind :1000-9000":                "h.cfg:5: bind: passes the limit",
		web + " server b":                       "h.cfg:5: server: needs a name and an address",
		web + web:                               "h.cfg:5: listen: line 1 has",
		web + ".if 1":                           "h.cfg:5: .if has no .endif",
		web + ".else":                           "h.cfg:5: .else has no .if",
		web + strings.Repeat(".if 1\n", 33):     "h.cfg:37: blocks are nested",
		"maxconn 1\n" + web:                     "h.cfg:1: \"maxconn\" stands before",
		"listen a from b":                       "h.cfg:1: listen: no earlier section",
		"global\n setenv A aaaa\n" + strings.Repeat(" setenv A \"$A$A\"\n", 40):                                          "passes the limit of 64 KiB",
		web + " acl a path" + strings.Repeat(" /a", 9000) + "\n" + strings.Repeat(" http-request deny if a a a a\n", 99): "lines and patterns",
	} {
		if _, err := convert(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestFilesThatTheConfigNames(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.cfg": "frontend f\n bind :80\n mode http\n errorfile 503 /etc/nowhere/503.http\n http-request deny if { src -f bad.lst }\n default_backend b",
		"b.cfg": "backend b\n mode http\n server a 192.0.2.1:80", "503.http": "HTTP/1.0 503 Sorry\r\n\r\nsorry",
		"bad.lst": "\ufeff# no\r\n 192.0.2.0/24\r\n\r\n2001:db8::1",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	result, err := importer.Import([]string{dir + "/a.cfg", dir + "/b.cfg", dir + "/bad.lst"}, importer.Options{})
	if err != nil || !result.Complete() {
		t.Fatal(err, result)
	}
	b := load(t, result).Balancers[0]
	if got := fmt.Sprint(b.Handling.RequestRules[0].When.In, string(b.HTTP.ErrorPages[503].Body)); got != "[192.0.2.0/24 2001:db8::1/128]sorry" {
		t.Errorf("got %s", got)
	}
}

// load does what `drover check` does.
func load(t *testing.T, result *importer.Result) *config.Config {
	t.Helper()
	dir := t.TempDir()
	for name, data := range map[string][]byte{"drover.yaml": result.YAML, "secret": bytes.Repeat([]byte("s"), 32)} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, errs, _ := config.Verify(filepath.Join(dir, "drover.yaml"), "")
	if len(errs) > 0 {
		t.Fatalf("%v in\n%s", errs, result.YAML)
	}
	return cfg
}

func failures(result *importer.Result) (failed []report.Entry) {
	for _, e := range result.Report {
		if e.Kind.Fails() {
			failed = append(failed, e)
		}
	}
	return failed
}

func TestPoolWhoseCheckLogsInUnverifiedIsLeftOut(t *testing.T) {
	const text = "listen db\n bind :1\n server a 192.0.2.1:1 check\n option tcp-check\n tcp-check send AUTH\\ hunter2"
	expect(t, text, "has not verified", "!hunter2", "!balancers:")
}
