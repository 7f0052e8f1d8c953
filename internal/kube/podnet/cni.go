package podnet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

const (
	// A runtime uses the first file. This name goes before those that come with containerd and Podman.
	confName = "05-drover.conflist"
	// leasesDir is emptied by a reboot, as the pods that had the addresses are gone then.
	leasesDir = "/run/drover-pods"
)

// pluginDirs are where the plug-ins' own release and the distributions put them.
var pluginDirs = []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"}

// rivals are in the file names of networks that somebody has installed for Kubernetes.
var rivals = []string{"antrea", "calico", "canal", "cilium", "flannel", "kube-ovn", "kuberouter", "ovn-kubernetes", "weave"}

type confList struct {
	Version string   `json:"cniVersion"`
	Name    string   `json:"name"`
	Plugins []plugin `json:"plugins"`
}

type plugin struct {
	Type           string          `json:"type"`
	Bridge         string          `json:"bridge,omitempty"`
	DefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	ForceAddress   bool            `json:"forceAddress,omitempty"`
	Hairpin        bool            `json:"hairpinMode,omitempty"`
	MTU            int             `json:"mtu,omitempty"`
	IPAM           ipam            `json:"ipam,omitzero"`
	Capabilities   map[string]bool `json:"capabilities,omitempty"`
}

type ipam struct {
	Type    string       `json:"type"`
	Subnet  netip.Prefix `json:"subnet"`
	DataDir string       `json:"dataDir"`
}

// Attach has the runtime give new pods addresses from this node's subnet. Without a subnet or
// the plug-ins it writes a network that cannot be loaded. That keeps the node from being
// ready, where the runtime would else put pods on the next network in its folder.
func (n Network) Attach(subnet netip.Prefix) error {
	list := confList{Version: "0.4.0", Name: "drover", Plugins: []plugin{}}
	missing := errors.Join(n.provide("bridge"), n.provide("host-local"), n.provide("loopback"))
	if missing == nil && subnet.IsValid() {
		uplink, err := n.uplink()
		if err != nil {
			return err
		}
		list.Plugins = append(list.Plugins, plugin{
			Type: "bridge", Bridge: Bridge, DefaultGateway: true, ForceAddress: true, Hairpin: true, MTU: uplink.MTU,
			IPAM: ipam{Type: "host-local", Subnet: subnet, DataDir: leasesDir},
		})
		if n.provide("portmap") == nil {
			list.Plugins = append(list.Plugins, plugin{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}})
		}
	}
	return errors.Join(missing, n.write(list))
}

func (n Network) write(list confList) error {
	data, _ := json.MarshalIndent(list, "", "  ") // plain data
	path := filepath.Join(n.ConfDir, confName)
	if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(n.ConfDir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(n.ConfDir))
}

// provide links a plug-in into the runtime's folder, if it is installed in another.
func (n Network) provide(name string) error {
	dirs := slices.Concat(n.BinDirs, pluginDirs)
	for i, dir := range dirs {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		if i < len(n.BinDirs) {
			return nil
		}
		if err := os.MkdirAll(n.BinDirs[0], 0o755); err != nil {
			return err
		}
		return renameio.Symlink(path, filepath.Join(n.BinDirs[0], name))
	}
	return fmt.Errorf("the CNI plug-in %s is missing; install the plug-ins into %s", name, n.BinDirs[0])
}

// Rival reports another network that the runtime prefers, or that is meant to be used.
func (n Network) Rival() error {
	entries, err := os.ReadDir(n.ConfDir)
	for _, entry := range entries {
		name := entry.Name()
		isNetwork := slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(name))
		isRival := slices.ContainsFunc(rivals, func(rival string) bool { return strings.Contains(name, rival) })
		// Multus goes first, and hands pods on to the next.
		if isNetwork && (isRival || name < confName && !strings.Contains(name, "multus")) {
			return fmt.Errorf("%s is a second pod network, and pods get only the one whose file sorts first; "+
				"remove that network and its file, or set `network: off`", filepath.Join(n.ConfDir, name))
		}
	}
	return err
}
