package agent

import (
	"context"
	"sync"

	"drover/internal/kube"
	"drover/internal/kube/addons"
	"drover/internal/kube/enrol"
	"drover/internal/kube/volumes"
	"drover/internal/notice"
)

// keepAddons keeps the objects of a cluster that drover runs, until ctx ends.
func (a *agent) keepAddons(ctx context.Context, client *kube.Client, setup orders) {
	if setup.Rules.Kubernetes.Cluster == nil {
		return
	}
	var provisioner sync.WaitGroup
	defer provisioner.Wait()
	provisioner.Go(func() {
		volumes.Provision(ctx, client, setup.Node, func(err error) { a.warn(notice.KubernetesVolumes, err) })
	})
	addons.Run(ctx, client, addons.Options{
		Node: setup.Node,
		Wanted: func(view addons.View) addons.Wanted {
			return wanted(setup.Setup, a.current().Settled == setup.Digest, view)
		},
		Report: func(err error) { a.warn(notice.KubernetesAddons, err) },
	})
}

func wanted(setup Setup, settled bool, view addons.View) (w addons.Wanted) {
	w.Add(true, enrol.Rights()...)
	if settled { // until then, workers keep the settings that they have
		w.Add(true, setup.Enrol.Settings())
	}
	w.DNS(setup.Rules.Kubernetes.Cluster, setup.Stubs, view)
	w.Add(true, volumes.Class(view.StorageClasses))
	w.Add(true, volumes.Rights()...)
	w.IngressClass(setup.Rules.Kubernetes.Ingress, view)
	return w
}
