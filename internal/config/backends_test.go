package config

import (
	"fmt"
	"testing"
	"time"
)

func TestScanStaysInItsRangeAndOffFloatingAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.101/30":               "[192.0.2.101 192.0.2.102 192.0.2.103]",
		"192.0.2.99 - 192.0.2.101":     "[192.0.2.99 192.0.2.101]",
		"192.0.2.255-192.0.3.0":        "[192.0.2.255 192.0.3.0]",
		"2001:db8::fffe-2001:db8::1:0": "[2001:db8::fffe 2001:db8::ffff 2001:db8::1:0]",
		"::ffff:192.0.2.7-192.0.2.7":   "[192.0.2.7]",
	} {
		cfg := mustParse(t, balancer("listen: api:80", fmt.Sprintf("backends: {scan: %q, port: 81}", text)))
		if got := fmt.Sprint(cfg.Balancers[0].Backends[0].Scan.Addrs); got != want {
			t.Errorf("%s gives %s", text, got)
		}
	}
}

func TestDefaultsOfUDP(t *testing.T) {
	for _, c := range []struct {
		backend, check string
		kind           CheckKind
		timeout        time.Duration
	}{
		{"a:53", "{}", CheckDNS, 2 * time.Second},
		{"a:514", "{interval: 3s}", CheckUDP, 4 * time.Second},
		{"a:53", "{steps: {send: x}, timeout: 1s}", CheckUDP, time.Second},
		{"a:53", "tcp", CheckTCP, 2 * time.Second},
		{"a:53", "{http: /, port: 8080}", CheckHTTP, 2 * time.Second},
	} {
		b := mustParse(t, balancer("listen: api:53", "mode: UDP", "backends: "+c.backend, "check: "+c.check)).Balancers[0]
		if b.Check.Kind != c.kind || b.Check.Timeout != c.timeout || b.Protocol() != UDP || b.Listen[0].Shared ||
			b.Timeouts.Idle != 30*time.Second || b.Policy.Limits.Connections != 8192 {
			t.Errorf("%v gives %+v", c, b)
		}
	}
}

func TestExpectations(t *testing.T) {
	check := func(text string) Check { return mustParse(t, withKey("check: "+text)).Balancers[0].Check }
	c := check(`{http: /, method: options, status: [200, 3XX, 401-403], body: " ok"}`)
	if got := fmt.Sprintf("%s %v %q", c.Method, c.Status, c.Body); got != `OPTIONS [{200 200} {300 399} {401 403}] " ok"` {
		t.Errorf("got %s", got)
	}
	want := []Step{{Send: "PING\r\n", Expect: "+PONG"}, {Expect: "\x00\xff"}}
	if d := diff(want, check(`{steps: [{send: "PING\r\n", expect: +PONG}, {expect_hex: "00 FF"}]}`).Steps); d != "" {
		t.Error(d)
	}
}

func TestAdminSocket(t *testing.T) {
	for text, want := range map[string]AdminSocket{
		"admin.sock": {Path: "/etc/drover/admin.sock", Mode: 0o600},
		"{path: /run/a, mode: 0660, group: ops, read_only: yes}": {Path: "/run/a", Mode: 0o660, Group: "ops", ReadOnly: true},
	} {
		if got := mustParse(t, head+"admin_socket: "+text).AdminSocket; got != want {
			t.Errorf("%s gives %+v", text, got)
		}
	}
}

func TestErrorsOfBackendsAndLimits(t *testing.T) {
	backends := func(text string, keys ...string) string {
		return balancer(append(keys, "listen: api:80", "backends: "+text)...)
	}
	for _, c := range []struct{ text, want string }{
		{backends("{scan: 10.0.0.0/21, port: 1}"), "more than 1024 addresses"},
		{backends(`{scan: "2001:db8::/32", port: 1}`), "more than 1024 addresses"},
		{backends("{scan: 10.0.0.9-10.0.0.1, port: 1}"), "expected a subnet"},
		{backends("{scan: 10.0.0.1-2001:db8::1, port: 1}"), "expected a subnet"},
		{backends("{scan: 224.0.0.0/28, port: 1}"), "multicast"},
		{backends("{scan: 169.254.0.0/28, port: 1}"), "link-local"},
		{backends("{scan: 192.0.2.100/32, port: 1}"), "only floating addresses"},
		{backends("{scan: 10.0.0.0/24}"), `"port" is missing`},
		{backends("[&a {scan: 10.0.0.0/22, port: 1}, *a, *a, *a, *a]"), "4096 scanned addresses"},
		{backends("{scan: 10.0.0.0/24, address: a, port: 1}"), "both address and scan"},
		{backends("{scan: 10.0.0.0/24, port: 1}", "mode: udp"), "cannot tell a silent UDP server"},
		{backends("{address: a:1, rescan: 1s}"), "only to a backend with scan"},
		{backends("{same_hosts_as: c, port: 1}"), `no balancer is named "c"`},
		{backends("{same_hosts_as: b, port: 1}"), "has a same_hosts_as itself"},
		{backends("{srv: _a._tcp.example, port: 1}"), "the records give the ports"},
		{backends("{nodes: all, port: 1, name: a}"), "only to a backend with address"},
		{backends("[{address: a:1, name: x}, {address: b:1, name: x}]"), `already named "x"`},
		{backends("api:80", "mode: udp"), "drover's own listener"},
		{backends("a:1", "mode: udp", "limits: {queue: 1}"), "datagrams do not wait"},
		{backends("a:1", "mode: udp", "timeouts: {idle: never}"), "idle needs a duration"},
		{withKey("limits: {connections: 0}"), "from 1 to"},
		{withKey("check: {http: /, status: 100}"), "from 200 to 599"},
		{withKey("check: {http: /, method: HEAD, body: a}"), "HEAD has no body"},
		{withKey("check: {status: 200}"), "only to a check by http"},
		{withKey("check: {steps: {send_hex: f}}"), "pairs of hexadecimal digits"},
		{withKey("check: {steps: {}}"), "needs the key send or expect"},
		{withKey("check: {udp: true, steps: {expect: a}}"), "first step must send"},
		{head + "admin_socket: {path: a, mode: 999}", "in octal"},
	} {
		expectError(t, c.text, c.want)
	}
}
