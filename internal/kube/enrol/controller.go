package enrol

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

const (
	lookEvery, callTimeout = time.Second, 10 * time.Second
	// complainAfter lets a Node catch up with its kubelet's request.
	complainAfter = 15 * time.Second
	// deniedFor is how long a denial stays for the worker to read.
	deniedFor = 5 * time.Second
)

// Options set up Run.
type Options struct {
	Setup
	Kubernetes *config.Kubernetes
	Floating   []netip.Addr
	Members    func() map[string]netip.Addr // by their names
	// Report gets what is wrong with the nodes, or nil.
	Report func(error)
	Log    *slog.Logger
}

type controller struct {
	Options
	client *kube.Client
	// since is when each request was first seen as it is now, by this node's clock.
	since map[version]time.Time
}

type version struct {
	uid     types.UID
	decided bool
}

// Run works until ctx ends. Every member does, and none leads: each write is conditional.
func Run(ctx context.Context, client *kube.Client, options Options) {
	defer options.Report(nil)
	changed := make(chan struct{}, 1)
	requests := kube.NewMirror(client.SigningRequests(), kube.MirrorOptions[*request]{Changed: changed})
	nodes := kube.NewMirror(client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: trimNode})
	mirrors := kube.Mirrors{requests, nodes}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { mirrors.Run(ctx) })
	c := &controller{Options: options, client: client}
	w := world{kubernetes: options.Kubernetes, floating: options.Floating}
	if chain, err := cert.ParseCertsPEM(options.APICertificate); err == nil {
		w.api = chain[0]
	}
	for wakeup.Wait(ctx, changed, lookEvery) {
		w.members, w.nodes = map[string]netip.Addr{}, nodes.List()
		for name, address := range options.Members() {
			w.members[kube.NodeName(name)] = address
		}
		if mirrors.Current() && len(w.members) > 0 {
			options.Report(summary(append(c.round(ctx, w, requests.List()), reported(w.nodes)...)))
		}
	}
}

func trimNode(node *corev1.Node) {
	node.Labels, node.Status = nil, corev1.NodeStatus{Addresses: node.Status.Addresses}
	maps.DeleteFunc(node.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, kube.ProblemAnnotation) })
}

// round decides what it can, and says which nodes wait in vain. A serving request that it
// refuses stays open, so that it passes once its cause is gone, or an administrator approves it.
func (c *controller) round(ctx context.Context, w world, requests []*request) (problems []string) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	slices.SortStableFunc(requests, func(a, b *request) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	since, refused := map[version]time.Time{}, map[string]error{}
	for _, r := range requests {
		v := version{r.UID, len(r.Status.Conditions) > 0}
		if since[v] = c.since[v]; since[v].IsZero() {
			since[v] = time.Now()
		}
		age := time.Since(since[v])
		switch node := strings.TrimPrefix(r.Spec.Username, kube.NodeUser); {
		case isJoin(r) && !v.decided:
			c.decideJoin(ctx, w, r)
		case isJoin(r) && isSpent(w, r, age):
			_ = c.client.Delete(ctx, r, r.UID) // else the next round does
		case isServing(r) && v.decided:
			delete(refused, node) // only its latest request counts
		case isServing(r):
			delete(refused, node)
			if err := w.judgeServing(r); err == nil {
				c.decide(ctx, r, nil)
			} else if age > complainAfter && w.node(node) != nil {
				refused[node] = err
			}
		}
	}
	c.since = since
	for _, node := range slices.Sorted(maps.Keys(refused)) {
		problems = append(problems, node+": its kubelet gets no certificate, which `kubectl logs` and `exec` need: "+refused[node].Error())
	}
	return problems
}

// decideJoin reads the Nodes afresh, as the mirror may lack one that has just come.
func (c *controller) decideJoin(ctx context.Context, w world, r *request) {
	list, err := c.client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	w.nodes = nil
	for i := range list.Items {
		w.nodes = append(w.nodes, &list.Items[i])
	}
	c.decide(ctx, r, w.judgeJoin(r))
}

// isSpent reports whether a join's request need no longer hold its name.
func isSpent(w world, r *request, decidedFor time.Duration) bool {
	if len(r.Status.Certificate) > 0 {
		return w.node(strings.TrimPrefix(r.Name, JoinRequest(""))) != nil
	}
	return r.Status.Conditions[0].Type == certificatesv1.CertificateDenied && decidedFor > deniedFor
}

func (c *controller) decide(ctx context.Context, r *request, refusal error) {
	decision := certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "drover"}
	if refusal != nil {
		decision.Type, decision.Message = certificatesv1.CertificateDenied, refusal.Error()
	}
	if c.client.Decide(ctx, r, decision) == nil { // else another member was first, or the next round does it
		c.Log.Info("decided on a certificate", "request", r.Name, "user", r.Spec.Username, "decision", decision.Type, "reason", decision.Message)
	}
}

// reported lists what the nodes' agents say is wrong.
func reported(nodes []*corev1.Node) (problems []string) {
	for _, node := range nodes {
		for _, topic := range slices.Sorted(maps.Keys(node.Annotations)) {
			problems = append(problems, fmt.Sprintf("%s: %.600s", node.Name, node.Annotations[topic]))
		}
	}
	return problems
}

func summary(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(phrase.AtMost(3, problems), "; "))
}
