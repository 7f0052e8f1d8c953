// Package podnet is the routed pod network of one machine: a bridge for its own pods, a
// route to each other node's, and masquerading for what leaves the cluster.
//
// All of it stays when the process ends, so that pods notice no restart. Each function
// changes only what differs from what it wants, and is meant to be called again and again.
package podnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/vishvananda/netlink"
)

// Bridge has the name that tools and firewalls know from other pod networks.
const Bridge = "cni0"

// Network is what one machine needs to know of the pod network.
type Network struct {
	Pods, Services netip.Prefix // the whole cluster's
	Address        netip.Addr   // this node's
	ConfDir        string       // where the container runtime looks for networks
	BinDirs        []string     // and for plug-ins
}

// Forward makes the kernel pass the pods' packets on. It needs to know no other node.
func (n Network) Forward(ctx context.Context) error {
	return errors.Join(turnOn("net/ipv4/ip_forward"), filterBridges(ctx), masquerade(n.Pods), admit(n.Pods), admitLegacy(ctx, n.Pods),
		admitFirewalld(ctx, n.Pods))
}

// Remove takes away all that the other functions have made. Forwarding stays on, as
// other programs may have come to need it.
func (n Network) Remove(ctx context.Context) error {
	conf := os.Remove(filepath.Join(n.ConfDir, confName))
	if errors.Is(conf, fs.ErrNotExist) {
		conf = nil
	}
	bridge, err := netlink.LinkByName(Bridge)
	if err == nil {
		err = netlink.LinkDel(bridge)
	} else if errors.As(err, new(netlink.LinkNotFoundError)) {
		err = nil
	}
	return errors.Join(conf, err, os.RemoveAll(leasesDir), setRoutes(nil), removeRules(), removeLegacy(ctx, n.Pods), removeFirewalld(ctx))
}

// filterBridges lets Services work between two pods of one bridge.
func filterBridges(ctx context.Context) error {
	const setting = "net/bridge/bridge-nf-call-iptables"
	if err := turnOn(setting); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if said, err := exec.CommandContext(ctx, "modprobe", "br_netfilter").CombinedOutput(); err != nil {
		return fmt.Errorf("a pod cannot reach a Service's pod on its own node without the kernel module br_netfilter: %w: %s", err, bytes.TrimSpace(said))
	}
	return turnOn(setting)
}

func turnOn(setting string) error {
	path := filepath.Join("/proc/sys", setting)
	value, err := os.ReadFile(path)
	if err != nil || bytes.HasPrefix(value, []byte("1")) {
		return err
	}
	return os.WriteFile(path, []byte("1"), 0)
}
