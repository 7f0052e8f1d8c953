package node

import (
	"context"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/podnet"
	"drover/internal/wakeup"
)

// RunRoutes keeps routes to the pods on a machine that may run none, until ctx ends. An API
// server needs them to call webhooks. An agent beside it keeps the same routes, so they stay at the end.
func RunRoutes(ctx context.Context, log *slog.Logger, s Settings) error {
	credentials, err := kube.LoadFile(s.path(config.KubeconfigFile), "")
	if err != nil {
		return err
	}
	client, err := kube.New(credentials)
	if err != nil {
		return err
	}
	defer client.Close()
	changed := make(chan struct{}, 1)
	nodes := kube.NewMirror(client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: keepAddresses})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { nodes.Run(ctx) })
	kernel := podnet.Network{Pods: s.Pods, Services: s.Services, Address: s.Address}
	var told string
	for wakeup.Wait(ctx, changed, mendEvery) {
		if !nodes.Synced() {
			continue
		}
		_, peers, _ := subnets(s.Name, s.Pods, nodes.List()) // its own Node is the agent's affair
		if err := kernel.Route(peers); err == nil {
			told = ""
		} else if err.Error() != told {
			told = err.Error()
			log.Warn("the API server does not reach all pods", "error", err)
		}
	}
	return nil
}

// keepAddresses trims a Node to what routes are made from.
func keepAddresses(node *corev1.Node) {
	node.Annotations, node.Labels, node.Status = nil, nil, corev1.NodeStatus{Addresses: node.Status.Addresses}
}
