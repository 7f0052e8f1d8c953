package config

import (
	"encoding/json"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
)

const (
	// KubeNodeCommand is the hidden command that the services kubelet and kube-proxy run.
	KubeNodeCommand = "kube-node"
	// KubeNodeFile is among their files, and holds a KubeNode.
	KubeNodeFile = "node.json"
	// KubeAuthorityFile is there too.
	KubeAuthorityFile = "ca.crt"
	// KubeAuthorityKeyFile is there only for a member's kubelet.
	KubeAuthorityKeyFile = "ca.key"
)

// KubeNode is what the config says to the agent that starts a kubelet or kube-proxy. The defaults
// are the agent's. Its JSON is part of a service's digest, so a new field must be left out while it is zero.
type KubeNode struct {
	API      netip.AddrPort `json:"api"`
	Programs string         `json:"programs,omitempty"`
	Pods     netip.Prefix   `json:"pods"`
	Flags    Flags          `json:"flags,omitempty"`

	// The rest is only the kubelet's.

	Services netip.Prefix    `json:"services,omitzero"`
	DNS      netip.Addr      `json:"dns,omitzero"`
	Config   json.RawMessage `json:"config,omitempty"`
	Network  bool            `json:"network,omitempty"`
	Proxied  bool            `json:"proxied,omitempty"` // drover runs kube-proxy
}

// Program is the command for one of Kubernetes' programs.
func (n KubeNode) Program(name string) string { return filepath.Join(n.Programs, name) }

// KubeHealth is where the service kubelet or kube-proxy is checked, by HTTP.
func KubeHealth(service string) (port uint16, path string) {
	if service == ServiceKubeProxy {
		return 10256, "/livez"
	}
	return 10248, "/healthz"
}

// nodeFiles gives the KubeNodeFile of each service that a machine with pods runs.
func (c *KubeCluster) nodeFiles() map[string][]byte {
	shared := KubeNode{API: c.API, Programs: c.Programs, Pods: c.Pods}
	kubelet := shared
	kubelet.Services, kubelet.DNS, kubelet.Network, kubelet.Proxied = c.Services, c.DNSAddr(), c.Network, c.KubeProxy != nil
	if c.Kubelet != nil {
		kubelet.Flags, kubelet.Config = c.Kubelet.Flags, c.Kubelet.Config
	}
	files := map[string][]byte{}
	files[ServiceKubelet], _ = json.Marshal(kubelet) // plain data
	if c.KubeProxy != nil {
		shared.Flags = c.KubeProxy.Flags
		files[ServiceKubeProxy], _ = json.Marshal(shared)
	}
	return files
}

// nodeComponents are the services that run pods.
func (c *KubeCluster) nodeComponents() []component {
	if c.Kubelet == nil {
		return nil
	}
	files := c.nodeFiles()
	// A check that fails for want of the API, or while a fence holds the kubelet, must restart nothing.
	service := func(name string, pki ...string) component {
		port, health := KubeHealth(name)
		return component{
			name: name, command: []string{"/proc/self/exe", KubeNodeCommand, name, "${NODE}", "${ADDRESS}"},
			where: c.Kubelet.Where, port: strconv.Itoa(int(port)), program: c.Program(name), follows: controlPlaneServices(),
			files: kubeFiles(pki...), made: map[string]string{KubeNodeFile: string(files[name])},
			settings: "user: root\nrestart_after: never\nmin_ready: 10s\nstop_timeout: 15s\ncheck: {http: " + health + ", interval: 2s}\n",
		}
	}
	components := []component{service(ServiceKubelet, KubeAuthorityFile, KubeAuthorityKeyFile)}
	if c.KubeProxy != nil {
		components = append(components, service(ServiceKubeProxy, KubeAuthorityFile))
	}
	return components
}

// KubeWorkerFiles are the files of each service that a worker runs, by the service's name.
// They are a member's, but for the authority's key.
func (c *Config) KubeWorkerFiles() map[string]map[string][]byte {
	server, _ := c.Service(ServiceAPIServer)
	all := map[string]map[string][]byte{}
	for name, settings := range c.KubeCluster().nodeFiles() {
		member, _ := c.Service(name) // with `kubelet: off` there is none
		all[name] = map[string][]byte{KubeNodeFile: settings, KubeAuthorityFile: server.Files[KubeAuthorityFile]}
		maps.Copy(all[name], member.Files)
		delete(all[name], KubeAuthorityKeyFile)
	}
	return all
}

// KubeServices are those of Kubernetes' programs.
func (c *Config) KubeServices() []Service {
	return slices.DeleteFunc(slices.Clone(c.Services), func(s Service) bool { return s.Versioned == "" })
}

// refuseIdentityFlags keeps the two flags of the kubelet on which its agent and kube-proxy rely.
func (t tuning) refuseIdentityFlags() {
	for _, name := range []string{"cert-dir", "hostname-override"} {
		if _, set := t.flags[name]; set {
			t.flagsAt.errorf("%s cannot be set, as drover gives each kubelet its name and certificate; leave it out", name)
		}
	}
}
