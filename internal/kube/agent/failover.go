package agent

import (
	"context"
	"sync"

	"drover/internal/health"
	"drover/internal/kube"
	"drover/internal/kube/failover"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

// failOver has dead nodes' pods replaced, in a cluster that drover runs, until ctx ends.
func (a *agent) failOver(ctx context.Context, client *kube.Client, setup orders) {
	if setup.Rules.Kubernetes.Cluster == nil {
		return
	}
	controller := failover.New(client, failover.Options{
		Node: kube.NodeName(setup.Node), PeerPort: setup.Rules.Ports.Peer(), Knock: health.Knock, Event: a.event, Log: a.log,
		Members: func() failover.Members {
			o := a.current()
			return failover.Members{Heard: phrase.Each(o.Alive, kube.NodeName), Addresses: o.Members}
		},
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { controller.Run(ctx) })
	defer a.warn(notice.KubernetesNodeDown, nil)
	for wakeup.Sleep(ctx, lookEvery) {
		a.warn(notice.KubernetesNodeDown, controller.Trouble())
	}
}
