package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/lb"
	"drover/internal/wakeup"
)

// lookEvery is how often the kubeconfig is looked at, and the keeper is reported to.
const lookEvery = time.Second

// The codes of warnings.
const (
	warnKubeconfig  = "kubernetes-kubeconfig"
	warnUnreachable = "kubernetes-unreachable"
	warnStatus      = "kubernetes-status"
)

type agent struct {
	log     *slog.Logger
	changed chan struct{} // the orders or the mirrors

	sending sync.Mutex
	out     *json.Encoder

	mu        sync.Mutex // guards the rest
	orders    orders
	report    Report // without warnings
	warnings  map[string]string
	spreading bool // this node watches as the active spread controller
}

// orders is the keeper's latest word.
type orders struct {
	Setup
	Cluster
	cfg   *config.Config
	state lb.State
}

// Serve works until the keeper closes in.
func Serve(ctx context.Context, log *slog.Logger, in io.Reader, out io.Writer) error {
	a := &agent{log: log, out: json.NewEncoder(out), changed: make(chan struct{}, 1), warnings: map[string]string{}}
	decoder := json.NewDecoder(in)
	if err := a.receive(decoder); err != nil {
		return fmt.Errorf("this process is started by `drover run`, not by hand: %w", err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	go func() {
		for ctx.Err() == nil {
			if err := a.receive(decoder); err != nil {
				stop(err)
			}
		}
	}()
	for ctx.Err() == nil {
		a.connect(ctx)
	}
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (a *agent) receive(decoder *json.Decoder) error {
	var order Order
	err := decoder.Decode(&order)
	next := a.current()
	if err == nil && order.Setup != nil {
		next.Setup = *order.Setup
		next.cfg, err = config.Parse(next.Bundle, next.Base)
	}
	if err != nil {
		return err
	} else if next.cfg == nil || next.cfg.Kubernetes == nil {
		return errors.New("the config has no key kubernetes")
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
	return nil
}

func (a *agent) current() orders {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.orders
}

// connect runs the controllers on one client, until the config or the
// kubeconfig changes.
func (a *agent) connect(ctx context.Context) {
	o := a.current()
	file := o.cfg.Kubernetes.Kubeconfig.Watch()
	data := file.Bytes()
	var controllers sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	client, err := newClient(o, data)
	a.warn(warnKubeconfig, err)
	if err == nil {
		defer client.Close()
		controllers.Go(func() { a.balance(ctx, client, o) })
		controllers.Go(func() { a.keepSpread(ctx, client, o) })
	} else {
		a.warn(warnUnreachable, nil)
		a.warn(warnStatus, nil)
		a.note(Report{})
	}
	defer controllers.Wait()
	defer cancel()
	for wakeup.Sleep(ctx, lookEvery) {
		a.sendReport()
		// A kubeconfig that failed is tried again, as the files that it names may come later.
		if err != nil || a.current().Digest != o.Digest || !bytes.Equal(file.Bytes(), data) {
			return
		}
	}
}

func newClient(o orders, kubeconfig []byte) (*kube.Client, error) {
	k := o.cfg.Kubernetes
	if kubeconfig == nil {
		return nil, fmt.Errorf("waits for the kubeconfig %s, which is missing, empty or unreadable", k.Kubeconfig.Path)
	}
	credentials, err := kube.Load(kubeconfig, filepath.Dir(k.Kubeconfig.Path), k.Context)
	var client *kube.Client
	if err == nil && o.NoExec && credentials.ExecProvider != nil {
		err = errors.New("it gets its credentials from a command, and this node was started with --no-exec")
	} else if err == nil {
		client, err = kube.New(credentials)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", k.Kubeconfig.Path, err)
	}
	return client, nil
}

func (a *agent) send(m Message) {
	a.sending.Lock()
	defer a.sending.Unlock()
	_ = a.out.Encode(m) // if the keeper is gone, reading tells
}

func (a *agent) event(kind, subject, message string) {
	a.send(Message{Event: &api.Event{Kind: kind, Subject: subject, Message: message}})
}

// warn raises a warning, with an event when it is new, or for nil ends it.
func (a *agent) warn(code string, err error) (ended bool) {
	a.mu.Lock()
	_, raised := a.warnings[code]
	delete(a.warnings, code)
	if err != nil {
		a.warnings[code] = err.Error()
	}
	a.mu.Unlock()
	if err != nil && !raised {
		a.event(code, "", err.Error())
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
	report.Watching = report.Watching || a.spreading
	for _, code := range slices.Sorted(maps.Keys(a.warnings)) {
		report.Warnings = append(report.Warnings, api.Warning{Code: code, Message: a.warnings[code]})
	}
	a.mu.Unlock()
	a.send(Message{Report: &report})
}
