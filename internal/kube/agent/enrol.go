package agent

import (
	"context"
	"net/netip"

	"drover/internal/kube"
	"drover/internal/kube/enrol"
	"drover/internal/notice"
)

// enrolNodes decides on the certificates of a cluster that drover runs, until ctx ends.
func (a *agent) enrolNodes(ctx context.Context, client *kube.Client, setup orders) {
	if setup.Rules.Kubernetes.Cluster == nil {
		return
	}
	enrol.Run(ctx, client, enrol.Options{
		Setup: setup.Enrol, Kubernetes: setup.Rules.Kubernetes, Floating: setup.Rules.Floating, Log: a.log,
		Members: func() map[string]netip.Addr { return a.current().Addresses },
		Report:  func(err error) { a.warn(notice.KubernetesNode, err) },
	})
}
