package config

import (
	"errors"
	"strings"
	"testing"
)

// balancer returns a config whose lines, from line 7, are the keys of one balancer.
func balancer(keys ...string) string {
	return head + "addresses: {api: 192.0.2.100}\nbalancers:\n  b:\n    " + strings.Join(keys, "\n    ") + "\n"
}

// withKey returns a sound balancer with one more key on line 9.
func withKey(key string) string { return balancer("listen: api:80", "backends: 192.0.2.9:81", key) }

// address returns a config with one more key of an address on line 7.
func address(key string) string {
	return head + "addresses:\n  a:\n    ip: 192.0.2.100\n    " + key + "\n"
}

func nodes(text string) string { return "cluster: lab\nsecret_file: s\nnodes: " + text + "\n" }

// expectOne holds that errs is one finding whose text has want.
func expectOne(t *testing.T, text string, errs Errors, want string) {
	t.Helper()
	if len(errs) != 1 || !strings.Contains(errs[0].Error(), want) {
		t.Errorf("for:\n%.600s\ngot:\n%v\nwant one with: %s", text, errs, want)
	}
}

func expectError(t *testing.T, text, want string) {
	t.Helper()
	_, err := parseText(text)
	errs, _ := errors.AsType[Errors](err)
	expectOne(t, text, errs, want)
}

func TestEveryErrorAtOnceInFileOrder(t *testing.T) {
	_, err := parseText(`balancers:
  api:
    listen: apii:6443
    backends: [192.0.2.9:81, 192.0.2.9:99999]
    balance: round_robin
clustr: lab
nodes: 3
nodes: 5
addresses: {api: 192.0.2.100/42}
`)
	want := `drover.yaml:1:1: the key "secret_file" is missing
drover.yaml:3:5: balancers.api.listen: no address is named "apii"; did you mean "api"?
drover.yaml:4:30: balancers.api.backends[1]: expected a port from 1 to 65535, not "99999"
drover.yaml:5:5: balancers.api.balance: expected round-robin, least-connections or source, not "round_robin"; did you mean "round-robin"?
drover.yaml:6:1: clustr: unknown key; expected KEYS; did you mean "cluster"?
drover.yaml:8:1: nodes: duplicate key: it is already set on line 7; keep one
drover.yaml:9:13: addresses.api: expected a prefix length from 1 to 32, not "42"`
	before, after, _ := strings.Cut(want, "KEYS")
	if err == nil || !strings.HasPrefix(err.Error(), before+"cluster, ") || !strings.HasSuffix(err.Error(), after) {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
}

// Each mistake gives exactly one error: none that merely follows from it.
func TestRefusedSettings(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{nodes("0"), `3:1: nodes: expected a whole number from 1 to 1024, not "0"`},
		{nodes("[]"), "expected at least one node"},
		{nodes(""), "has no value"},
		{nodes("a, b"), "write several as a list"},
		{nodes("[192.0.2.300]"), "0 to 255"},
		{nodes("[192.0.2.1:7640]"), "leave out the port"},
		{nodes("[n1, N1]"), `3:13: nodes[1]: "N1" is listed twice`},
		{nodes("[0.0.0.0]"), "not the address of a host"},
		{nodes("[fe80::1]"), "link-local"},
		{"cluster: my lab\nnodes: 1\nsecret_file: s", "expected a name"},
		{"cluster: lab\nnodes: 1\nsecret_file: ~/s", "only a shell understands"},
		{head + "network: 192.0.2.1", "expected a subnet"},
		{head + "port: 65532", "from 1 to 65531"},
		{head + "port: 07640", "decimal or octal"},
		{head + "drain_timeout: 30", `needs a unit, as in "30s"`},
		{head + "drain_timeout: -1s", "expected a duration"},
		{head + "drain_timeout: 2d", "from 0s to 1d"},
		{head + "election: {heartbeat: 4ms}", "from 5ms"},
		{head + "election: {down_after: 119ms}", "less than 3 heartbeats of 40ms"},
		{head + "election: {heartbeat:40ms}", "colon needs a space"},
		{head + `labels: {"n[": {a: b}}`, "a glob"},
		{head + `labels: {"n1, w*": {a: b}}`, "a glob"},
		{head + "labels: {n1: role=control}", "expected labels such as"},
		{head + "labels: {n1: {role: [a, b]}}", "not a list"},

		{head + "addresses: [192.0.2.100]", "expected a map from names"},
		{head + "addresses: {a: 192.0.2.1}", "also under `nodes`"},
		{head + "addresses: {a: 192.0.2.9, b: '::ffff:192.0.2.9'}", `already belongs to the address "a"`},
		{head + "addresses: {a: [192.0.2.9, 192.0.2.9]}", "listed twice"},
		{head + "addresses: {a: 127.0.0.2}", "loopback"},
		{head + "addresses: {a: 224.0.0.18}", "multicast"},
		{head + "addresses: {a: 255.255.255.255}", "broadcast"},
		{head + "addresses: {a: 2001:db8::1%eth0}", "has a zone"},
		{head + "addresses: {a: fe80::1%a:b}", "an interface's name"},
		{head + "addresses: {a: 192.0.2.0/24}", "name the one IP"},
		{head + "addresses: {a: 192.0.2.1/0}", "a prefix length from 1 to 32"},
		{head + "addresses: {a: fe80::1%eth0, b: {ip: 'fe80::1', interface: eth0}}", `fe80::1%eth0 already belongs to the address "a"`},
		{head + "addresses: {a: fe80::1%eth0, b: ['fe80::1', '2001:db8::1']}", "needs its interface"},
		{head + "addresses: {a: {ip: 'fe80::1%eth0', interface: {'fe80::1%eth0': eth1}}}", "by its own zone"},
		{head + "addresses: {a: fe80::1}", "name one with `interface`"},
		{head + "addresses: {a: {ips: 192.0.2.9}}", `did you mean "ip"?`},
		{head + "addresses: {192.0.2.9: 192.0.2.9}", "cannot be a name"},
		{address("interface: eth0:1"), "an interface's name"},
		{address("where: control"), "expected all, or labels"},
		{address("prefer: 192.0.2.1"), "a node's name"},
		{address("notify: /bin/echo hello"), "a command is a list"},
		{address("check: {interval: 1s}"), "needs one of the keys"},
		{address("check: {htp: /}"), `did you mean "http"?`},
		{address("check: {tcp: localhost}"), "the port is missing"},
		{address("check: {http: 'https://localhost/'}"), "make them agree"},
		{address("check: {http: 'http://u:p@localhost/'}"), "user or password"},
		{address("check: {http: 'http://localhost:81/', port: 82}"), "keep one"},
		{address("check: {command: [x], port: 1}"), "applies only to"},

		{address("vrrp: {multicast: true}"), `the key "id" is missing`},
		{address("vrrp: {id: 1}"), "needs `multicast: true`, or `peers`"},
		{address("vrrp: {id: 1, multicast: true, peers: 192.0.2.9}"), "keep one of the two"},
		{address("vrrp: {id: 1, multicast: true, priority: 255}"), "from 1 to 254"},
		{address("vrrp: {id: 1, multicast: true, interval: 100ms}"), "whole seconds"},
		{address("vrrp: {id: 1, multicast: true, checksum: rfc9568}"), "only to version 3"},
		{address("vrrp: {id: 1, multicast: true, version: 3, interval: 41s}"), "up to 40.95s"},
		{address("vrrp: {id: 1, multicast: true, version: 3, password: x}"), "has no password"},
		{address("vrrp: {id: 1, peers: ['2001:db8::1']}"), "same IP version"},
		{head + "addresses: {a: {ip: '2001:db8::1', vrrp: {id: 1, version: 2, multicast: yes}}}", "cannot carry IPv6"},
		{address("<<: &v {interface: e, vrrp: {id: 1, multicast: on}}\n  b: {<<: *v, ip: 192.0.2.9}"), "already has the ID 1 on e"},

		{balancer("listen: api:80"), `6:3: balancers.b: the key "backends" is missing`},
		{balancer("listen: api:80", "backend: a:1"), `did you mean "backends"?`},
		{balancer("listen: 80", "backends: a:1"), `or :PORT, not "80"`},
		{balancer("listen: api:7644", "backends: a:1"), "drover's own, 7640 to 7644"},
		{balancer("listen: 2001:db8::1:80", "backends: a:1"), "brackets and quotes"},
		{balancer("listen: [api:80, 192.0.2.100:80]", "backends: a:1"), "listen[1]: clashes with balancers.b.listen[0] on line 7"},
		{balancer("listen: [0.0.0.0:80, api:80]", "backends: a:1"), "clashes"},
		{withKey("") + "  c: {listen: ':80', backends: a:1}", "balancers.c.listen: clashes with balancers.b.listen"},
		{balancer("listen: api:80", "backends: 192.0.2.100:80"), "drover's own listener"},
		{balancer("listen: api:80", "backends: api:80"), "drover's own listener"},
		{balancer("listen: :80", "backends: localhost:80"), "drover's own listener"},
		{balancer("listen: :80", "backends: 192.0.2.2:80"), "drover's own listener"},
		{balancer("listen: :80", "backends: n3.example:80"), "drover's own listener"},
		{balancer("listen: :80", "backends: {nodes: all, port: 80}"), "drover's own listener"},
		{balancer("listen: api:80", "backends: http://a:80"), "leave out the scheme"},
		{balancer("listen: api:80", "backends: a"), "the port is missing"},
		{balancer("listen: api:80", "backends: {nodes: all}"), `"port" is missing`},
		{balancer("listen: api:80", "backends: {port: 1}"), "needs one of the keys address"},
		{balancer("listen: api:80", "backends: {address: a:1, port: 2}"), "keep one"},
		{balancer("listen: api:80", "backends: {address: a:1, weight: 257}"), "from 0 to 256"},
		{withKey("check: {http: /, https: /}"), "one kind"},
		{withKey("check: {http: healthz}"), "expected a path"},
		{withKey(`check: {http: "/a\r\nX: y"}`), "not a valid path"},
		{withKey(`check: {http: /, host: "a\r\nX: y"}`), "expected a host name"},
		{withKey("check: {http: /, ca: ca.crt}"), "applies only to a check by tls or https"},
		{withKey("check: {tls: true, ca: ca.crt}"), "/etc/drover/ca.crt is not in the bundle"},
		{withKey("check: {tcp: false}"), "expected true, or the port"},
		{withKey("share_port: maybe"), "true or false"},

		{head + "store: {quota: 1MiB}", `4:9: store.quota: "1MiB" is not between 16MiB and 8GiB`},
		{balancer("listen: api:80", "backends: [{service: web}]"), `no service is named "web"`},
		{withKey("path: ipvs"), `expected proxy or kernel, not "ipvs"`},
	} {
		expectError(t, c.text, c.want)
	}
}

func TestWarnings(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{nodes("[192.0.2.1]") + "network: 198.51.100.0/24", "3:9: nodes[0]: 192.0.2.1 is outside `network`"},
		{head + "network: 192.0.2.0/24\naddresses: {a: 192.0.2.255}", "broadcast address of 192.0.2.0/24"},
		{address("where: {role: contrl}") + "labels: {n1: {role: control}}", `did you mean "control"?`},
		{address("where: {rol: control}") + "labels: {n1: {role: control}}", `did you mean "role"?`},
		{address("prefer: n1.example"), "short host name"},
		{address("notify: [/bin/echo hello]"), "one program's name"},
		{address("check: {tcp: a:80}"), "asks the floating address itself"},
		{address("vrrp: {id: 1, multicast: true, password: 123456789}"), "first 8 bytes"},
		{balancer("listen: 192.0.2.101:80", "backends: a:1"), "does not move"},
		{balancer("listen: api:80", "backends: [a:1, A:1]"), "already on line 8"},
		{balancer("listen: api:80", "backends: {address: a:1, weight: 0}"), "weight 0"},
		{balancer("listen: :80", "backends: a:1", "share_port: true"), "has no effect"},
	} {
		expectOne(t, c.text, mustParse(t, c.text).Warnings, c.want)
	}
}

func TestMessagesCannotSteerATerminal(t *testing.T) {
	expectError(t, head+`"\e[2J\n": 1`, `"\x1b[2J\n": unknown key`)
	if got, want := (Error{File: "a\x1b\nb", Message: "m"}).Error(), `a\x1b\nb: m`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
