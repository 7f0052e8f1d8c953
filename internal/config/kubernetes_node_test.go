package config

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestAWorkerGetsTheNodesFilesButNoKey(t *testing.T) {
	for keys, want := range map[string]string{
		"":                                     "ca.crt node.json, ca.crt node.json",
		"  kubelet: {files: {a.yml: a.yml}}\n": "a.yml ca.crt node.json, ca.crt node.json",
		"  kubelet: off\n  kube_proxy: off\n":  "ca.crt node.json, ",
	} {
		cfg, _, err := decodeCluster(t, clusterHead+keys)
		must(t, err)
		names := func(service string) string {
			return strings.Join(slices.Sorted(maps.Keys(cfg.KubeWorkerFiles()[service])), " ")
		}
		if got := names(ServiceKubelet) + ", " + names(ServiceKubeProxy); got != want {
			t.Errorf("%q gives %s", keys, got)
		}
	}
}

func TestTheKubeletCannotBeGivenAnotherIdentity(t *testing.T) {
	for _, flag := range []string{"cert-dir", "hostname-override"} {
		if _, _, err := decodeCluster(t, clusterHead+"  kubelet: {flags: {"+flag+": a}}\n"); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}
