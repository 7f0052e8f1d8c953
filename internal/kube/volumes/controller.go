package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

const (
	leaseName     = "drover-volumes"
	leaseDuration = 15 * time.Second
	// gather lets the mirrors show a round's writes before the next.
	gather, retryEvery = 100 * time.Millisecond, 5 * time.Second
	roundTimeout       = time.Minute
)

// Provision runs the controller, or stands by, until ctx ends. report gets the
// outcome of each round, and nil when this node stops working.
func Provision(ctx context.Context, client *kube.Client, node string, report func(error)) {
	lease := &kube.Lease{
		Client: client, Namespace: metav1.NamespaceSystem, Name: leaseName, Identity: node + "_" + rand.Text()[:8],
		Duration: leaseDuration, Report: func(error) {}, // an API that is down has a warning of its own
	}
	lease.Lead(ctx, func(ctx context.Context, _ string) { lead(ctx, client, report) })
}

func lead(ctx context.Context, client *kube.Client, report func(error)) {
	defer report(nil)
	changed := make(chan struct{}, 1)
	classes := kube.NewMirror(client.StorageClasses(), kube.MirrorOptions[*storagev1.StorageClass]{Changed: changed})
	claims := kube.NewMirror(client.PersistentVolumeClaims(kube.AllNamespaces), kube.MirrorOptions[*corev1.PersistentVolumeClaim]{Changed: changed})
	volumes := kube.NewMirror(client.PersistentVolumes(), kube.MirrorOptions[*corev1.PersistentVolume]{Changed: changed})
	nodes := kube.NewMirror(client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: func(n *corev1.Node) { n.Status = corev1.NodeStatus{} }})
	mirrors := kube.Mirrors{classes, claims, volumes, nodes}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { mirrors.Run(ctx) })

	complainer := kube.Complainer{Client: client}
	for wakeup.Wait(ctx, changed, retryEvery) && wakeup.Sleep(ctx, gather) {
		if !mirrors.Current() {
			continue
		}
		steps := Plan(View{classes.List(), claims.List(), volumes.List(), nodes.List()})
		err := take(ctx, client, steps)
		complainer.Tell(ctx, steps.Complaints)
		if ctx.Err() == nil {
			report(err)
		}
	}
}

// take writes each object over the version that the step was made from, and returns the first failure.
func take(ctx context.Context, client *kube.Client, steps Steps) (failure error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	note := func(object kube.Object, err error) {
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
			failure = cmp.Or(failure, fmt.Errorf("cannot write the %s: %w", client.Describe(object), err))
		}
	}
	volumes := client.PersistentVolumes()
	for _, volume := range steps.Create {
		_, err := volumes.Create(ctx, volume, metav1.CreateOptions{})
		note(volume, err)
	}
	for _, volume := range steps.Update {
		_, err := volumes.Update(ctx, volume, metav1.UpdateOptions{})
		note(volume, err)
	}
	for _, volume := range steps.Delete {
		note(volume, volumes.Delete(ctx, volume.Name, *metav1.NewRVDeletionPrecondition(volume.ResourceVersion)))
	}
	for _, claim := range steps.Unplace {
		_, err := client.PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
		note(claim, err)
	}
	return failure
}
