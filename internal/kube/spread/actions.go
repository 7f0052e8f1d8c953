package spread

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
)

// maxRepairs is how often drover puts back a pod's cost that another program changed.
const maxRepairs = 3

// written is what this term has done to a pod.
type written struct {
	replaced map[string]bool // versions of the pod that its writes have outdated
	result   *corev1.Pod     // of the last write, until the mirror has it
	repairs  int
}

// recall swaps in the pods that drover has written and the mirror has yet to
// see, and forgets those that are gone.
func (t *term) recall(pods []*corev1.Pod) {
	before := t.written
	t.written = make(map[types.UID]written, len(before))
	for i, pod := range pods {
		switch w := before[pod.UID]; {
		case w.replaced[pod.ResourceVersion]:
			pods[i], t.written[pod.UID] = w.result, w
		case w.repairs > 0:
			t.written[pod.UID] = written{repairs: w.repairs}
		}
	}
}

func (t *term) contested(pod *corev1.Pod) bool {
	return overwritten(pod) && t.written[pod.UID].repairs >= maxRepairs
}

// writeCosts goes on past a pod that is refused, as an admission policy may
// guard one namespace only, and returns the first error.
func (t *term) writeCosts(ctx context.Context, prices []price, released []*corev1.Pod) (first error) {
	type change struct {
		pod         *corev1.Pod
		annotations map[string]*string // nil removes one
	}
	var changes []change
	for _, p := range prices {
		cost := strconv.Itoa(p.cost)
		changes = append(changes, change{p.pod, map[string]*string{corev1.PodDeletionCost: &cost, ownCost: &cost}})
	}
	for _, pod := range released {
		annotations := map[string]*string{ownCost: nil}
		if !overwritten(pod) {
			annotations[corev1.PodDeletionCost] = nil
		}
		changes = append(changes, change{pod, annotations})
	}
	refused := map[types.UID]bool{} // by owner
	for _, c := range changes {
		if refused[kube.Owner(c.pod)] {
			continue
		}
		if err := t.annotate(ctx, c.pod, c.annotations); err != nil {
			first = cmp.Or(first, fmt.Errorf("writing the deletion cost of %s/%s: %w", c.pod.Namespace, c.pod.Name, err))
			refused[kube.Owner(c.pod)] = true
			if !answered(err) {
				break
			}
		}
	}
	return first
}

// annotate changes a pod only if it is as it was when the change was decided.
func (t *term) annotate(ctx context.Context, pod *corev1.Pod, annotations map[string]*string) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = pod.ResourceVersion, annotations
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result, err := t.client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
	if outdated(err) {
		return nil // the mirror is about to tell, and that starts a round
	} else if err != nil {
		return err
	}
	trimPod(result)
	w := t.written[pod.UID]
	if w.replaced == nil {
		w.replaced = map[string]bool{}
	}
	w.replaced[pod.ResourceVersion], w.result = true, result
	if overwritten(pod) {
		w.repairs++
	}
	t.written[pod.UID] = w
	t.options.Log.Debug("wrote a deletion cost", "pod", pod.Namespace+"/"+pod.Name, "cost", costOf(result))
	return nil
}

// evict records the attempt in the Lease before it acts. So a successor knows of
// it, and a controller that has been deposed evicts nothing.
func (t *term) evict(ctx context.Context, c *cluster, m *move) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := t.client.Evict(ctx, m.pod, true)
	if err == nil {
		undo := t.rebalancer.begin(time.Now(), c, m)
		if err := t.saveAttempts(ctx); err != nil {
			undo()
			return err
		}
		if err = t.client.Evict(ctx, m.pod, false); rejected(err) {
			undo()
		}
	}
	switch {
	case err == nil:
		message := fmt.Sprintf("evicted %s from %s, as a pod on %s would spread the workload more evenly", m.pod.Name, m.pod.Spec.NodeName, m.to)
		t.options.Log.Info(message, "workload", describe(m.workload.ref))
		t.record(ctx, m.workload.ref, corev1.EventTypeNormal, evicted, message)
	case outdated(err):
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		t.rebalancer.refuse(time.Now(), m, "its disruption budget allows no eviction now")
	case answered(err):
		t.rebalancer.refuse(time.Now(), m, "the eviction of "+m.pod.Name+" is refused: "+err.Error())
	default:
		return fmt.Errorf("evicting %s/%s: %w", m.pod.Namespace, m.pod.Name, err)
	}
	return nil
}

func (t *term) saveAttempts(ctx context.Context) error {
	memo, err := json.Marshal(t.rebalancer.attempts)
	if err != nil || string(memo) == t.memo {
		return err
	}
	t.memo = "" // unknown, unless the write is answered
	if err := t.lease.Save(ctx, string(memo)); err != nil {
		return err
	}
	t.memo = string(memo)
	return nil
}

// outdated reports whether a pod has changed or gone since it was read.
func outdated(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

// answered reports whether an error is the API server's, and not the network's.
func answered(err error) bool { return errors.As(err, new(*apierrors.StatusError)) }

// rejected reports whether a request has certainly had no effect.
func rejected(err error) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && status.ErrStatus.Code < http.StatusInternalServerError
}
