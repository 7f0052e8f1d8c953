// Package failover finds the nodes that have died, takes their pods out of the Services,
// and has them replaced.
//
// There is no leader whose death would have to be waited out. A few members each judge by
// their own evidence, and write only over the version of an object that they have read.
package failover

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	// judges is how many members do the work.
	judges = 3
	// readEvery is how often the kubelets' reports are read.
	readEvery = time.Second
	// callWithin ends a request whose server has died.
	callWithin = 3 * time.Second
	// waryFor is how long the ways to the nodes take to open, once most answer again.
	waryFor = 2 * time.Second
)

// Members are drover's nodes, as the keeper sees them.
type Members struct {
	Heard     []string // the names of their Nodes, in the same order everywhere
	Addresses []netip.Addr
}

// Options are what a Controller needs of its node.
type Options struct {
	Node     string
	Members  func() Members
	PeerPort uint16 // which the members' firewalls leave open to each other
	// Knock opens a TCP connection, and drops it.
	Knock func(ctx context.Context, address string) error
	Event notice.Recorder
	Log   *slog.Logger
}

// Controller is one member's.
type Controller struct {
	client *kube.Client
	opts   Options

	releasing sync.Mutex // keeps the pods of one node from overtaking each other

	mu      sync.Mutex // guards the rest, and what it says of a subject
	api     contact
	crowded time.Time // when most nodes were last silent
	nodes   map[types.UID]*subject
}

// subject is a node that is being judged.
type subject struct {
	stop context.CancelFunc
	news chan struct{} // its verdict may have changed

	// Under the Controller's lock:
	node     *corev1.Node
	evidence evidence
	trouble  string
}

// New makes a Controller. Nothing runs yet.
func New(client *kube.Client, opts Options) *Controller {
	return &Controller{client: client, opts: opts, nodes: map[types.UID]*subject{}}
}

func (c *Controller) rank() int { return slices.Index(c.opts.Members().Heard, c.opts.Node) }

func (c *Controller) isJudge() bool {
	rank := c.rank()
	return rank >= 0 && rank < judges
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if c.isJudge() {
			c.judge(ctx)
		}
		wakeup.Sleep(ctx, knockEvery)
	}
}

// judge works for as long as this member is among the judges.
func (c *Controller) judge(ctx context.Context) {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		running.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		clear(c.nodes)
		c.api = contact{}
	}()
	changed := make(chan struct{}, 1)
	nodes := kube.NewMirror(c.client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Trim: func(n *corev1.Node) {
		n.Annotations, n.Status = nil, corev1.NodeStatus{Addresses: n.Status.Addresses, DaemonEndpoints: n.Status.DaemonEndpoints}
	}})
	running.Go(func() { nodes.Run(ctx) })
	running.Go(func() {
		for wakeup.Sleep(ctx, readEvery) {
			c.readReports(ctx)
		}
	})
	for c.isJudge() && wakeup.Wait(ctx, changed, readEvery) {
		c.follow(ctx, &running, nodes.List())
	}
}

// follow gives each node its two goroutines, so that none waits for another's trouble.
func (c *Controller) follow(ctx context.Context, running *sync.WaitGroup, nodes []*corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gone := maps.Clone(c.nodes)
	for _, node := range nodes {
		delete(gone, node.UID)
		s := c.nodes[node.UID]
		if s == nil {
			ctx, stop := context.WithCancel(ctx) //nolint:gosec // the subject keeps it
			s = &subject{stop: stop, news: make(chan struct{}, 1)}
			c.nodes[node.UID] = s
			running.Go(func() { c.keepKnocking(ctx, s) })
			running.Go(func() { c.tend(ctx, s) })
		}
		s.node = node
		s.evidence.drain(kube.Drained(node), time.Now())
		if mark := kube.DownOf(node); mark != s.evidence.mark {
			s.evidence.marked(mark, time.Now())
			wakeup.Raise(s.news)
		}
	}
	for uid, s := range gone {
		s.stop()
		delete(c.nodes, uid)
	}
}

// readReports asks a quorum, as a watch that has stalled would look like silence.
func (c *Controller) readReports(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callWithin)
	defer cancel()
	asked := time.Now()
	list, err := c.client.Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
	if err != nil {
		return // the contact grows old
	}
	reports := map[string]coordinationv1.LeaseSpec{}
	for _, item := range list.Items {
		reports[item.Name] = item.Spec
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, s := range c.nodes {
		if r := reports[s.node.Name]; r.RenewTime != nil && r.LeaseDurationSeconds != nil {
			// A kubelet renews after a quarter of the duration.
			s.evidence.read(r.RenewTime.Time, time.Duration(*r.LeaseDurationSeconds)*time.Second/4, c.api, now)
		}
	}
	c.api = c.api.after(asked, now)
	for _, s := range c.nodes {
		c.alert(s)
	}
}

// alert wakes a node's goroutine if it may have work. The lock is held.
func (c *Controller) alert(s *subject) {
	if e := s.evidence; e.mark != kube.NothingDown || e.doubted() || e.mute(c.api) {
		wakeup.Raise(s.news)
	}
}

// view is one node's case at one moment.
type view struct {
	evidence
	setting
	node   *corev1.Node
	others []*corev1.Node
}

func (c *Controller) view(s *subject) view {
	members := c.opts.Members()
	c.mu.Lock()
	defer c.mu.Unlock()
	v := view{evidence: s.evidence, node: s.node}
	var all []evidence
	for _, other := range c.nodes {
		all = append(all, other.evidence)
		if other != s {
			v.others = append(v.others, other.node)
		}
	}
	if mostAreSilent(all, c.api) {
		c.crowded = time.Now()
	}
	v.setting = setting{api: c.api, outnumbered: 2*len(members.Heard) <= len(members.Addresses), wary: time.Since(c.crowded) < waryFor}
	return v
}

// Trouble says which nodes are down and what waits for them, or is nil. One judge speaks for all.
func (c *Controller) Trouble() error {
	if c.rank() != 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var texts []string
	for _, s := range c.nodes {
		if s.trouble != "" {
			texts = append(texts, s.trouble)
		}
	}
	if len(texts) == 0 {
		return nil
	}
	slices.Sort(texts)
	return errors.New(summary(texts))
}
