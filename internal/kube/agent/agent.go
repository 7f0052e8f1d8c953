package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/child"
	"drover/internal/kube"
	"drover/internal/kube/drain"
	"drover/internal/kube/lb"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// lookEvery is how often the keeper is reported to.
const lookEvery = time.Second

type agent struct {
	log     *slog.Logger
	changed chan struct{} // the orders or the mirrors

	renewed chan struct{} // the setup or the credentials
	refused atomic.Bool   // see Report
	drainer atomic.Pointer[drain.Drainer]

	sending sync.Mutex
	out     *json.Encoder

	mu        sync.Mutex // guards the rest
	orders    orders
	report    Report // without warnings
	warnings  notice.Faults
	spreading bool // this node watches as the active spread controller
}

// orders is the keeper's latest word.
type orders struct {
	Setup
	Cluster
	credentials Credentials
	state       lb.State
}

// Serve works until the keeper closes in.
func Serve(ctx context.Context, log *slog.Logger, in io.Reader, out io.Writer) {
	a := &agent{log: log, out: json.NewEncoder(out)}
	a.changed, a.renewed = make(chan struct{}, 1), make(chan struct{}, 1)
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		for order := range child.Orders[Order](in) {
			a.receive(order)
		}
	}()
	for ctx.Err() == nil {
		a.connect(ctx)
	}
}

func (a *agent) receive(order Order) {
	next := a.current()
	if order.Setup != nil {
		next.Setup = *order.Setup
	}
	if order.Credentials != nil {
		next.credentials = *order.Credentials
	}
	if order.State != nil {
		next.state = *order.State
	}
	if order.Cluster != nil {
		next.Cluster = *order.Cluster
	}
	a.mu.Lock()
	a.orders = next
	a.mu.Unlock()
	wakeup.Raise(a.changed)
	if order.Setup != nil || order.Credentials != nil {
		wakeup.Raise(a.renewed)
	}
	if order.Call != nil {
		go a.reply(*order.Call)
	}
}

func (a *agent) current() orders {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.orders
}

// connect runs the controllers on one client, until the config changes, or more of the
// credentials than the token.
func (a *agent) connect(ctx context.Context) {
	o := a.current()
	var controllers sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	if o.Rules != nil && o.credentials.Digest == o.Digest { // else they are on their way
		client, err := a.newClient(o.credentials)
		a.warn(notice.KubernetesKubeconfig, err)
		if err == nil {
			defer client.Close()
			controllers.Go(func() { a.balance(ctx, client, o) })
			controllers.Go(func() { a.enrolNodes(ctx, client, o) })
			controllers.Go(func() { a.keepAddons(ctx, client, o) })
			controllers.Go(func() { a.failOver(ctx, client, o) })
			controllers.Go(func() { a.keepDraining(ctx, client) })
			controllers.Go(func() { a.keepSpread(ctx, client, o) })
			controllers.Go(func() { a.tendPlane(ctx, client, o) })
		} else {
			a.warn(notice.KubernetesUnreachable, nil)
			a.warn(notice.KubernetesStatus, nil)
			a.note(Report{})
		}
	}
	defer controllers.Wait()
	defer cancel()
	for wakeup.Wait(ctx, a.renewed, lookEvery) {
		a.sendReport()
		now := a.current()
		now.credentials.Token = o.credentials.Token
		if now.Digest != o.Digest || !reflect.DeepEqual(now.credentials, o.credentials) {
			return
		}
	}
}

func (a *agent) newClient(c Credentials) (client *kube.Client, err error) {
	if c.Problem != "" {
		return nil, errors.New(c.Problem)
	}
	token := func() string {
		a.mu.Lock()
		defer a.mu.Unlock()
		// A token for another server must not reach this one.
		if now := a.orders.credentials; now.Problem == "" && now.Access.Server == c.Access.Server {
			c.Token = now.Token
		}
		return c.Token
	}
	cfg, err := c.Access.Config(token, func() { a.refused.Store(true) })
	if err == nil {
		client, err = kube.New(cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", c.Kubeconfig, err)
	}
	return client, nil
}

func (a *agent) send(m Message) {
	a.sending.Lock()
	defer a.sending.Unlock()
	_ = a.out.Encode(m) // if the keeper is gone, reading tells
}

func (a *agent) event(kind notice.Kind, subject, message string) {
	a.send(Message{Event: &notice.Event{Kind: kind, Subject: subject, Message: message}})
}

// warn raises a warning, with an event when it is new, or for nil ends it.
func (a *agent) warn(code notice.Code, err error) (ended bool) {
	a.mu.Lock()
	_, raised := a.warnings[code]
	a.warnings = a.warnings.With(code, err)
	a.mu.Unlock()
	if err != nil && !raised {
		a.event(code.Kind(), "", err.Error())
	}
	return raised && err == nil
}

func (a *agent) note(r Report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report = r
}

func (a *agent) sendReport() {
	a.mu.Lock()
	report := a.report
	report.Refused = a.refused.Swap(false)
	report.Watching = report.Watching || a.spreading
	report.Warnings = a.warnings.Warnings()
	a.mu.Unlock()
	if drainer := a.drainer.Load(); drainer != nil {
		report.Drains = drainer.Progress()
	}
	a.send(Message{Report: &report})
}
