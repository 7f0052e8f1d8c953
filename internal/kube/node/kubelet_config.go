package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"drover/internal/config"
	"drover/internal/phrase"
)

const defaultRuntime = "unix:///run/containerd/containerd.sock"

// kubeletConfig has the fields of a KubeletConfiguration whose defaults do not suit.
type kubeletConfig struct {
	APIVersion     string `json:"apiVersion"`
	Kind           string `json:"kind"`
	Authentication struct {
		X509 struct {
			ClientCAFile string `json:"clientCAFile"`
		} `json:"x509"`
	} `json:"authentication"`
	RotateCertificates bool              `json:"rotateCertificates"`
	ServerTLSBootstrap bool              `json:"serverTLSBootstrap"`
	HealthzBindAddress string            `json:"healthzBindAddress"`
	LeaseSeconds       int               `json:"nodeLeaseDurationSeconds"`
	RuntimeEndpoint    string            `json:"containerRuntimeEndpoint"`
	CgroupDriver       string            `json:"cgroupDriver"`
	FailCgroupV1       bool              `json:"failCgroupV1"`
	FailSwapOn         bool              `json:"failSwapOn"`
	ClusterDNS         []string          `json:"clusterDNS"`
	ClusterDomain      string            `json:"clusterDomain"`
	ResolvConf         string            `json:"resolvConf"`
	EvictionHard       map[string]string `json:"evictionHard"`
	ImageGCHigh        int               `json:"imageGCHighThresholdPercent"`
	ImageGCLow         int               `json:"imageGCLowThresholdPercent"`
}

// newKubelet writes the kubelet's files.
func newKubelet(s Settings, runtime runtimeSettings) (*Kubelet, error) {
	program, err := s.program("kubelet")
	if err != nil {
		return nil, err
	}
	resolvConf, err := s.resolvConf(resolvConfs)
	if err != nil {
		return nil, err
	}
	text, err := s.kubeletConfig(runtime.cgroupDriver, resolvConf)
	if err != nil {
		return nil, err
	}
	file := s.path("node.kubelet.json")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		return nil, err
	}
	flags := config.Flags{
		"config": {file}, "kubeconfig": {s.path(kubeconfigFile)}, "cert-dir": {certDir},
		"hostname-override": {s.Name}, "node-ip": {s.Address.String()},
	}
	args := phrase.Each(flags.With(s.Flags).Args(), s.expand)
	return &Kubelet{command: append([]string{program}, args...), released: make(chan struct{}, 1)}, nil
}

// kubeletConfig lays the user's fields over drover's.
func (s Settings) kubeletConfig(cgroupDriver, resolvConf string) ([]byte, error) {
	defaults := kubeletConfig{
		APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: "KubeletConfiguration",
		RotateCertificates: true, ServerTLSBootstrap: true,
		HealthzBindAddress: s.Address.String(), // where a replica is checked
		LeaseSeconds:       16,                 // it reports at a quarter of that
		RuntimeEndpoint:    defaultRuntime, CgroupDriver: cgroupDriver,
		ClusterDNS: []string{s.DNS.String()}, ClusterDomain: config.KubeDomain, ResolvConf: resolvConf,
		// The kubelet's own 15% would evict pods from a disk with hundreds of gigabytes free.
		EvictionHard: map[string]string{
			"memory.available": "100Mi", "nodefs.available": "5%", "nodefs.inodesFree": "5%", "imagefs.available": "5%", "imagefs.inodesFree": "5%",
		},
		ImageGCHigh: 90, ImageGCLow: 85,
	}
	defaults.Authentication.X509.ClientCAFile = s.path(config.KubeAuthorityFile)
	text, _ := json.Marshal(defaults) // plain data
	if len(s.Config) == 0 {
		return text, nil
	}
	return jsonpatch.MergePatch(text, []byte(s.expand(string(s.Config))))
}

// runtimeEndpoint is the one that the kubelet will use.
func (s Settings) runtimeEndpoint() string {
	var set kubeletConfig
	_ = json.Unmarshal(s.Config, &set) // the kubelet reports a field of the wrong type
	return cmp.Or(s.Flags.Last("container-runtime-endpoint"), set.RuntimeEndpoint, defaultRuntime)
}

// program finds one of Kubernetes' programs.
func (s Settings) program(name string) (string, error) {
	path, err := exec.LookPath(s.Program(name))
	if err != nil {
		return "", fmt.Errorf("cannot run %s; install it in %s: %w", name, cmp.Or(s.Programs, "drover's PATH"), err)
	}
	return path, nil
}
