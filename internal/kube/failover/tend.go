package failover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/lease"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

const (
	// retryAfter is the pause after a write that has failed.
	retryAfter = 100 * time.Millisecond
	// restFor is how long a node is left alone once nothing more is to be done for its pods.
	restFor = 10 * time.Second
)

// outage is what one process remembers while one node is down.
type outage struct {
	*Controller
	mu      sync.Mutex // guards the maps
	claims  map[types.UID][]claim
	revoked map[string]time.Time // when each revocation was first seen, by pod and message
	left    map[string]string    // why, by pod
}

func (c *Controller) newOutage() *outage {
	return &outage{Controller: c, claims: map[types.UID][]claim{}, revoked: map[string]time.Time{}, left: map[string]string{}}
}

// tend acts on the verdicts about one node.
func (c *Controller) tend(ctx context.Context, s *subject) {
	o := c.newOutage()
	var resting time.Time
	var last kube.Down
	failures := 0 // in a row
	for ctx.Err() == nil {
		if failures > 0 {
			wakeup.Sleep(ctx, min(retryAfter*time.Duration(failures), readEvery))
		} else {
			wakeup.Next(ctx, s.news)
		}
		v := c.view(s)
		verdict := v.verdict(v.setting)
		unchanged := verdict == last && last == v.mark
		if unchanged && time.Now().Before(resting) {
			continue
		}
		done, err := o.act(ctx, v, verdict)
		resting, last = time.Time{}, verdict
		switch {
		case err != nil:
			c.opts.Log.Debug("cannot act on a node that is down", "node", v.node.Name, "error", err)
			failures++
		case done:
			resting, failures = time.Now().Add(restFor), 0
		default:
			failures = 0
		}
		if verdict == kube.NothingDown {
			o = c.newOutage()
		}
		trouble := o.describe(v, verdict, err)
		c.mu.Lock()
		s.trouble = trouble
		c.mu.Unlock()
	}
}

// act does the most urgent things side by side. It is done when only the node's return is waited for.
func (o *outage) act(ctx context.Context, v view, verdict kube.Down) (done bool, err error) {
	var work []func(context.Context) error
	if verdict != v.mark {
		work = append(work, func(ctx context.Context) error { return o.mark(ctx, v.node, verdict) })
	}
	// With no quorum, a request could be carried out much later, when all is well again.
	active := verdict != kube.NothingDown && !v.wary
	silent := active && verdict == kube.DownMachine && v.unreached()
	if silent {
		work = append(work, func(ctx context.Context) error { return o.withdraw(ctx, v.node.Name) })
	}
	if active {
		work = append(work, func(ctx context.Context) (err error) {
			done, err = o.settlePods(ctx, v, silent)
			return err
		})
	}
	err = eachAtOnce(work, func(do func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, callWithin)
		defer cancel()
		return do(ctx)
	})
	return done && verdict == v.mark, err
}

func (o *outage) settlePods(ctx context.Context, v view, silent bool) (done bool, err error) {
	list, err := o.client.Pods(kube.AllNamespaces).List(ctx, metav1.ListOptions{
		ResourceVersion: anyVersion, FieldSelector: "spec.nodeName=" + v.node.Name + "," + kube.UnfinishedPods,
	})
	if err != nil {
		return false, err
	}
	var mu sync.Mutex
	var replaced []string
	left := map[string]string{}
	done = v.mark == kube.DownKubelet || v.givenUp(v.setting)
	err = eachAtOnce(list.Items, func(pod corev1.Pod) error {
		f, deleted, err := o.settle(ctx, v, &pod, silent)
		name := pod.Namespace + "/" + pod.Name
		mu.Lock()
		defer mu.Unlock()
		done = done && f.action != force
		if deleted {
			replaced = append(replaced, name)
		} else if f.action == leave && v.givenUp(v.setting) && !v.drained {
			left[name] = f.why
		}
		return err
	})
	if len(replaced) > 0 {
		slices.Sort(replaced)
		o.opts.Event(notice.KubernetesPodsReplaced, v.node.Name,
			fmt.Sprintf("%s is down, so its pods are replaced: %s", v.node.Name, strings.Join(phrase.AtMost(10, replaced), ", ")))
	}
	for _, pod := range list.Items {
		if name := pod.Namespace + "/" + pod.Name; left[name] != "" && left[name] != o.left[name] && o.rank() == 0 {
			about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
			message := v.node.Name + " is down, and this pod is not replaced, as " + left[name]
			_ = o.client.Record(ctx, about, corev1.EventTypeWarning, "LeftOnDeadNode", message) // the warning says so too
		}
	}
	o.left = left
	return done, err
}

// settle takes one pod one step further.
func (o *outage) settle(ctx context.Context, v view, pod *corev1.Pod, silent bool) (f fate, deleted bool, err error) {
	claims, unread := o.claimsOf(ctx, pod)
	if unread == nil && !v.drained {
		f = fateOf(pod, claims, v.others)
	}
	var conditions []corev1.PodCondition
	if silent && kube.PodCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue {
		conditions = append(conditions, unready(v.node.Name))
	}
	if f.action == force && kube.PodCondition(pod, kube.PodLeased).Status == corev1.ConditionTrue {
		conditions = append(conditions, revocation(pod))
	}
	// The version rules out a pod whose node has taken its lease back.
	deletion := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}}
	switch {
	case len(conditions) > 0:
		err = o.client.SetPodConditions(ctx, pod, nil, conditions...)
		if err == nil && f.action == force && kube.PodCondition(pod, kube.PodLeased).Status == corev1.ConditionTrue {
			o.revokedSince(pod, revocation(pod))
		}
		return f, false, errors.Join(unread, err)
	case f.action == replace && v.givenUp(v.setting):
	case f.action == force && v.api.lasted(o.revokedSince(pod, kube.PodCondition(pod, kube.PodLeased))) >= lease.Wait(kube.PodLease):
		if err := o.release(ctx, v.node.Name, claims); err != nil {
			return f, false, err
		}
		deletion.GracePeriodSeconds = new(int64(0))
	default:
		return f, false, unread
	}
	err = o.client.Pods(pod.Namespace).Delete(ctx, pod.Name, deletion)
	return f, err == nil, err
}

// revokedSince is when this process first knew that a quorum has a revocation.
func (o *outage) revokedSince(pod *corev1.Pod, revocation corev1.PodCondition) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := string(pod.UID) + revocation.Message
	if o.revoked[key].IsZero() {
		o.revoked[key] = time.Now()
	}
	return o.revoked[key]
}

func (o *outage) claimsOf(ctx context.Context, pod *corev1.Pod) ([]claim, error) {
	o.mu.Lock()
	claims, known := o.claims[pod.UID]
	o.mu.Unlock()
	if known {
		return claims, nil
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		var c claim
		var err error
		c.PersistentVolumeClaim, err = o.client.PersistentVolumeClaims(pod.Namespace).Get(ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err == nil && c.Spec.VolumeName != "" {
			c.volume, err = o.client.PersistentVolumes().Get(ctx, c.Spec.VolumeName, metav1.GetOptions{})
		}
		if apierrors.IsNotFound(err) {
			continue // it has no data to lose
		} else if err != nil {
			return nil, fmt.Errorf("reading the volumes of the pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		claims = append(claims, c)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.claims[pod.UID] = claims
	return claims, nil
}

// describe is a node's part of the warning.
func (o *outage) describe(v view, verdict kube.Down, err error) string {
	name := v.node.Name
	var text string
	switch {
	case v.drained || verdict == kube.NothingDown:
		return ""
	case verdict == kube.DownKubelet:
		text = "the kubelet of " + name + " does not report"
	default:
		text = "the node " + name + " is down"
	}
	if v.wary {
		return text + ", and no pod is replaced while most nodes are silent"
	}
	if err != nil && !overtaken(err) && !apierrors.IsTimeout(err) && !errors.Is(err, context.DeadlineExceeded) {
		first, _, _ := strings.Cut(err.Error(), "\n")
		text += " (" + first + ")"
	}
	if pods := slices.Sorted(maps.Keys(o.left)); len(pods) > 0 {
		text += fmt.Sprintf(", and the pod %s is not replaced, as %s", pods[0], o.left[pods[0]])
		if len(pods) > 1 {
			text += fmt.Sprintf("; `kubectl get events -A --field-selector reason=LeftOnDeadNode` has %d more", len(pods)-1)
		}
	}
	return text
}

func summary(texts []string) string { return strings.Join(phrase.AtMost(3, texts), "; ") }
