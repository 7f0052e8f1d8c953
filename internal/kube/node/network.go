package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drover/internal/disk"
	"drover/internal/kube"
	"drover/internal/kube/podnet"
	"drover/internal/wakeup"
)

const (
	networkTopic = "network"
	// networkFile exists while the machine has drover's pod network.
	networkFile   = StateDir + "/network.json"
	networkFormat = 1
	// mendEvery is how soon routes and rules return that another program has removed.
	mendEvery = 3 * time.Second
	// reloadTime lets the runtime notice a new network.
	reloadTime = time.Second
	// A client repeats its SYN after a second.
	forgetEvery, forgetRounds = 500 * time.Millisecond, 10
)

// networkRecord is what a start without the API, and a removal, need to know.
type networkRecord struct {
	Format  int          `json:"format"`
	Pods    netip.Prefix `json:"pods"`
	Subnet  netip.Prefix `json:"subnet"` // zero until the Node has one
	ConfDir string       `json:"conf_dir"`
}

// network keeps the pod network in step with the Nodes.
type network struct {
	agent  *Agent
	kernel podnet.Network
	subnet netip.Prefix // in which this node's pods are
}

func newNetwork(a *Agent) *network {
	s := a.Settings
	return &network{agent: a, kernel: podnet.Network{
		Pods: s.Pods, Services: s.Services, Address: s.Address, ConfDir: a.runtime.confDir, BinDirs: a.runtime.binDirs,
	}}
}

// prepare goes before the kubelet, which must start no pod on another network.
func (n *network) prepare(ctx context.Context) {
	if !n.agent.Settings.Network {
		n.agent.Report(networkTopic, removeNetwork(ctx, n.agent.Runtime))
		return
	}
	var record networkRecord
	err := disk.Load(networkFile, networkFormat, &record)
	n.subnet = record.Subnet
	n.agent.Report(networkTopic, errors.Join(err, n.record(n.subnet), n.kernel.Forward(ctx), n.kernel.Attach(n.subnet)))
}

func (n *network) record(subnet netip.Prefix) error {
	return disk.Save(networkFile, networkRecord{Format: networkFormat, Pods: n.kernel.Pods, Subnet: subnet, ConfDir: n.kernel.ConfDir})
}

// keep leaves the routes as they are until the API has answered.
func (n *network) keep(ctx context.Context) {
	if !n.agent.Settings.Network {
		return
	}
	changed := make(chan struct{}, 1)
	nodes := kube.NewMirror(n.agent.Client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: keepAddresses})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { nodes.Run(ctx) })
	var known []podnet.Peer
	for wakeup.Wait(ctx, changed, mendEvery) {
		errs := []error{n.kernel.Forward(ctx)}
		if nodes.Synced() {
			own, peers, err := subnets(n.agent.Settings.Name, n.kernel.Pods, nodes.List())
			errs = append(errs, err, n.kernel.Route(peers), n.moveTo(ctx, own))
			for _, peer := range peers {
				if peer.Down && !slices.Contains(known, peer) {
					watching.Go(func() { n.forget(ctx, peer) })
				}
			}
			known = peers
		}
		errs = append(errs, n.kernel.Attach(n.subnet), n.kernel.Rival())
		if ctx.Err() == nil {
			n.agent.Report(networkTopic, errors.Join(errs...))
		}
	}
}

// forget frees the clients that wait for a dead node's pods, until kube-proxy has surely stopped sending them there.
func (n *network) forget(ctx context.Context, dead podnet.Peer) {
	for round := 0; round < forgetRounds && wakeup.Sleep(ctx, forgetEvery); round++ {
		if err := podnet.ForgetAttempts(dead.Subnet); err != nil {
			n.agent.Log.Warn("cannot forget the attempts to reach the pods of "+dead.Name, "error", err)
		}
	}
}

// moveTo takes a new subnet. Pods from before have addresses that no other node can reach, or
// that would be given out again, so they start over.
func (n *network) moveTo(ctx context.Context, subnet netip.Prefix) error {
	if !subnet.IsValid() || subnet == n.subnet {
		return nil
	}
	strays, err := sandboxesIn(ctx, n.agent.Runtime, netip.PrefixFrom(netip.IPv4Unspecified(), 0))
	if err != nil {
		return err
	}
	if n.kernel.Attach(subnet) != nil {
		return nil //nolint:nilerr // the caller's own Attach reports it
	}
	n.subnet = subnet
	n.agent.Log.Info("pods get addresses from "+subnet.String(), "restarted", len(strays))
	if len(strays) > 0 && wakeup.Sleep(ctx, reloadTime) {
		err = stopSandboxes(ctx, n.agent.Runtime, strays)
	}
	return errors.Join(err, n.record(subnet))
}

// subnets finds the subnet of this node, and the other nodes that have one.
func subnets(self string, pods netip.Prefix, nodes []*corev1.Node) (own netip.Prefix, peers []podnet.Peer, err error) {
	for _, node := range nodes {
		subnet, _ := netip.ParsePrefix(node.Spec.PodCIDR)
		inside := subnet.IsValid() && pods.Contains(subnet.Addr()) && subnet.Bits() >= pods.Bits()
		ips := kube.NodeIPs(node)
		ip := slices.IndexFunc(ips, netip.Addr.Is4)
		switch {
		case node.Name == self && inside:
			own = subnet
		case node.Name == self && subnet.IsValid():
			err = fmt.Errorf("its Node has the pod subnet %s, which is outside `pods`, %s; set that range back, or delete the Node and restart its kubelet", subnet, pods)
		case inside && ip >= 0:
			peers = append(peers, podnet.Peer{Name: node.Name, Address: ips[ip], Subnet: subnet, Down: kube.MachineDown(node)})
		}
	}
	return own, peers, err
}

// removeNetwork stops the pods that are on drover's network, if the machine has that, and removes it.
func removeNetwork(ctx context.Context, runtime runtimeapi.RuntimeServiceClient) error {
	var record networkRecord
	if err := disk.Load(networkFile, networkFormat, &record); err != nil || record.Format == 0 {
		return err
	}
	pods, err := sandboxesIn(ctx, runtime, record.Subnet)
	if err != nil {
		return err
	}
	kernel := podnet.Network{Pods: record.Pods, ConfDir: record.ConfDir}
	if err := errors.Join(stopSandboxes(ctx, runtime, pods), kernel.Remove(ctx)); err != nil {
		return fmt.Errorf("removing drover's pod network: %w", err)
	}
	return os.Remove(networkFile)
}
