package fence

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/disk"
	"drover/internal/kube"
	"drover/internal/lease"
	"drover/internal/wakeup"
)

const (
	renewEvery = time.Second
	// soon is the pause after a failure, and while a pod starts.
	soon = 300 * time.Millisecond
	// readWithin leaves time for further tries within a lease.
	readWithin = kube.PodLease / 4
	optedIn    = kube.FailoverLabel + "=true"
)

// renewer is the state of keepRenewing.
type renewer struct {
	*Fence
	client *kube.Client // nil after a failure
	saved  map[types.UID]ward
}

func (f *Fence) ownPods() string { return "spec.nodeName=" + f.opts.Node + "," + kube.UnfinishedPods }

// keepRenewing asks the API only while the node has, or has had, a pod that opts in.
func (f *Fence) keepRenewing(ctx context.Context) {
	client, err := f.opts.Connect()
	for ; err != nil; client, err = f.opts.Connect() {
		f.opts.Report(err)
		if !wakeup.Sleep(ctx, renewEvery) {
			return
		}
	}
	changed := make(chan struct{}, 1)
	wanting := kube.NewMirror(client.Pods(kube.AllNamespaces), kube.MirrorOptions[*corev1.Pod]{
		Fields: f.ownPods(), Labels: optedIn, Changed: changed,
		Trim: func(pod *corev1.Pod) { pod.Spec, pod.Status = corev1.PodSpec{}, corev1.PodStatus{} },
	})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { wanting.Run(ctx) })

	r := renewer{Fence: f}
	for ctx.Err() == nil {
		pause := wakeup.Never
		if len(wanting.List()) > 0 || len(f.wards()) > 0 {
			pause = r.round(ctx)
		}
		wakeup.Wait(ctx, changed, pause)
	}
}

// round renews all leases, and returns when to do so again.
func (r *renewer) round(ctx context.Context) time.Duration {
	asked := now()
	list, err := r.read(ctx)
	if err != nil {
		r.opts.Log.Debug("cannot renew the pods' leases", "error", err)
		if r.client != nil {
			r.client.Close() // its connection may lead to a dead machine
		}
		r.client = nil
		// A kubelet that is turned away too must start, to get new credentials.
		if apierrors.IsUnauthorized(err) {
			r.declareSafe()
		}
		r.opts.Report(r.commit(ctx, r.wards()))
		return soon
	}
	if asked == unreadable {
		return soon
	}
	granted, wards := lease.Grant(asked, kube.PodLease), r.wards()
	forgetAbsent(wards, list.Items, asked)
	var due []*corev1.Pod // those that need a write
	var problems []error
	pause, alone := renewEvery, sync.OnceValue(func() bool { return r.alone(ctx) })
	for i := range list.Items {
		pod := &list.Items[i]
		w, known := wards[pod.UID]
		status := kube.PodCondition(pod, kube.PodLeased).Status
		switch promised := status == corev1.ConditionTrue || status == corev1.ConditionFalse; {
		case known, promised:
			w = r.locate(pod, w)
		case !kube.OptsIn(pod):
			continue
		case status == "":
			due = append(due, pod)
			continue
		case alone():
			continue
		default:
			w, err = r.arm(pod)
			if w.Cgroup == "" {
				problems, pause = append(problems, err), soon
				continue
			}
		}
		// A lease that has run out begins anew, under a higher number.
		if status != corev1.ConditionFalse && (!known || w.end.StageAt(now()) != lease.Kill) {
			w.end = granted
		}
		if status != corev1.ConditionTrue || w.end != granted {
			due = append(due, pod)
		}
		wards[pod.UID] = w
	}
	// Nothing is promised before the disk and the watchdog have it.
	err = r.commit(ctx, wards)
	if err == nil && len(due) > 0 {
		pause = soon
		err = r.announce(ctx, due, list.ResourceVersion, granted)
	}
	if err == nil {
		r.declareSafe()
	} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		problems = append(problems, err)
	}
	r.opts.Report(errors.Join(problems...))
	return pause
}

func (r *renewer) declareSafe() {
	if !wakeup.Closed(r.safe) {
		close(r.safe)
	}
}

// read lists the pods that opt in or once did, as a quorum of the store has them now.
func (r *renewer) read(ctx context.Context) (list *corev1.PodList, err error) {
	if r.client == nil {
		if r.client, err = r.opts.Connect(); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readWithin)
	defer cancel()
	// With no resource version, a server that lags does not answer.
	options := metav1.ListOptions{FieldSelector: r.ownPods(), LabelSelector: optedIn}
	list, err = r.client.Pods(kube.AllNamespaces).List(ctx, options)
	for uid, w := range r.wards() {
		if err == nil && w.gone == 0 && !lists(list.Items, uid) { // perhaps it has only lost its label
			options.LabelSelector = ""
			list, err = r.client.Pods(kube.AllNamespaces).List(ctx, options)
			break
		}
	}
	if err != nil {
		return nil, err
	}
	list.Items = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return kube.Forced(&pod) })
	return list, nil
}

func lists(pods []corev1.Pod, uid types.UID) bool {
	return slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.UID == uid })
}

// forgetAbsent ends the leases of pods that are gone, and in time drops them.
func forgetAbsent(wards map[types.UID]ward, pods []corev1.Pod, at lease.Instant) {
	for uid, w := range wards {
		switch {
		case lists(pods, uid):
			w.gone = 0
		case w.gone == 0:
			w.end, w.gone = 0, at
		case at > w.gone.Add(remember) && !w.Cgroup.exists():
			delete(wards, uid)
			continue
		}
		wards[uid] = w
	}
}

// alone reports whether no other node could take a pod over. A lease would then only stop it
// while the API restarts. In doubt it waits, as a pod without a lease is never replaced.
func (r *renewer) alone(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	nodes, err := r.client.Nodes().List(ctx, metav1.ListOptions{Limit: 2})
	return err != nil || len(nodes.Items) < 2
}

// arm returns a ward with no cgroup unless the pod's processes are seen to be in one that can be barred.
func (r *renewer) arm(pod *corev1.Pod) (ward, error) {
	w := r.locate(pod, ward{})
	if w.Cgroup != "" && len(w.Cgroup.processes()) > 0 {
		if err := w.Cgroup.write("pids.max", w.Limit); err != nil {
			return ward{}, fmt.Errorf("the pod %s has no lease: %w", w.Name, err)
		}
		return w, nil
	}
	if kube.PodReady(pod) {
		return ward{}, fmt.Errorf("the pod %s has no lease, as it does not run in a cgroup of its own with the pids controller; "+
			"the kubelet and the runtime must use one cgroup driver", w.Name)
	}
	return ward{}, nil
}

// locate follows a pod's cgroup, which is made anew after a reboot.
func (r *renewer) locate(pod *corev1.Pod, w ward) ward {
	w.Name = pod.Namespace + "/" + pod.Name
	if !w.Cgroup.exists() {
		if found := r.cgroups.find(pod.UID); found != "" {
			w.Cgroup = found
		}
	}
	if limit := w.Cgroup.limit(); limit != "" && limit != barred {
		w.Limit = limit
	} else if w.Limit == "" {
		w.Limit = "max"
	}
	return w
}

// commit puts leases into effect, once the disk and the watchdog have them.
func (r *renewer) commit(ctx context.Context, wards map[types.UID]ward) error {
	ends, lasting := map[cgroup]lease.End{}, map[types.UID]ward{}
	for uid, w := range wards {
		if w.Cgroup != "" && (w.gone == 0 || w.Cgroup.exists()) {
			ends[w.Cgroup] = w.end
		}
		lasting[uid] = ward{Name: w.Name, Cgroup: w.Cgroup, Limit: w.Limit}
	}
	var unsaved error
	if !maps.Equal(lasting, r.saved) {
		unsaved = disk.Save(r.recordFile(), record{format, lasting})
	}
	if unsaved == nil {
		r.saved = lasting
	} else { // a full disk admits no new pod, and costs the others nothing
		known := r.wards()
		for uid, w := range wards {
			if _, old := known[uid]; !old {
				delete(wards, uid)
				delete(ends, w.Cgroup)
			}
		}
	}
	if err := r.watchdog.watch(ctx, ends); err != nil {
		return fmt.Errorf("no pod's lease is renewed: %w", err)
	}
	r.mu.Lock()
	r.pods = wards
	r.mu.Unlock()
	wakeup.Raise(r.armed)
	return unsaved
}

// announce writes to each pod how it stands. Writing over a revoked lease takes that back:
// the write fails if the pod has been deleted since, and the deletion if the write comes first.
// The store's revision is the fencing number.
func (r *renewer) announce(ctx context.Context, pods []*corev1.Pod, revision string, granted lease.End) error {
	writing, cancel := context.WithTimeout(ctx, readWithin)
	defer cancel()
	wards, at := r.wards(), now()
	failures := make([]error, len(pods))
	wakeup.All(pods, func(i int, pod *corev1.Pod) {
		w, armed := wards[pod.UID]
		condition := corev1.PodCondition{Type: kube.PodLeased, Status: corev1.ConditionUnknown, Reason: "NotArmed",
			Message: "It gets a lease once it runs, in a cluster with more than one node."}
		if armed {
			condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, "Armed", "Its node stops it when cut off."
		}
		var number map[string]string
		if kube.PodCondition(pod, kube.PodLeased).Status == "" || armed && w.end.StageAt(at) == lease.Kill {
			number = map[string]string{kube.FenceAnnotation: revision}
		}
		failures[i] = r.client.SetPodConditions(writing, pod, number, condition)
	})
	for i, pod := range pods {
		if w, armed := wards[pod.UID]; armed && failures[i] == nil {
			w.end = granted
			wards[pod.UID] = w
		}
	}
	return errors.Join(append(failures, r.commit(ctx, wards))...)
}
