package podlab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The machines share one kernel, so a file lock tells exactly whether another pod of one identity
// still runs: each takes its identity's lock when it starts, and holds it for life. As the first
// process of its container, httpd ignores SIGTERM.
const statefulSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db, drover/failover: "true"}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: %[1]s
          env: [{name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}]
          command:
            - sh
            - -c
            - |
              exec 9>>/journal/$HOSTNAME.lock
              flock -n 9 || echo "$HOSTNAME" >>/journal/overlaps
              until [ -s /fence/number ]; do usleep 100000; done
              echo "$HOSTNAME $UID $(cat /fence/number)" >>/journal/starts
              exec httpd -f -p 0.0.0.0:8080 -h /www
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10}
          volumeMounts: [{name: journal, mountPath: /journal}, {name: fence, mountPath: /fence}]
      volumes:
        - {name: journal, hostPath: {path: %[2]s}}
        - name: fence
          downwardAPI: {items: [{path: number, fieldRef: {fieldPath: "metadata.annotations['drover/fence']"}}]}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: db}}}
`

// lookWithin gives up on a request that went to a dead machine.
const lookWithin = 2 * time.Second

// Witness is the StatefulSet db, of three pods that opt in to failover, and the journal that they keep.
type Witness struct {
	*Cluster
	Journal string // a folder that all machines can write

	lab *Lab
}

// NewWitness starts the StatefulSet, and does not wait.
func (l *Lab) NewWitness(ctx context.Context) (*Witness, error) {
	w := &Witness{Cluster: l.cluster, Journal: filepath.Join(l.Dir(), "journal"), lab: l}
	if err := os.Mkdir(w.Journal, 0o755); err != nil {
		return nil, err
	}
	images := baseImages()
	image := images[slices.IndexFunc(images, func(i Image) bool { return i.Name == AppImage })]
	image.Name, image.Programs["/bin/flock"] = "lab.example/witness:1", "flock"
	if err := Each(l.Machines, func(m *Machine) error { return m.Import(ctx, image) }); err != nil {
		return nil, err
	}
	return w, w.Apply(ctx, fmt.Sprintf(statefulSet, image.Name, w.Journal))
}

// Lines reads a file of the journal. The file "starts" has a line for each start of a container.
func (w *Witness) Lines(file string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(w.Journal, file))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.Collect(strings.Lines(string(text))), err
}

// Settle waits until all nodes are well, and a machine has a pod of each app, with its lease. Each app has three.
func (w *Witness) Settle(ctx context.Context, m *Machine, apps ...string) error {
	if err := w.AwaitNodes(ctx, len(w.lab.Machines)); err != nil {
		return err
	}
	return Await(ctx, "pods on "+m.Name, func() error {
		var errs []error
		for _, app := range apps {
			errs = append(errs, w.bring(ctx, app, m))
		}
		return errors.Join(errs...)
	})
}

// bring deletes a pod that shares its node with another, so that its successor goes to the empty machine.
func (w *Witness) bring(ctx context.Context, app string, m *Machine) error {
	pods, err := w.Pods(ctx, "app="+app)
	if err != nil || len(pods) != 3 {
		return errors.Join(err, fmt.Errorf("%d pods of %s are ready", len(pods), app))
	}
	seen := map[string]bool{}
	for _, pod := range pods {
		if seen[pod.Spec.NodeName] && !slices.ContainsFunc(pods, onMachine(m)) {
			_, err := w.Kubectl(ctx, "delete", "pod", pod.Name, "--wait=false")
			return errors.Join(err, fmt.Errorf("%s has no pod of %s", m.Name, app))
		}
		seen[pod.Spec.NodeName] = true
		if pod.Labels["drover/failover"] == "true" && !holds(pod, "drover/Leased") {
			return fmt.Errorf("%s has no lease", pod.Name)
		}
	}
	return nil
}

func onMachine(m *Machine) func(corev1.Pod) bool {
	return func(pod corev1.Pod) bool { return pod.Spec.NodeName == m.Name }
}

// AwaitElsewhere waits until a workload's three pods are ready on other machines.
func (w *Witness) AwaitElsewhere(ctx context.Context, app string, m *Machine) error {
	return Await(ctx, "the pods of "+app+" to leave "+m.Name, func() error {
		ctx, cancel := context.WithTimeout(ctx, lookWithin)
		defer cancel()
		pods, err := w.Pods(ctx, "app="+app)
		if pods = slices.DeleteFunc(pods, onMachine(m)); err == nil && len(pods) < 3 {
			return fmt.Errorf("%d are ready elsewhere", len(pods))
		}
		return err
	})
}

// Verify fails if two pods of one identity have run at once, or a successor's fencing number is not higher.
func (w *Witness) Verify() error {
	overlaps, err := w.Lines("overlaps")
	if err != nil || len(overlaps) > 0 {
		return errors.Join(err, fmt.Errorf("%w: %q", ErrOverlap, overlaps))
	}
	starts, err := w.Lines("starts")
	type run struct {
		uid    string
		number int64
	}
	last := map[string]run{}
	for _, line := range starts {
		var name string
		var r run
		if _, err := fmt.Sscan(line, &name, &r.uid, &r.number); err != nil {
			return fmt.Errorf("the journal's line %q: %w", line, err)
		}
		if before := last[name]; r.number < before.number || r.number == before.number && r.uid != before.uid {
			return fmt.Errorf("%s started with the number %d after %d", name, r.number, before.number)
		}
		last[name] = r
	}
	return err
}

// ErrOverlap is what the lease is there to prevent.
var ErrOverlap = errors.New("two pods of one identity ran at once")
