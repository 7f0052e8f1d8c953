package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"drover/internal/lab/kubelab"
)

// The load. Each client-go writer has a connection of its own, so that every API
// server has some.
const (
	clientGoWriters = 3
	clientGoPause   = 50 * time.Millisecond
	kubectlPause    = 250 * time.Millisecond
	// writeTimeout only ends a write that hangs for good: a short one would hide that.
	writeTimeout = time.Minute
)

// Load is some writers that each create one ConfigMap after another: some with
// client-go, and one with kubectl. None tries a write again.
type Load struct {
	admin *kubelab.Client
	stop  func()

	mu       sync.Mutex
	writers  []*writer
	acked    []string
	failures []error
}

type writer struct {
	count   int
	last    time.Time // of its last success
	longest time.Duration
}

// Reading is what the writers have met since the last one.
type Reading struct {
	Acknowledged int
	Failures     []error
	// The longest time between two successes of one writer. kubectl's includes the start of a process.
	Gap, KubectlGap time.Duration
}

// Write starts a load.
func (p *Plane) Write() (*Load, error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	l := &Load{admin: p.Admin, stop: func() { cancel(); running.Wait() }}
	start := func(pause time.Duration, create func(ctx context.Context, name string) error) {
		w := &writer{last: time.Now()}
		l.writers = append(l.writers, w)
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				name := "written-" + strings.ToLower(rand.Text())
				attempt, cancel := context.WithTimeout(ctx, writeTimeout)
				if err := create(attempt, name); err == nil || ctx.Err() == nil {
					l.note(w, name, err)
				}
				cancel()
			}
		})
	}
	for range clientGoWriters {
		client, err := coreClient(p.Admin.Config())
		if err != nil {
			l.stop()
			return nil, err
		}
		start(clientGoPause, func(ctx context.Context, name string) error {
			made := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
			return client.Post().Namespace("default").Resource("configmaps").Body(made).Do(ctx).Error()
		})
	}
	start(kubectlPause, func(ctx context.Context, name string) error {
		_, err := p.Admin.Kubectl(ctx, "create", "configmap", name)
		return err
	})
	return l, nil
}

// coreClient is what client-go's typed client of core/v1 wraps.
func coreClient(config *rest.Config) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(config)
}

func (l *Load) note(w *writer, name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failures = append(l.failures, fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err))
		return
	}
	l.acked = append(l.acked, name)
	w.count, w.longest, w.last = w.count+1, max(w.longest, time.Since(w.last)), time.Now()
}

// Read waits until every writer has succeeded in a write that began after the
// call, and begins the next reading.
func (l *Load) Read(ctx context.Context) (Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*writeTimeout)
	defer cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	want := map[*writer]int{}
	for _, w := range l.writers {
		want[w] = w.count + 2
	}
	for slices.ContainsFunc(l.writers, func(w *writer) bool { return w.count < want[w] }) {
		if ctx.Err() != nil {
			return Reading{}, fmt.Errorf("a writer does not succeed: %w", errors.Join(append(l.failures, ctx.Err())...))
		}
		l.mu.Unlock()
		time.Sleep(clientGoPause)
		l.mu.Lock()
	}
	reading := Reading{Failures: l.failures}
	for i, w := range l.writers {
		reading.Acknowledged += w.count
		if i < clientGoWriters {
			reading.Gap = max(reading.Gap, w.longest)
		} else {
			reading.KubectlGap = w.longest
		}
		w.count, w.longest = 0, 0
	}
	l.failures = nil
	return reading, nil
}

// Stop ends the writing.
func (l *Load) Stop() { l.stop() }

// Lost ends the writing, and lists the acknowledged objects that the API lacks.
func (l *Load) Lost(ctx context.Context) (lost []string, of int, err error) {
	l.stop()
	listed, err := l.admin.Kubectl(ctx, "get", "configmaps", "--output=name")
	stored := map[string]bool{}
	for name := range strings.FieldsSeq(listed) {
		stored[strings.TrimPrefix(name, "configmap/")] = true
	}
	return slices.DeleteFunc(slices.Clone(l.acked), func(name string) bool { return stored[name] }), len(l.acked), err
}
