package config

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// head is the three required keys, so a test's own text starts on line 4.
const head = "cluster: lab\nnodes: [192.0.2.1, 192.0.2.2, n3.example]\nsecret_file: secret\n"

func parseText(text string) (*Config, error) {
	return Parse(Bundle{Name: "drover.yaml", Main: []byte(text)}, "/etc/drover")
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := parseText(text)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return cfg
}

func diff[T any](want, got T) string {
	return cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}), cmpopts.IgnoreUnexported(Config{}))
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func ips(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func listen(addr, floating string, shared bool) Listen {
	return Listen{Endpoint{TCP, netip.MustParseAddrPort(addr)}, floating, shared}
}

const everything = `cluster: lab
nodes: [192.0.2.1, "2001:DB8::2", N3.example]
secret_file: ../keys/secret
network: [192.0.2.1/24, "2001:db8::/64"]
port: 9000
election: {heartbeat: 20ms, down_after: 60ms}
store: {where: {role: control}, replace_after: 5m, quota: 512 MiB, snapshots: {every: 1h, keep: 0}}
drain_timeout: 1m30s
labels:
  n1: {role: control, ssd: no, version: 1.10}
  "n*": {role: worker}
  192.0.2.0/25: {zone: a}
  192.0.2.0/24: {zone: b}
addresses:
  api: 192.0.2.100
  apps:
    ip: ["2001:db8::101", 192.0.2.101]
    interface: eth0
    where: {role: control}
    prefer: [n2, n1]
    check: {http: "http://127.0.0.1:10254/healthz?full=1", rise: 1}
    when_all_fail: release
    acquire: [bin/route, --to, "", 007]
    notify: logger
  legacy:
    ip: 192.0.2.102
    vrrp: {id: 60, peers: [192.0.2.9], password: abc}
balancers:
  api:
    listen: [api:6443, 127.0.0.1:7443, 192.0.2.102:443]
    backends:
      - {nodes: {role: control}, port: 6443}
    check: {https: /readyz, port: 6444, host: api.example, interval: 3s, timeout: 1s, rise: 3, fall: 4}
  web:
    listen: [apps:80, :8080, "[::1]:81"]
    mode: tcp
    path: proxy
    balance: least-connections
    share_port: false
    timeouts: {connect: 500ms, idle: 10m}
    backends:
      - 192.0.2.21:80
      - Web.example:80
      - {address: "2001:db8::22", port: 80, weight: 0, backup: true}
      - {nodes: all, port: 8000}
`

func TestEveryKey(t *testing.T) {
	prefix := netip.MustParsePrefix
	want := &Config{
		Cluster:      "lab",
		Nodes:        Nodes{Seeds: []string{"192.0.2.1", "2001:db8::2", "n3.example"}, Count: 3},
		SecretFile:   "/etc/keys/secret",
		Network:      []netip.Prefix{prefix("192.0.2.0/24"), prefix("2001:db8::/64")},
		Ports:        9000,
		Election:     Election{20 * time.Millisecond, 60 * time.Millisecond},
		Store:        Store{Selector{"role": "control"}, 5 * time.Minute, 512 << 20, Snapshots{time.Hour, 0}},
		DrainTimeout: 90 * time.Second,
		Labels: LabelRules{
			{Subnet: prefix("192.0.2.0/24"), Labels: Labels{"zone": "b"}},
			{Subnet: prefix("192.0.2.0/25"), Labels: Labels{"zone": "a"}},
			{Pattern: "n*", Labels: Labels{"role": "worker"}},
			{Pattern: "n1", Labels: Labels{"role": "control", "ssd": "no", "version": "1.10"}},
		},
		Addresses: []Address{
			{Name: "api", IPs: ips("192.0.2.100")},
			{
				Name: "apps", IPs: ips("192.0.2.101", "2001:db8::101"), Interface: "eth0",
				Where: Selector{"role": "control"}, Prefer: []string{"n2", "n1"}, Release: true,
				Check: &Check{
					Kind: CheckHTTP, Target: "127.0.0.1:10254", Path: "/healthz?full=1",
					Interval: time.Second, Timeout: 2 * time.Second, Rise: 1, Fall: 2,
				},
				Acquire: []string{"/etc/drover/bin/route", "--to", "", "007"}, Notify: []string{"logger"},
			},
			{Name: "legacy", IPs: ips("192.0.2.102"), VRRP: &VRRP{
				ID: 60, Version: 2, Priority: 100, Interval: time.Second, Peers: ips("192.0.2.9"), Password: "abc", Preempt: true,
			}},
		},
		Balancers: []Balancer{
			{
				Name:     "api",
				Listen:   []Listen{listen("192.0.2.100:6443", "api", true), listen("127.0.0.1:7443", "", false), listen("192.0.2.102:443", "legacy", false)},
				Backends: []Backend{{Kind: BackendNodes, Nodes: Selector{"role": "control"}, Port: 6443, Weight: 1}},
				Balance:  RoundRobin,
				Check: Check{
					Kind: CheckHTTPS, Path: "/readyz", Port: 6444, Host: "api.example",
					Interval: 3 * time.Second, Timeout: time.Second, Rise: 3, Fall: 4,
				},
				Timeouts: Timeouts{Connect: 2 * time.Second, Header: 10 * time.Second, KeepAlive: 5 * time.Minute, Stall: 2 * time.Minute},
				Mode:     ModeTCP,
				Path:     PathProxy,
				Policy:   Policy{Limits: Limits{Queue: 1024, QueueTimeout: 30 * time.Second}},
			},
			{
				Name: "web",
				Listen: []Listen{
					listen("192.0.2.101:80", "apps", false), listen("[2001:db8::101]:80", "apps", false),
					listen("[::]:8080", "", false), listen("[::1]:81", "", false),
				},
				Backends: []Backend{
					{Kind: BackendStatic, IP: ips("192.0.2.21")[0], Port: 80, Weight: 1},
					{Kind: BackendName, Host: "web.example", Port: 80, Weight: 1},
					{Kind: BackendStatic, IP: ips("2001:db8::22")[0], Port: 80, Backup: true},
					{Kind: BackendNodes, Port: 8000, Weight: 1},
				},
				Balance: LeastConnections,
				Check:   Check{Kind: CheckTCP, Interval: time.Second, Timeout: 2 * time.Second, Rise: 2, Fall: 2},
				Timeouts: Timeouts{
					Connect: 500 * time.Millisecond, Idle: 10 * time.Minute,
					Header: 10 * time.Second, KeepAlive: 10 * time.Minute, Stall: 2 * time.Minute, Tunnel: 10 * time.Minute,
				},
				Mode:   ModeTCP,
				Path:   PathProxy,
				Policy: Policy{Limits: Limits{Queue: 1024, QueueTimeout: 30 * time.Second}},
			},
		},
	}
	cfg := mustParse(t, everything)
	if d := diff(want, cfg); d != "" {
		t.Fatal(d)
	}
	if got := len(cfg.Listens()); got != 7 {
		t.Errorf("got %d listeners, want 7", got)
	}
	if a, ok := cfg.Address("apps"); !ok || a.Interface != "eth0" {
		t.Errorf("Address(apps) = %v, %v", a, ok)
	}
	for text, want := range map[string]bool{"192.0.2.101": true, "::ffff:192.0.2.100": true, "2001:db8::101%eth0": true, "192.0.2.1": false} {
		if got := cfg.IsFloating(ips(text)[0]); got != want {
			t.Errorf("IsFloating(%s) = %v", text, got)
		}
	}
}

func TestDefaults(t *testing.T) {
	want := &Config{
		Cluster: "lab", Nodes: Nodes{Count: 3}, SecretFile: "/etc/drover/secret", Ports: 7640,
		Election: Election{40 * time.Millisecond, 150 * time.Millisecond}, DrainTimeout: 30 * time.Second,
		Store: Store{ReplaceAfter: time.Minute, Quota: 2 << 30, Snapshots: Snapshots{6 * time.Hour, 8}},
	}
	if d := diff(want, mustParse(t, "cluster: lab\nnodes: 3\nsecret_file: secret\naddresses:\nbalancers:\n")); d != "" {
		t.Error(d)
	}
	if got := mustParse(t, head+"election: {heartbeat: 200ms}").Election.DownAfter; got != 750*time.Millisecond {
		t.Errorf("down_after for a slow heartbeat = %v, want 750ms", got)
	}
}

const withToken = head + "balancers:\n  b: {listen: ':80', backends: [192.0.2.9:81], check: {https: /, token_file: ./token, ca: ca.crt}}\n"

// folderWithCA returns a new folder that has the ca of withToken, and that file's text.
func folderWithCA(t *testing.T) (dir, ca string) {
	dir = t.TempDir()
	ca, _ = newKeyPair(t)
	write(t, dir, "ca.crt", ca)
	return dir, ca
}

func TestBundleTravels(t *testing.T) {
	dir, ca := folderWithCA(t)
	write(t, dir, "token", bom+"abc\r\n")
	write(t, dir, "secret", strings.Repeat("s", 32))
	cfg, bundle, err := Load(write(t, dir, "drover.yaml", withToken), "")
	if err != nil {
		t.Fatal(err)
	}
	if d := diff(map[string][]byte{"./token": []byte(bom + "abc\r\n"), "ca.crt": []byte(ca)}, bundle.Files); d != "" {
		t.Error(d)
	}
	if d := diff(&File{filepath.Join(dir, "token"), []byte("abc\r\n"), bundle.ReadAt, nil}, cfg.Balancers[0].Check.Token); d != "" {
		t.Error(d)
	}
	wire, err := json.Marshal(bundle)
	if err != nil {
		t.Fatal(err)
	}
	var arrived Bundle
	if err := errors.Join(json.Unmarshal(wire, &arrived), os.RemoveAll(dir)); err != nil {
		t.Fatal(err)
	}
	again, err := Parse(arrived, dir)
	if err != nil {
		t.Fatal(err)
	}
	if d := diff(cfg, again); d != "" {
		t.Error(d)
	}
}

func TestLoadFromAnotherBase(t *testing.T) {
	base, _ := folderWithCA(t)
	write(t, base, "token", "abc")
	path := write(t, t.TempDir(), "copy", withToken)
	if _, _, err := Load(path, ""); err == nil || !strings.Contains(err.Error(), "token is missing") {
		t.Errorf("without a base: %v", err)
	}
	if cfg, _, err := Load(path, base); err != nil || cfg.SecretFile != filepath.Join(base, "secret") {
		t.Errorf("with a base: %v, %v", cfg, err)
	}
}

func TestSecretNeverEntersTheBundle(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(write(t, dir, "secret", strings.Repeat("s", 32)), filepath.Join(dir, "token")); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{withToken, strings.Replace(withToken, "./token", "./secret", 1)} {
		if _, _, err := Load(write(t, dir, "drover.yaml", text), ""); err == nil || !strings.Contains(err.Error(), "is the cluster's secret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestDigest(t *testing.T) {
	bundle := func(main, name, content string) Bundle {
		return Bundle{Main: []byte(main), Files: map[string][]byte{name: []byte(content)}}
	}
	b := bundle("a", "b", "c")
	b.Name = "any"
	// printf '\0\0\0\0\0\0\0\1%s' a b c | sha256sum
	if got, want := b.Digest(), "bd735517dea8b04bba91d58ed956ea9ce3296d2f39b4a6e1103884815dd71d0d"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for _, other := range []Bundle{bundle("ab", "", "c"), bundle("a", "bc", ""), bundle("a", "b", "d"), {Main: []byte("a")}} {
		if other.Digest() == b.Digest() {
			t.Errorf("%+v has the same digest", other)
		}
	}
}
