package config

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

const clusterHead = "cluster: lab\nsecret_file: secret\nnodes: [192.0.2.1]\naddresses: {front: 192.0.2.100}\nkubernetes:\n  api: front\n"

// decodeCluster reads a config whose named files all exist.
func decodeCluster(t *testing.T, text string) (*Config, Bundle, error) {
	cert, key := newKeyPair(t)
	d := newDecoder("drover.yaml", "/etc/drover")
	d.read = func(string) ([]byte, error) { return []byte(cert + key), nil }
	d.decode([]byte(text))
	return d.loaded()
}

func TestAnyFlagOfKubernetesCanBeSetReplacedOrRemoved(t *testing.T) {
	cfg, bundle, err := decodeCluster(t, clusterHead+`
  programs: /opt/k
  control_plane: {where: {role: control}}
  apiserver:
    flags: {--v: 2, secure-port: 6444, allow-privileged: null, api-audiences: [a, PRIVATE], endpoint-reconciler-type: lease}
    files: {audit.yml: audit.yml, sa.pub: other.pub}
  kubelet: {config: {maxPods: 200, failSwapOn: False, providerID: "7", evictionHard: {memory.available: 5%}, tlsCipherSuites: [a], x: null}}
port: 8000
`)
	must(t, err)
	server, _ := cfg.Service(ServiceAPIServer)
	for _, want := range []string{"/opt/k/kube-apiserver", "--v=2", "--secure-port=6444", "--api-audiences=a", "--api-audiences=PRIVATE", "--etcd-servers=https://127.0.0.1:8004"} {
		if !slices.Contains(server.Command, want) {
			t.Errorf("%v lacks %s", server.Command, want)
		}
	}
	if line := strings.Join(server.Command, " "); strings.Contains(line, "allow-privileged") || strings.Contains(line, "=6443") {
		t.Errorf("it runs %s", line)
	}
	if server.Where["role"] != "control" || server.Files["audit.yml"] == nil || server.Versioned != server.Command[0] ||
		cfg.Balancers[0].Backends[0].Port != 6444 || cfg.KubeCluster().KeepsEndpoints || cfg.Kubernetes.Kubeconfig.Path != "/etc/drover/pki/drover.conf" {
		t.Errorf("it gives %+v and %+v", server, cfg.KubeCluster())
	}
	const want = `{"evictionHard":{"memory.available":"5%"},"failSwapOn":false,"maxPods":200,"providerID":"7","tlsCipherSuites":["a"],"x":null}`
	if got := string(cfg.KubeCluster().Kubelet.Config); got != want {
		t.Errorf("the kubelet's config is %s", got)
	}
	if excerpt := string(checkExcerpt(t, bundle)); strings.Contains(excerpt, "PRIVATE") || strings.Contains(excerpt, "ca.key") || strings.Contains(excerpt, "drover.conf") {
		t.Errorf("the worker gets %s", excerpt)
	}
}

func TestARollbackOfOneComponentBringsItsProgramBack(t *testing.T) {
	before, _, err := decodeCluster(t, clusterHead+"  programs: /opt/old\n")
	must(t, err)
	_, bundle, err := decodeCluster(t, clusterHead+"  programs: /opt/new\n")
	must(t, err)
	for _, was := range before.Services {
		earlier, _ := before.Definition(was.Name)
		earlier.Settings = settingOf(earlier.Settings.entry())
		after, err := Parse(bundle.WithRelease(was.Name, Release{Earlier: &earlier}), "/etc/drover")
		must(t, err)
		if is, _ := after.Service(was.Name); is.Version != was.Version || is.Versioned != was.Versioned {
			t.Errorf("%s becomes %+v", was.Name, is)
		}
	}
}

func TestMistakesInAClusterThatDroverRuns(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(clusterHead, "api: front", "api: frond", 1):      `did you mean "front"`,
		kubeHead + "  pods: 10.1.0.0/16\n":                               "only to a cluster that drover runs",
		clusterHead + "services: {Scheduler: {command: [cron]}}\n":       "services.Scheduler: kubernetes.api on line 6 brings a service",
		clusterHead + "balancers: {api: {listen: ':80', backends: a:1}}": "brings a balancer",
		clusterHead + "balancers: {b: {listen: ':6443', backends: a:1}}": "clashes with kubernetes.api",
		clusterHead + "services: {a: {command: [a], versioned: a}}\n":    "unknown key",
		clusterHead + "  pods: 10.96.128.0/17\n":                         "overlaps that of services",
		clusterHead + "  pods: 192.0.0.0/16\n":                           "overlaps the node 192.0.2.1",
		clusterHead + "  pool: 10.95.255.250-10.96.0.9\n":                "overlaps the pool's",
		clusterHead + "  services: 10.0.0.0/8\n":                         "from 12 to 28",
		clusterHead + "  pods: 'fd00::/56'\n":                            "an IPv4 subnet",
		clusterHead + "  programs: bin\n":                                "absolute path",
		clusterHead + "  scheduler: {flags: [--v=2]}\n":                  "a map from flags",
		clusterHead + "  scheduler: {flags: {--v=2: }}\n":                "not --name=value",
		clusterHead + "  scheduler: {flags: {profiling: }}\n":            "write true",
		clusterHead + "  scheduler: {flags: {v: 1, --v: 2}}\n":           "set twice",
		clusterHead + "  scheduler: {flags: {feature-gates: {A: true}}}": "as on the command line",
		clusterHead + "  scheduler: {flags: {secure-port: 0}}\n":         "port",
		clusterHead + "  kubelet: {config: kubelet.yml}\n":               "fields of a KubeletConfiguration",
	} {
		if _, _, err := decodeCluster(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q for:\n%s", err, want, text)
		}
	}
	if _, err := parseText(clusterHead); err == nil || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), "drover kube certs") {
		t.Errorf("without certificates: %v", err)
	}
}

func TestTheRangesOfARunningCluster(t *testing.T) {
	running, _, err := decodeCluster(t, clusterHead)
	must(t, err)
	for key, harms := range map[string]bool{"pods: 10.244.0.0/15": false, "pods: 10.244.0.0/17": true, "pods: 10.1.0.0/16": true, "services: 10.97.0.0/16": true} {
		next, _, err := decodeCluster(t, clusterHead+"  "+key+"\n")
		must(t, err)
		if hazard := running.KubeCluster().Hazard(next.KubeCluster()); (hazard != "") != harms {
			t.Errorf("%s: %q", key, hazard)
		}
	}
}

// Nodes of two releases must agree on what a revision runs, or each would replace the other's replicas.
// So these digests never change: give a new default a key that asks for it.
func TestARevisionGivesTheSameKubernetesInEveryRelease(t *testing.T) {
	cfg, bundle, err := decodeCluster(t, clusterHead+"  kubelet: {where: {role: pods}}\n")
	must(t, err)
	got := map[string]string{}
	for _, s := range cfg.Services {
		for target, content := range s.Files {
			if bytes.Equal(content, bundle.Files["pki/ca.crt"]) { // as all of pki/ is here
				s.Files[target] = nil
			}
		}
		got[s.Name] = s.Digest()
	}
	want := map[string]string{
		"apiserver": "3be5e24cdf35", "controller-manager": "5a44fb8c7d5a", "scheduler": "b2c33efec6c0",
		"kubelet": "efcf94134c46", "kube-proxy": "df9f6e2826d1", "pod-routes": "67dcb7f75a59",
	}
	if d := diff(want, got); d != "" {
		t.Error(d)
	}
}
