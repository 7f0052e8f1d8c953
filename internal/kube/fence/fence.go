// Package fence runs a node's pods that opt in under a lease. It reads from a quorum, again
// and again, that each may go on, and stops one for which it cannot. So the other nodes may
// replace such a pod once they have revoked its lease and waited.
//
// It stops a pod through the pod's cgroup, which needs neither the kubelet nor the runtime,
// and bars that cgroup, so that neither can start the pod again. A watchdog does the same if
// this process is dead or frozen.
package fence

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"drover/internal/disk"
	"drover/internal/kube"
	"drover/internal/lease"
	"drover/internal/wakeup"
)

const (
	// tick is how often the clock is read. A timer would not count a suspension.
	tick = 100 * time.Millisecond
	// remember is how long a pod that is gone stays barred, for a kubelet that reads an old list.
	remember = 10 * time.Minute
	format   = 1
)

// Options are what a Fence needs of its node.
type Options struct {
	Node     string // the name of the Node
	StateDir string // survives a reboot
	RunDir   string // does not
	Cgroups  string // where they are mounted
	// Connect returns a client with the kubelet's rights, and with connections of its own.
	Connect func() (*kube.Client, error)
	// Report gets what keeps a pod from its lease, or nil. It must not block.
	Report func(error)
	Log    *slog.Logger
}

// Fence is one node's.
type Fence struct {
	opts     Options
	cgroups  hierarchy
	watchdog *watchdog
	safe     chan struct{}
	armed    chan struct{} // a pod has been added

	mu   sync.Mutex // guards pods. Nothing waits for a disk or the network under it.
	pods map[types.UID]ward
}

// ward is a pod that others may count on this node to stop.
type ward struct {
	Name   string `json:"name"`
	Cgroup cgroup `json:"cgroup"`
	Limit  string `json:"limit"` // of its processes, when it is not barred

	end  lease.End
	gone lease.Instant // when it was found to be; 0 if it was not
}

// record is what a reboot must not forget.
type record struct {
	Format int                `json:"format"`
	Pods   map[types.UID]ward `json:"pods"`
}

func (f *Fence) recordFile() string { return filepath.Join(f.opts.StateDir, "fence.json") }

// Open takes over the pods of the Fence before it, with what is left of their leases.
func Open(opts Options) (*Fence, error) {
	f := &Fence{opts: opts, cgroups: hierarchy(opts.Cgroups), safe: make(chan struct{}), armed: make(chan struct{}, 1)}
	var saved record
	if err := disk.Load(f.recordFile(), format, &saved); err != nil {
		return nil, fmt.Errorf("cannot tell which pods run under a lease; if the file cannot be repaired, remove it while the API answers: %w", err)
	}
	var ends map[cgroup]lease.End
	f.watchdog, ends = findWatchdog(opts.RunDir, f.cgroups)
	f.pods = map[types.UID]ward{}
	barrable := true
	for uid, w := range saved.Pods {
		if w.Cgroup.exists() {
			w.end = ends[w.Cgroup]
		} else {
			barrable = false
		}
		f.pods[uid] = w
	}
	if barrable {
		close(f.safe)
	}
	return f, nil
}

// Safe is closed once the kubelet may start. After a reboot there is no cgroup to bar, and
// an API server without a quorum may still list a pod that has been replaced.
func (f *Fence) Safe() <-chan struct{} { return f.safe }

// Run works until ctx ends. It leaves the pods to the watchdog, and to the next Fence.
func (f *Fence) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { f.keepRenewing(ctx) })
	stages := map[types.UID]lease.Stage{}
	for {
		stages = f.enforce(stages)
		pause := tick
		if len(stages) == 0 {
			pause = wakeup.Never
		}
		if !wakeup.Wait(ctx, f.armed, pause) {
			return
		}
	}
}

func (f *Fence) wards() map[types.UID]ward {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.pods)
}

// enforce does what each lease's stage demands, and returns the stages.
func (f *Fence) enforce(before map[types.UID]lease.Stage) map[types.UID]lease.Stage {
	stages, at := map[types.UID]lease.Stage{}, now()
	var lapsed, regained []string
	for uid, w := range f.wards() {
		stage := w.end.StageAt(at)
		stages[uid] = stage
		switch {
		case stage == lease.Held:
			if w.Cgroup.unbar(w.Limit) {
				regained = append(regained, w.Name)
			}
		case stage == lease.Kill:
			w.Cgroup.bar()
		case before[uid] != lease.Stop:
			w.Cgroup.signalFirsts(syscall.SIGTERM)
		}
		if stage != lease.Held && before[uid] == lease.Held && w.gone == 0 && w.Cgroup.exists() {
			lapsed = append(lapsed, w.Name)
		}
	}
	f.tell("stopping pods, as their leases were not renewed", lapsed)
	f.tell("pods have their leases again, and may start", regained)
	return stages
}

// tell does not wait for the log, whose reader may be frozen.
func (f *Fence) tell(message string, pods []string) {
	if len(pods) > 0 {
		slices.Sort(pods)
		go f.opts.Log.Warn(message, "pods", strings.Join(pods, " "))
	}
}
