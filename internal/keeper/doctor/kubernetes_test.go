package doctor

import (
	"net"
	"path/filepath"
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
