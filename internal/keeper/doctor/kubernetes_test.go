package doctor

import (
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drover/internal/config"
)

func TestANodeThatRunsPodsNeedsItsProgramsAndARuntime(t *testing.T) {
	dir := t.TempDir()
	socket, program := filepath.Join(dir, "s"), filepath.Join(dir, "kubelet")
	kubelet := &config.Kubelet{Where: config.Selector{"role": "pods"}, Flags: config.Flags{"container-runtime-endpoint": {"unix://" + socket}}}
	cfg := &config.Config{
		Kubernetes: &config.Kubernetes{Cluster: &config.KubeCluster{Kubelet: kubelet}},
		Services:   []config.Service{{Name: config.ServiceKubelet, Where: kubelet.Where, Workload: config.Workload{Versioned: program}}},
	}
	expect := func(role, want string) {
		t.Helper()
		var c chart
		self := Self{Config: cfg, Labels: config.Labels{"role": role}}
		c.checkPrograms(self)
		c.checkPodRuntime(t.Context(), self)
		var codes []string
		for _, f := range c.Findings {
			codes = append(codes, f.Code)
		}
		if strings.Join(codes, " ") != want {
			t.Errorf("with the role %s it finds %+v, want %q", role, c.Findings, want)
		}
	}
	expect("control", "")
	expect("pods", "program-missing engine-missing")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	expect("pods", "program-missing")
}

func TestTheKubeletsPortIsTriedOnlyWhereDroverRunsKubelets(t *testing.T) {
	for kubelet, want := range map[*config.Kubelet]bool{nil: false, {}: true} {
		cfg := &config.Config{Kubernetes: &config.Kubernetes{Cluster: &config.KubeCluster{Kubelet: kubelet}}}
		if tried := slices.ContainsFunc(nodeFlows(cfg), func(f flow) bool { return f.Port == 10250 }); tried != want {
			t.Errorf("with the kubelet %v, its port is tried: %t", kubelet, tried)
		}
	}
}
