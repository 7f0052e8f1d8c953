package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/api"
	"drover/internal/kube"
	"drover/internal/wakeup"
)

const (
	roundEvery  = time.Second
	roundWithin = 5 * time.Second // as requests wait meanwhile
)

// Run evicts the pods of the Nodes that are being drained, until ctx ends.
func (d *Drainer) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	// The mirror only says when to look. What is evicted must not rest on a watch that lags.
	drained := kube.NewMirror(d.client.Nodes(), kube.MirrorOptions[*corev1.Node]{Labels: kube.DrainLabel, Changed: d.changed})
	watching.Go(func() { drained.Run(ctx) })
	for next := wakeup.Never; wakeup.Wait(ctx, d.changed, next); {
		next = wakeup.Never
		if len(drained.List())+len(d.Progress()) > 0 && !d.round(ctx) {
			next = roundEvery
		}
	}
}

// round reports whether all drains are done.
func (d *Drainer) round(ctx context.Context) (done bool) {
	d.working.Lock()
	defer d.working.Unlock()
	ctx, cancel := context.WithTimeout(ctx, roundWithin)
	defer cancel()
	nodes, err := d.client.Nodes().List(ctx, metav1.ListOptions{LabelSelector: kube.DrainLabel})
	if err != nil {
		progress := d.Progress()
		for i := range progress {
			if !progress[i].Done {
				progress[i].Reason = fmt.Sprintf("the API does not answer: %v", err)
			}
		}
		d.note(progress)
		return false
	}
	var progress []api.KubernetesDrain
	for i := range nodes.Items {
		node := &nodes.Items[i]
		uncordoned := node.Labels[kube.DrainLabel] == kube.DrainDone && !kube.Drained(node) // by an operator
		if !uncordoned || d.end(ctx, node) != nil {
			progress = append(progress, d.advance(ctx, node))
		}
	}
	d.note(progress)
	return !slices.ContainsFunc(progress, func(p api.KubernetesDrain) bool { return !p.Done })
}

func (d *Drainer) advance(ctx context.Context, node *corev1.Node) api.KubernetesDrain {
	progress := api.KubernetesDrain{Node: node.Name, Done: node.Labels[kube.DrainLabel] != kube.DrainEvicting}
	if progress.Done {
		return progress
	}
	t := termsOf(node)
	pods, err := d.leaving(ctx, node, t)
	progress.Pods = len(pods)
	switch {
	case err != nil:
	case len(pods) == 0:
		err = d.mark(ctx, node, kube.DrainDone, t)
		progress.Done = err == nil
	case t.Newest.IsZero(): // this is the first look since the cordon
		t.Newest = newest(pods)
		err = d.mark(ctx, node, kube.DrainEvicting, t)
	default:
		progress.Reason, progress.Blocked = d.evictAll(ctx, pods, t.Consent)
	}
	if err != nil && !apierrors.IsConflict(err) {
		progress.Reason = err.Error()
	}
	return progress
}

// evictAll says what is waited for, and whether that is more than the end of some pods.
func (d *Drainer) evictAll(ctx context.Context, pods []*corev1.Pod, consent Consent) (reason string, blocked bool) {
	var refusal string
	var ending []string
	for i, pod := range pods {
		var why string
		if pod.DeletionTimestamp == nil {
			why = consent.objection(pods[i : i+1])
			if why == "" {
				why = d.evict(ctx, pod, consent.Force)
			}
		}
		if why == "" {
			ending = append(ending, nameOf(pod))
		}
		refusal = cmp.Or(refusal, why)
	}
	return cmp.Or(refusal, "waiting for the end of "+some(ending)), refusal != ""
}

// evict says why a pod stays, or "".
func (d *Drainer) evict(ctx context.Context, pod *corev1.Pod, force bool) string {
	err := d.client.Evict(ctx, pod, false)
	gone := func() bool { return err == nil || apierrors.IsNotFound(err) }
	if force && !gone() {
		err = d.client.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	}
	if gone() {
		return ""
	}
	if budget, refused := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); refused {
		return fmt.Sprintf("%s cannot be evicted yet: %s", nameOf(pod), budget.Message)
	}
	return fmt.Sprintf("%s cannot be evicted: %v", nameOf(pod), err)
}
