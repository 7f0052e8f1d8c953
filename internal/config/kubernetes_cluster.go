package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
)

// The services and the balancer that the key kubernetes.api stands for.
const (
	ServiceAPIServer         = "apiserver"
	ServiceControllerManager = "controller-manager"
	ServiceScheduler         = "scheduler"
	ServiceKubelet           = "kubelet"
	ServiceKubeProxy         = "kube-proxy"
	ServicePodRoutes         = "pod-routes"
	BalancerKubeAPI          = "api"
)

const (
	// KubeAPIPort is where the API is served on its floating address.
	KubeAPIPort = 6443
	// KubeLocalAPI is each node's way to the API, which needs no floating address.
	KubeLocalAPI = "127.0.0.1:7443"
	// KubeDomain is the DNS domain of Services.
	KubeDomain = "cluster.local"
	// KubePKI is the folder of the certificates, beside the config.
	KubePKI = "pki"
	// KubeconfigFile is drover's own, in that folder.
	KubeconfigFile = "drover.conf"
	// DefaultKubePods is the range of pods where the config names none.
	DefaultKubePods = "10.244.0.0/16"
	// DefaultKubeServices is that of Services.
	DefaultKubeServices = "10.96.0.0/16"
)

// KubeCluster is the Kubernetes cluster that drover runs. It holds no key and no file.
type KubeCluster struct {
	API            netip.AddrPort // on the floating address
	Programs       string         // an absolute folder; empty: PATH
	Pods, Services netip.Prefix
	ControlPlane   Selector
	Kubelet        *Kubelet    // nil: no drover node runs pods
	KubeProxy      *KubeProxy  // nil: off
	ClusterDNS     *ClusterDNS // nil: off
	Network        bool        // drover routes the pods' subnets
	// KeepsEndpoints says that drover, and not the API servers, tells pods where the API is.
	KeepsEndpoints bool

	gateway uint16 // the store's port
}

// Kubelet is what the config says of the kubelets. It has no defaults.
type Kubelet struct {
	Where  Selector
	Flags  Flags
	Config json.RawMessage `json:",omitempty"` // fields of a KubeletConfiguration; null removes one
}

// RuntimeEndpoint is the container runtime's socket, or "" if the config names none.
func (k *Kubelet) RuntimeEndpoint() string {
	var fields struct{ ContainerRuntimeEndpoint string }
	_ = json.Unmarshal(k.Config, &fields) // the kubelet judges its config
	return cmp.Or(k.Flags.Last("container-runtime-endpoint"), fields.ContainerRuntimeEndpoint)
}

// KubeProxy is what the config says of kube-proxy. It has no defaults.
type KubeProxy struct {
	Flags Flags
}

// KubeCluster is nil unless drover runs Kubernetes.
func (c *Config) KubeCluster() *KubeCluster {
	if c.Kubernetes == nil {
		return nil
	}
	return c.Kubernetes.Cluster
}

// Hazard says what a running cluster would lose by becoming next, or is "". Either may be nil.
func (c *KubeCluster) Hazard(next *KubeCluster) string {
	switch {
	case c == nil || next == nil:
	case !covers(next.Pods, c.Pods):
		return fmt.Sprintf("Kubernetes' nodes keep their parts of %s for good, so the range of pods can only grow", c.Pods)
	case next.Services != c.Services:
		return fmt.Sprintf("Kubernetes' Services keep their addresses in %s, so their range cannot change", c.Services)
	}
	return ""
}

func covers(wide, narrow netip.Prefix) bool {
	return wide.Bits() <= narrow.Bits() && wide.Contains(narrow.Addr())
}

// Program is the command for one of Kubernetes' programs.
func (c *KubeCluster) Program(name string) string { return filepath.Join(c.Programs, name) }

// APIServiceAddr is the address of the Service "kubernetes".
func (c *KubeCluster) APIServiceAddr() netip.Addr { return c.Services.Addr().Next() }

// DNSAddr is the address of the cluster's DNS Service: the tenth, as with kubeadm.
func (c *KubeCluster) DNSAddr() netip.Addr {
	ip := c.Services.Addr()
	for range 10 {
		ip = ip.Next()
	}
	return ip
}

// Flags are a program's, by their names without dashes. A flag is repeated for each
// of its values, so one with none is left out.
type Flags map[string][]string

// With returns the flags with others in their place or beside them.
func (f Flags) With(others Flags) Flags {
	all := Flags{}
	maps.Copy(all, f)
	maps.Copy(all, others)
	return all
}

// Args gives --name=value, in the order of the names.
func (f Flags) Args() (args []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for _, value := range f[name] {
			args = append(args, "--"+name+"="+value)
		}
	}
	return args
}

// Last is the value that counts for a flag that takes one, or "".
func (f Flags) Last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}
