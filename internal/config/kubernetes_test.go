package config

import (
	"fmt"
	"strings"
	"testing"
)

const kubeHead = head + "kubernetes:\n  kubeconfig: kubeconfig\n"

func TestPoolsAsPeopleWriteThem(t *testing.T) {
	for written, want := range map[string]string{
		"192.0.2.110-192.0.2.119":        "[192.0.2.110-192.0.2.119]",
		"192.0.2.110 - 192.0.2.119":      "[192.0.2.110-192.0.2.119]",
		"[192.0.2.110, 192.0.2.111/32]":  "[192.0.2.110 192.0.2.111]",
		"192.0.2.112/29":                 "[192.0.2.112-192.0.2.119]",
		"192.0.2.240/28":                 "[192.0.2.240-192.0.2.254]",
		"198.51.100.7/24":                "[198.51.100.1-198.51.100.254]",
		`"2001:db8::/64"`:                "[2001:db8::1-2001:db8::ffff:ffff:ffff:ffff]",
		`["2001:db8::100/120", 1.1.1.1]`: "[2001:db8::100-2001:db8::1ff 1.1.1.1]",
	} {
		k := mustParse(t, kubeHead+"  pool: "+written+"\n").Kubernetes
		if got := fmt.Sprint(k.Pool); got != want || k.Class != "drover" || !k.Classless || k.Via != ViaAuto {
			t.Errorf("pool: %s gives %+v, want %s", written, k, want)
		}
	}
}

func TestKubernetesMistakes(t *testing.T) {
	const balancer = "balancers: {web: {listen: ':80', backends: [%s]}}\n"
	for text, want := range map[string]string{
		head + "kubernetes: {pool: 192.0.2.110}\n":                                  `the key "kubeconfig" is missing`,
		kubeHead + "  pool: 192.0.2.119-192.0.2.110\n":                              "ends before it begins",
		kubeHead + "  pool: 192.0.2.110-119\n":                                      "expected an IP, a range such as",
		kubeHead + "  pool: '192.0.2.110-2001:db8::1'\n":                            "expected an IP, a range such as",
		kubeHead + "  pool: 192.0.2.0/24\n":                                         "holds 192.0.2.1, which is under `nodes`",
		kubeHead + "  pool: 126.0.0.1-128.0.0.1\n":                                  "has loopback",
		kubeHead + "  pool: []\n":                                                   "is an empty list",
		kubeHead + "  pool: 192.0.2.112/29\n  on_request: 192.0.2.115\n":            "overlaps 192.0.2.112-192.0.2.119",
		kubeHead + "  class: not a class\n":                                         "expected a loadBalancerClass",
		head + fmt.Sprintf(balancer, "{kubernetes_nodes: all, port: 81}"):           "needs the top-level key kubernetes",
		kubeHead + fmt.Sprintf(balancer, "{kubernetes_nodes: all}"):                 `the key "port" is missing`,
		kubeHead + fmt.Sprintf(balancer, "{kubernetes_nodes: 'a in (b', port: 81}"): "or a selector such as",
		kubeHead + fmt.Sprintf(balancer, "{kubernetes_nodes: a, nodes: all}"):       "has both nodes and kubernetes_nodes",
	} {
		if _, err := parseText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q for:\n%s", err, want, text)
		}
	}
}

func TestNodeSelectorsHaveOneSpelling(t *testing.T) {
	cfg := mustParse(t, kubeHead+`balancers:
  web:
    listen: :80
    backends:
      - {kubernetes_nodes: all, port: 81}
      - {kubernetes_nodes: {zone: a, node-role.kubernetes.io/worker: ""}, port: 82}
      - {kubernetes_nodes: "zone = a, node-role.kubernetes.io/worker=", port: 83}
    routes: [{host: a.example, backends: [{kubernetes_nodes: "zone in (b, a), !spot", port: 84}]}]
`)
	if d := diff([]string{"", "!spot,zone in (a,b)", "node-role.kubernetes.io/worker=,zone=a"}, cfg.NodeSelectors()); d != "" {
		t.Error(d)
	}
}

func TestKubeconfigTravelsWithTheConfigOrIsAwaited(t *testing.T) {
	dir := t.TempDir()
	path := write(t, dir, "drover.yaml", kubeHead)
	cfg, _, err := Load(path, "")
	must(t, err)
	if f := cfg.Kubernetes.Kubeconfig; f.Data != nil || !strings.Contains(cfg.Warnings.Error(), f.Path+" is missing") {
		t.Errorf("a missing kubeconfig gives %+v and %v", f, cfg.Warnings)
	}
	write(t, dir, "kubeconfig", "\ufeffclusters: []")
	if got := string(cfg.Kubernetes.Kubeconfig.Watch().Bytes()); got != "clusters: []" {
		t.Errorf("a node's own kubeconfig reads as %q", got)
	}
	_, bundle, err := Load(path, "")
	must(t, err)
	cfg, err = Parse(bundle, "/elsewhere")
	must(t, err)
	if got := string(cfg.Kubernetes.Kubeconfig.Data); got != "clusters: []" || len(cfg.Warnings) > 0 {
		t.Errorf("another node gets %q and %v", got, cfg.Warnings)
	}
}

func TestSpreadIsOnUnlessTurnedOff(t *testing.T) {
	if !mustParse(t, kubeHead).Kubernetes.Spread || mustParse(t, kubeHead+"  spread: false\n").Kubernetes.Spread {
		t.Error("want spread on by default, and off with spread: false")
	}
}
