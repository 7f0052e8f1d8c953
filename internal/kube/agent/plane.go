package agent

import (
	"context"
	"fmt"
	"sync"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/plane"
	"drover/internal/notice"
)

// Elected lists the services whose replicas elect a leader.
func Elected() []string { return []string{config.ServiceControllerManager, config.ServiceScheduler} }

// tendPlane looks after a control plane that drover runs, until ctx ends.
func (a *agent) tendPlane(ctx context.Context, client *kube.Client, setup orders) {
	cluster := setup.Rules.Kubernetes.Cluster
	if cluster == nil {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, service := range Elected() {
		processes := func() plane.Processes { return a.current().Processes[service] }
		running.Go(func() { plane.FreeLease(ctx, client, "kube-"+service, processes, a.log) })
	}
	if !cluster.KeepsEndpoints {
		return
	}
	defer a.warn(notice.KubernetesEndpoints, nil)
	plane.KeepEndpoints(ctx, client, cluster.API, func(err error) {
		if err != nil {
			err = fmt.Errorf("cannot tell pods where the API is: %w", err)
		}
		a.warn(notice.KubernetesEndpoints, err)
	})
}
