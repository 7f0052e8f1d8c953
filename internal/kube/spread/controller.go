package spread

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

const (
	// LeaseName names the Lease that makes one controller of a cluster the active
	// one, wherever each of them runs.
	LeaseName = "drover-spread"
	// LeaseNamespace is where that Lease is.
	LeaseNamespace = "kube-system"

	// DefaultSettle is the usual Options.Settle.
	DefaultSettle = 10 * time.Second

	leaseDuration  = 15 * time.Second
	requestTimeout = 10 * time.Second
	// gather lets a burst of changes, such as a scale-up, arrive before a round.
	gather = 100 * time.Millisecond
)

// Options set up a Controller.
type Options struct {
	Name string // of this machine or pod, to show in the Lease
	// Settle is how long a workload and a node must have been ready for a pod to
	// be evicted from the one for the other.
	Settle time.Duration
	Log    *slog.Logger
}

// Status is how a controller is doing.
type Status struct {
	Active    bool
	Err       error     // why it cannot work
	Forbidden bool      // its user may not hold the Lease
	Problems  []Problem // known only to the active one
}

// Controller keeps the workloads of one cluster spread, while it holds the Lease.
type Controller struct {
	client  *kube.Client
	options Options
	lease   *kube.Lease

	mu                 sync.Mutex // guards the rest
	status             Status
	leaseErr, roundErr error
}

// New prepares a controller.
func New(client *kube.Client, options Options) *Controller {
	options.Settle = cmp.Or(options.Settle, DefaultSettle)
	c := &Controller{client: client, options: options}
	c.lease = &kube.Lease{
		Client: client, Namespace: LeaseNamespace, Name: LeaseName, Identity: options.Name + "_" + rand.Text()[:8], Duration: leaseDuration,
		Report: func(err error) { c.update(func() { c.leaseErr = err }) },
	}
	return c
}

// Run works, or stands by, until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.lease.Lead(ctx, c.lead) }

// Status is safe to call at any time.
func (c *Controller) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status
}

// update changes the status, and logs when trouble begins and ends.
func (c *Controller) update(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.status.Err
	edit()
	c.status.Err, c.status.Forbidden = cmp.Or(c.leaseErr, c.roundErr), apierrors.IsForbidden(c.leaseErr)
	switch {
	case c.status.Err != nil && (before == nil || apierrors.ReasonForError(before) != apierrors.ReasonForError(c.status.Err)):
		c.options.Log.Warn("cannot keep Kubernetes workloads spread", "error", c.status.Err)
	case c.status.Err == nil && before != nil:
		c.options.Log.Info("the Kubernetes API serves the spread controller again")
	}
}

// A term is one spell as the active controller.
type term struct {
	*Controller
	mirrors    *mirrors
	rebalancer *rebalancer
	memo       string // the rebalancer's attempts, as the Lease has them
	written    map[types.UID]written
	told       map[topic]time.Time
}

func (c *Controller) lead(ctx context.Context, memo string) {
	c.options.Log.Info("this is now the active spread controller", "identity", c.lease.Identity)
	defer c.options.Log.Info("this is no longer the active spread controller")
	c.update(func() { c.status.Active = true })
	defer c.update(func() { c.status.Active, c.status.Problems, c.roundErr = false, nil, nil })

	t := &term{
		Controller: c, mirrors: newMirrors(c.client), rebalancer: newRebalancer(c.options.Settle), memo: cmp.Or(memo, "{}"),
		written: map[types.UID]written{}, told: map[topic]time.Time{},
	}
	var attempts map[types.UID]attempt
	if err := json.Unmarshal([]byte(t.memo), &attempts); err != nil {
		c.options.Log.Warn("the Lease's record of earlier evictions is damaged, and starts afresh", "error", err)
	} else if attempts != nil {
		t.rebalancer.attempts = attempts
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { t.mirrors.run(ctx) })
	for ctx.Err() == nil {
		thought, again := t.round(ctx)
		select {
		case <-ctx.Done():
		case <-t.mirrors.changed:
		case <-again:
		}
		wakeup.Sleep(ctx, min(gather+4*thought, 5*time.Second)) // spares a core in a large, restless cluster
	}
}

// round decides and acts once. It returns the time spent deciding, and when to
// look again even if nothing changes.
func (t *term) round(ctx context.Context) (thought time.Duration, again <-chan time.Time) {
	if current, err := t.mirrors.current(); !current {
		t.rebalancer.forgetCalm()
		t.update(func() { t.roundErr = err })
		return 0, nil
	}
	now := time.Now()
	all := t.mirrors.objects()
	t.recall(all.pods)
	c := sortOut(all)
	next, obstacles := t.rebalancer.next(now, c)
	prices, problems := t.review(c, obstacles)
	thought = time.Since(now)

	err := t.writeCosts(ctx, prices, c.released)
	// Costs come first, and writing them may take long enough to outdate the move.
	if err == nil && next != nil && time.Since(now) < thought+time.Second {
		err = t.evict(ctx, c, next)
	}
	err = cmp.Or(err, t.saveAttempts(ctx))
	t.tell(ctx, problems)
	if ctx.Err() == nil {
		t.update(func() { t.status.Problems, t.roundErr = problems, err })
	}
	if len(c.workloads) > 0 || err != nil {
		again = time.After(min(min(time.Second, t.options.Settle)+20*thought, 10*time.Second))
	}
	return thought, again
}

// review lists the costs to write, and what is wrong with each workload.
func (t *term) review(c *cluster, obstacles map[*workload]string) (prices []price, problems []Problem) {
	for _, w := range c.workloads {
		report := func(reason Reason, message string) { problems = append(problems, Problem{w.ref, reason, message}) }
		if w.invalid != nil {
			report(Invalid, w.invalid.Error())
			continue
		}
		if key := c.unknownKey(w); key != "" && len(c.nodes) > 0 {
			report(Invalid, Annotation+" names the label "+key+", which no node has")
		}
		if obstacle := obstacles[w]; obstacle != "" {
			report(Uneven, obstacle)
		}
		wanted := c.prices(w)
		free := slices.DeleteFunc(slices.Clone(wanted), func(p price) bool { return t.contested(p.pod) })
		prices = append(prices, free...)
		if len(free) < len(wanted) {
			report(Contested, "another program keeps changing "+corev1.PodDeletionCost+" on its pods, so a scale-down may be uneven")
		}
	}
	return prices, problems
}
