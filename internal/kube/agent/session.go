package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"drover/internal/kube"
	"drover/internal/kube/lb"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	// gather lets a burst of changes become one write.
	gather = 100 * time.Millisecond
	// retryEvery is how often work that is left is looked at again.
	retryEvery = 500 * time.Millisecond
	// writerGrace is how long the node that wrote last has the work to itself.
	// Then the others step in, one in each turn.
	writerGrace, turn, maxTurns = 3 * time.Second, time.Second, 10
	// pendingFor lets another balancer serve a Service before drover tells it that there is no pool.
	pendingFor = 3 * time.Second
	// A watch that breaks and is soon back is not worth a warning.
	warnAfter = 2 * time.Second
)

// session is one unbroken watch of the API.
//
// Every node watches, and there is no leader. A watch may lag, so a session
// writes only over a State that cannot be newer than what it sees: one that it
// knew before it listed, or one of its own. To take over, a node lists again.
type session struct {
	*agent
	client *kube.Client
	setup  orders
	id     string
	basis  lb.Stamp

	services  *kube.Mirror[*corev1.Service] // these two may be nil
	slices    *kube.Mirror[*discoveryv1.EndpointSlice]
	nodes     *kube.Mirror[*corev1.Node]
	ingresses *ingresses
	mirrors   []mirror

	// These say since when the State with this stamp has left work undone.
	stamp             lb.Stamp
	dueSince, offered time.Time
	lost              time.Time         // since when the mirrors are not current; zero if they are
	written           map[string]string // the version of each Service that has been written over, by UID
}

type mirror interface {
	Run(context.Context)
	Synced() bool
	Err() error
}

// balance keeps the State and the Services' statuses current until ctx ends.
func (a *agent) balance(ctx context.Context, client *kube.Client, setup orders) {
	watchServices := true
	for ctx.Err() == nil && (watchServices || len(setup.Rules.NodeSelectors) > 0) {
		s := &session{agent: a, client: client, setup: setup, id: rand.Text(), basis: a.current().state.Stamp, written: map[string]string{}}
		s.openMirrors(watchServices)
		s.run(ctx)
		watchServices = watchServices && !s.barred()
	}
	if ctx.Err() == nil {
		a.warn(notice.KubernetesUnreachable, nil)
		a.warn(notice.KubernetesStatus, nil)
		a.note(Report{})
	}
}

// barred reports whether the Services cannot be read, and need not be. With no
// pool, they are watched only to tell those that wait for one.
func (s *session) barred() bool {
	return !s.hasPool() && s.services != nil && !s.services.Synced() && apierrors.IsForbidden(s.services.Err())
}

func (s *session) hasPool() bool { return s.setup.Rules.Kubernetes.ServesLoadBalancers() }

func (s *session) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, m := range s.mirrors {
		running.Go(func() { m.Run(ctx) })
	}
	for wakeup.Sleep(ctx, gather) && !s.barred() {
		retry := wakeup.Never
		if !s.hasPool() {
			retry = pendingFor
		}
		switch s.step(ctx) {
		case takeOver:
			return
		case unfinished:
			retry = retryEvery
		}
		wakeup.Wait(ctx, s.changed, retry)
	}
}

func (s *session) openMirrors(watchServices bool) {
	s.nodes = kube.NewMirror(s.client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: s.changed, Trim: func(n *corev1.Node) {
		n.Annotations, n.Status = nil, corev1.NodeStatus{Addresses: n.Status.Addresses, Conditions: n.Status.Conditions}
	}})
	s.mirrors = []mirror{s.nodes}
	if watchServices {
		s.services = kube.NewMirror(s.client.Services(kube.AllNamespaces), kube.MirrorOptions[*corev1.Service]{Changed: s.changed})
		s.mirrors = append(s.mirrors, s.services)
		s.watchIngresses()
	}
	if s.hasPool() {
		options := kube.MirrorOptions[*discoveryv1.EndpointSlice]{Changed: s.changed}
		if s.ingresses == nil { // only those can lead to a headless Service
			options.Labels = "!" + corev1.IsHeadlessService
		}
		s.slices = kube.NewMirror(s.client.EndpointSlices(kube.AllNamespaces), options)
		s.mirrors = append(s.mirrors, s.slices)
	}
}

type outcome int

const (
	settled outcome = iota
	unfinished
	takeOver
)

func (s *session) step(ctx context.Context) outcome {
	o, now := s.current(), time.Now()
	if !s.inTouch(now) {
		s.dueSince = time.Time{}
		return unfinished
	}
	view := lb.View{Nodes: s.nodes.List(), Members: o.Members, Overdue: now.Add(-pendingFor), Ingress: s.ingresses.view(o.SealKeys)}
	if s.services != nil {
		view.Services = s.services.List()
	}
	if s.slices != nil {
		view.Slices = s.slices.List()
	}
	next := lb.Plan(s.setup.Rules, view, o.state.Content)
	behind := o.state.Serial == 0 || !next.Equal(o.state.Content)
	s.note(Report{Watching: true, Behind: behind})
	var due []*corev1.Service
	var dueIngresses []*networkingv1.Ingress
	if !behind {
		due, dueIngresses = lb.Statuses(next, view.Services, o.Held, now), lb.IngressStatuses(next, view.Ingress, o.Held)
		s.ingresses.complain(ctx, o)
	}
	if !behind && len(due)+len(dueIngresses) == 0 || !o.Quorum || o.state.Format > lb.Format {
		s.dueSince = time.Time{}
		s.warn(notice.KubernetesStatus, nil)
		return settled
	}
	if s.dueSince.IsZero() || s.stamp != o.state.Stamp {
		s.stamp, s.dueSince, s.offered = o.state.Stamp, now, time.Time{}
	}
	switch {
	case o.state.Stamp != s.basis && o.state.Session != s.id:
		if now.Sub(s.dueSince) >= patience(o) {
			return takeOver
		}
	case !behind:
		s.writeStatuses(ctx, due, dueIngresses)
	case now.Sub(s.offered) >= time.Second:
		s.offered = now
		stamp := lb.Stamp{Serial: o.state.Serial + 1, Node: o.Node, Session: s.id, Unix: now.Unix()}
		s.send(Message{Proposal: &Proposal{Last: o.state.Stamp, Next: lb.State{Format: lb.Format, Stamp: stamp, Content: next}, Digest: s.setup.Digest}})
	}
	return unfinished
}

// patience is how long this node leaves the work to others.
func patience(o orders) time.Duration {
	wait := turn * time.Duration(min(max(slices.Index(o.Alive, o.Node), 0), maxTurns))
	if o.state.Node == o.Node {
		return 0
	} else if slices.Contains(o.Alive, o.state.Node) {
		return writerGrace + wait
	}
	return wait
}

// inTouch reports whether the mirrors are current, and tells of it when they are not.
func (s *session) inTouch(now time.Time) bool {
	var err error
	synced := true
	for _, m := range s.mirrors {
		err, synced = cmp.Or(err, m.Err()), synced && m.Synced()
	}
	if err == nil && synced {
		s.lost = (time.Time{})
		if s.warn(notice.KubernetesUnreachable, nil) {
			s.event(notice.KubernetesReached, "", "the Kubernetes API answers again")
		}
		return true
	}
	if s.lost.IsZero() {
		s.lost = now
	}
	if err != nil && now.Sub(s.lost) >= warnAfter {
		trouble := "cannot reach the Kubernetes API"
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			trouble = "the Kubernetes API refuses the kubeconfig's user"
		}
		s.note(Report{})
		s.warn(notice.KubernetesUnreachable, fmt.Errorf("%s, so what was last known keeps serving: %w", trouble, err))
	}
	return false
}
