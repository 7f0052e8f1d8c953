package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/lab/podlab"
	"drover/internal/lab/traffic"
	"drover/internal/wakeup"
)

// What a power cut may cost, in seconds.
const (
	failingLimit = 3.0
	medianLimit  = 25.0
	readyLimit   = 45.0
)

const callEvery = 200 * time.Millisecond

var cuts = flag.Int("cuts", 10, "how many power cuts the trial power-cuts makes")

// A caller on each node without the label quiet asks the Service web and cluster DNS, and notes when it began each request.
const callers = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: caller}
spec:
  selector: {matchLabels: {app: caller}}
  template:
    metadata: {labels: {app: caller}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: quiet, operator: DoesNotExist}]}]
      containers:
        - name: app
          image: %[1]s
          command:
            - sh
            - -c
            - |
              note() { grep -q "$2" && echo "$began $1 true" || echo "$began $1 false"; }
              while usleep %[3]d; do
                read began _ </proc/uptime
                printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 2 $WEB_SERVICE_HOST 80 | note service web- &
                busybox timeout 2 nslookup -type=a web.default.svc.cluster.local | note dns $WEB_SERVICE_HOST &
              done >>/journal/calls
          volumeMounts: [{name: journal, mountPath: /journal}]
      volumes: [{name: journal, hostPath: {path: %[2]s}}]
`

// witnessed is a cluster with the StatefulSet db.
type witnessed struct {
	*podlab.Witness
	lab     *podlab.Lab
	web     netip.AddrPort
	callers int
}

func newWitnessed(ctx context.Context, l *podlab.Lab) (*witnessed, error) {
	c, err := l.Found(ctx, nil, l.Machines...)
	if err != nil {
		return nil, err
	}
	if err := c.AwaitNodes(ctx, len(l.Machines)); err != nil {
		return nil, err
	}
	witness, err := l.NewWitness(ctx)
	return &witnessed{Witness: witness, lab: l}, err
}

// newCalled adds the Deployment web, and its callers.
func newCalled(ctx context.Context, l *podlab.Lab) (*witnessed, error) {
	w, err := newWitnessed(ctx, l)
	if err != nil {
		return nil, err
	}
	w.web, err = w.Deploy(ctx, "web", len(l.Machines))
	if err != nil {
		return nil, err
	}
	w.callers = len(l.Machines)
	return w, w.Apply(ctx, fmt.Sprintf(callers, podlab.AppImage, w.Journal, callEvery.Microseconds()))
}

// uptime is the callers' clock, in seconds.
func uptime() (seconds float64) {
	text, _ := os.ReadFile("/proc/uptime") // the lab has read far more of /proc
	_, _ = fmt.Sscan(string(text), &seconds)
	return seconds
}

// callFromOutside notes requests to the LoadBalancer as the callers do theirs.
func (w *witnessed) callFromOutside(ctx context.Context) error {
	journal, err := os.OpenFile(w.Journal+"/calls", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer journal.Close()
	var calls sync.WaitGroup
	defer calls.Wait()
	for wakeup.Sleep(ctx, callEvery/4) {
		calls.Go(func() {
			began := uptime()
			_, err := traffic.Client{From: w.Host, To: w.web, Timeout: 2 * time.Second}.Get()
			fmt.Fprintf(journal, "%.2f balancer %t\n", began, err == nil)
		})
	}
	return nil
}

// lastFailures says for each kind of request how long after a time the last one began that failed.
// Each of these kinds must have had an answer.
func (w *witnessed) lastFailures(since float64, kinds ...string) (map[string]float64, error) {
	lines, err := w.Lines("calls")
	last, answered := map[string]float64{}, map[string]bool{}
	for _, line := range lines {
		var began float64
		var kind string
		var ok bool
		if _, err := fmt.Sscan(line, &began, &kind, &ok); err != nil || began < since {
			continue // one that is being written
		}
		answered[kind] = answered[kind] || ok
		if !ok {
			last[kind] = max(last[kind], began-since)
		}
	}
	if slices.ContainsFunc(kinds, func(kind string) bool { return !answered[kind] }) {
		err = errors.Join(err, fmt.Errorf("not every kind of request was answered: %v", answered))
	}
	return last, err
}

// powerCuts cuts the power of each node in turn.
func powerCuts(ctx context.Context, l *podlab.Lab) error {
	w, err := newCalled(ctx, l)
	results := map[string][]float64{}
	for run := 0; err == nil && run < *cuts; run++ {
		m := l.Machines[run%len(l.Machines)]
		var r map[string]float64
		if r, err = w.cut(ctx, m); err == nil {
			fmt.Printf("power-cuts: %s: the last failed request began after %.1f s (LoadBalancer), %.1f s (Service), %.1f s (DNS); "+
				"ready after %.1f s (Deployment), %.1f s (StatefulSet)\n", m.Name, r["balancer"], r["service"], r["dns"], r["web"], r["db"])
			for _, measure := range []string{"balancer", "service", "dns", "web", "db"} {
				results[measure] = append(results[measure], r[measure])
			}
			err = m.PowerOn(ctx)
		}
	}
	if err != nil {
		return err
	}
	missed := []error{w.Verify()}
	for _, measure := range slices.Sorted(maps.Keys(results)) {
		median, worst := harness.Median(results[measure]), slices.Max(results[measure])
		fmt.Printf("power-cuts: %s: median %.1f s, worst %.1f s\n", measure, median, worst)
		isPods := measure == "web" || measure == "db"
		if isPods && (median > medianLimit || worst > readyLimit) || !isPods && worst >= failingLimit {
			missed = append(missed, fmt.Errorf("%s misses its target", measure))
		}
	}
	return errors.Join(missed...)
}

// cut leaves the machine off, and returns the seconds that each thing took.
func (w *witnessed) cut(ctx context.Context, m *podlab.Machine) (map[string]float64, error) {
	if err := w.Settle(ctx, m, "web", "db"); err != nil {
		return nil, err
	}
	if err := w.awaitRedundancy(ctx); err != nil {
		return nil, err
	}
	calling, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var running sync.WaitGroup
	var failures [4]error
	running.Go(func() { failures[0] = w.callFromOutside(calling) })
	began := uptime()
	apps, ready := []string{"web", "db"}, make([]float64, 2)
	running.Go(func() { failures[1] = m.PowerOff() })
	wakeup.All(apps, func(i int, app string) {
		failures[2+i] = w.AwaitElsewhere(ctx, app, m)
		ready[i] = uptime() - began
	})
	hangUp()
	running.Wait()
	result, err := w.lastFailures(began, "balancer", "service", "dns")
	result["web"], result["db"] = ready[0], ready[1]
	return result, errors.Join(append(failures[:], err)...)
}

// awaitRedundancy waits until the cluster has recovered so far that it can lose any node.
func (w *witnessed) awaitRedundancy(ctx context.Context) error {
	if _, err := w.AwaitPods(ctx, "app=caller", w.callers); err != nil {
		return err
	}
	return podlab.Await(ctx, "DNS pods on two nodes", func() error { return spread(ctx, w.Cluster, podlab.DNSPods) })
}
