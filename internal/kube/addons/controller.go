// Package addons keeps the objects that a cluster run by drover needs: those of
// cluster DNS, the default classes, and whatever other packages ask for.
//
// Only controller.go does I/O or reads the clock.
package addons

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"reflect"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

const (
	// An object with this label was made by drover. One that was there before is
	// kept up to date as well, but does not get it, and so is never removed.
	madeByLabel, madeBy = "app.kubernetes.io/managed-by", "drover"

	leaseName     = "drover-addons"
	leaseDuration = 15 * time.Second
	// repairEvery is how soon an object that somebody has changed or deleted is back.
	repairEvery, retryEvery = 30 * time.Second, 2 * time.Second
	roundTimeout            = time.Minute
)

// View is what the cluster has, as far as the wanted objects depend on it.
type View struct {
	Nodes          []*corev1.Node
	Deployments    []*appsv1.Deployment // of cluster DNS
	ConfigMaps     []*corev1.ConfigMap  // of kube-system
	StorageClasses []*storagev1.StorageClass
	IngressClasses []*networkingv1.IngressClass
}

// Wanted lists objects in the order in which they are applied.
type Wanted struct {
	Keep   []kube.Object
	Remove []kube.Object // if drover made them; only kinds and names count
}

// Add keeps the objects if on is set, and else removes them.
func (w *Wanted) Add(on bool, objects ...kube.Object) {
	if on {
		w.Keep = append(w.Keep, objects...)
	} else {
		w.Remove = append(w.Remove, objects...)
	}
}

// Options set up Run.
type Options struct {
	Node   string
	Wanted func(View) Wanted
	// Report gets the outcome of each round, and nil when this node stops working.
	Report func(error)
}

// Run works, or stands by, until ctx ends. A Lease makes one node the active one, so
// two that run different configs or releases do not undo each other's work.
func Run(ctx context.Context, client *kube.Client, options Options) {
	lease := &kube.Lease{
		Client: client, Namespace: metav1.NamespaceSystem, Name: leaseName, Identity: options.Node + "_" + rand.Text()[:8],
		Duration: leaseDuration, Report: func(error) {}, // an API that is down has a warning of its own
	}
	lease.Lead(ctx, func(ctx context.Context, _ string) { lead(ctx, client, options) })
}

func lead(ctx context.Context, client *kube.Client, options Options) {
	defer options.Report(nil)
	changed := make(chan struct{}, 1)
	nodes := kube.NewMirror(client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: func(n *corev1.Node) { n.Status = corev1.NodeStatus{} }})
	deployments := kube.NewMirror(client.Deployments(metav1.NamespaceSystem), kube.MirrorOptions[*appsv1.Deployment]{Changed: changed, Fields: "metadata.name=" + dnsName})
	configMaps := kube.NewMirror(client.ConfigMaps(metav1.NamespaceSystem), kube.MirrorOptions[*corev1.ConfigMap]{Changed: changed})
	storage := kube.NewMirror(client.StorageClasses(), kube.MirrorOptions[*storagev1.StorageClass]{Changed: changed})
	ingress := kube.NewMirror(client.IngressClasses(), kube.MirrorOptions[*networkingv1.IngressClass]{Changed: changed})
	mirrors := kube.Mirrors{nodes, deployments, configMaps, storage, ingress}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { mirrors.Run(ctx) })

	var applied Wanted
	var due time.Time
	var present int
	for wakeup.Wait(ctx, changed, retryEvery) {
		if !mirrors.Current() {
			continue
		}
		view := View{nodes.List(), deployments.List(), configMaps.List(), storage.List(), ingress.List()}
		wanted, before := options.Wanted(view), present
		present = len(view.Deployments) + len(view.ConfigMaps) + len(view.StorageClasses) + len(view.IngressClasses)
		if time.Now().Before(due) && present >= before && reflect.DeepEqual(wanted, applied) {
			continue
		}
		err := apply(ctx, client, wanted)
		applied, due = wanted, time.Now().Add(repairEvery)
		if err != nil {
			due = time.Now().Add(retryEvery)
		}
		if ctx.Err() == nil {
			options.Report(err)
		}
	}
}

// apply tries every object, and returns the first failure.
func apply(ctx context.Context, client *kube.Client, wanted Wanted) (failure error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	for _, object := range wanted.Keep {
		if err := keep(ctx, client, object); err != nil {
			failure = cmp.Or(failure, fmt.Errorf("cannot keep the %s: %w", client.Describe(object), err))
		}
	}
	for _, object := range wanted.Remove {
		if err := remove(ctx, client, object); err != nil && !apierrors.IsNotFound(err) {
			failure = cmp.Or(failure, fmt.Errorf("cannot remove the %s: %w", client.Describe(object), err))
		}
	}
	return failure
}

func keep(ctx context.Context, client *kube.Client, object kube.Object) error {
	stored, err := client.Metadata(ctx, object)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err != nil || isOurs(&stored) {
		object = object.DeepCopyObject().(kube.Object)
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{madeByLabel: madeBy}))
	}
	return client.Apply(ctx, object)
}

// remove spares an object that somebody has made their own with `kubectl apply`.
func remove(ctx context.Context, client *kube.Client, object kube.Object) error {
	stored, err := client.Metadata(ctx, object)
	if err != nil || !isOurs(&stored) || stored.Annotations[corev1.LastAppliedConfigAnnotation] != "" {
		return err
	}
	return client.Delete(ctx, object, stored.UID)
}

func isOurs(object metav1.Object) bool { return object.GetLabels()[madeByLabel] == madeBy }
