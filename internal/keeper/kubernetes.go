package keeper

import (
	"context"
	"net/netip"
	"slices"

	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/keeper/kubelink"
	"drover/internal/kube/agent"
	"drover/internal/kube/ingress"
	"drover/internal/kube/lb"
	"drover/internal/kube/plane"
	"drover/internal/notice"
)

func (n *node) openKubernetes(name string) {
	n.kubernetes = kubelink.New(kubelink.Options{
		Stderr: n.log.Raw(), Args: n.opts.Logging.Args(), Control: n.plane, Event: n.journal.Record,
		Confine: n.confinement(child.Kube), Node: name, NoExec: n.opts.NoExec,
		Config: func() (*config.Config, string) {
			now := n.running()
			return now.written, now.digest
		},
		Cluster: n.kubernetesWorld, Down: n.downAddresses, Serve: n.serveKubernetes,
	})
}

func (n *node) runKubernetes(ctx context.Context) error {
	return n.kubernetes.Run(ctx, n.running().kubernetes)
}

func (n *node) kubernetesWorld(ctx context.Context) (cluster agent.Cluster, own netip.Addr, err error) {
	seen, err := n.loop.Outline(ctx)
	cluster.Addresses = map[string]netip.Addr{}
	for _, m := range n.cluster.members(seen) {
		cluster.Addresses[m.Name] = m.Addr
		cluster.Members = append(cluster.Members, m.Addr)
		if m.Alive {
			cluster.Alive = append(cluster.Alive, m.Name)
		}
	}
	for _, a := range seen.Addresses {
		if a.Holder != "" {
			cluster.Held = append(cluster.Held, a.IPs...)
		}
	}
	cluster.SealKeys = n.sealKeys()
	cluster.Processes = n.electedProcesses(ctx)
	if now := n.running(); now.written.KubeCluster() != nil && n.services.Settled(ctx, now.written.KubeServices()) {
		cluster.Settled = now.digest
	}
	return cluster, n.mesh.Self().Addr, err
}

func (n *node) sealKeys() ingress.Keys { return n.keys.DeriveAll(ingress.KeyPurpose) }

// electedProcesses leaves out what it cannot tell, and those leases then run out by themselves.
func (n *node) electedProcesses(ctx context.Context) map[string]plane.Processes {
	if n.running().written.KubeCluster() == nil {
		return nil
	}
	all := map[string]plane.Processes{}
	for _, service := range agent.Elected() {
		if pids, err := n.services.Processes(ctx, service); err == nil {
			all[service] = pids
		}
	}
	return all
}

func (n *node) downAddresses(ctx context.Context) (down []netip.Addr) {
	for _, m := range n.cluster.all(ctx) {
		if !m.Alive && m.Addr.IsValid() {
			down = append(down, m.Addr)
		}
	}
	return down
}

func (n *node) serveKubernetes(ctx context.Context, snapshot lb.Snapshot) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	return n.configure(ctx, n.running().with(snapshot))
}

// isOfAService reports whether a warning of the worker's is about a Service's
// listener, which says nothing about the config.
func (l loaded) isOfAService(warning notice.Warning) bool {
	return slices.ContainsFunc(l.cfg.Balancers[len(l.written.Balancers):], func(b config.Balancer) bool {
		return slices.ContainsFunc(b.Listen, func(at config.Listen) bool { return warning.Subject == at.Describe() })
	})
}
