package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"drover/internal/kube"
	"drover/internal/kube/spread"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (

	// spreadGrace outlasts a restart of the API server.
	spreadGrace = 10 * time.Second
)

// keepSpread runs the controller of `drover kube run` until ctx ends. Every node
// does, and a Lease in Kubernetes makes one of them the active one.
func (a *agent) keepSpread(ctx context.Context, client *kube.Client, setup orders) {
	if !setup.Rules.Kubernetes.Spread {
		return
	}
	controller := spread.New(client, spread.Options{Name: setup.Node, Log: a.log})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { controller.Run(ctx) })
	defer a.noteSpreading(false)
	defer a.warn(notice.KubernetesSpread, nil)
	defer a.warn(notice.KubernetesUneven, nil)
	for worked := time.Now(); wakeup.Sleep(ctx, lookEvery); {
		status := controller.Status()
		a.noteSpreading(status.Active && status.Err == nil)
		switch {
		case status.Err == nil, a.warns(notice.KubernetesUnreachable): // which is then the cause
			worked = time.Now()
			a.warn(notice.KubernetesSpread, nil)
		case time.Since(worked) < spreadGrace:
		case status.Forbidden:
			a.warn(notice.KubernetesSpread, fmt.Errorf("cannot keep workloads spread, as the kubeconfig's user may not hold the Lease %s/%s; "+
				"apply packaging/kubernetes/rbac-spread.yaml, or set `spread: false` under `kubernetes`", spread.LeaseNamespace, spread.LeaseName))
		default:
			a.warn(notice.KubernetesSpread, fmt.Errorf("cannot keep workloads spread: %w", status.Err))
		}
		a.warn(notice.KubernetesUneven, summary(status.Problems))
	}
}

func summary(problems []spread.Problem) error {
	switch len(problems) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%v", problems[0])
	}
	return fmt.Errorf("%v; `kubectl get events -A --field-selector source=drover` has %d more", problems[0], len(problems)-1)
}

func (a *agent) warns(code notice.Code) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.warnings[code] != ""
}

func (a *agent) noteSpreading(spreading bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spreading = spreading
}
