package plane

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

const (
	// silence is how long a leader, which renews its lease every second, must not have done so.
	silence   = 2 * time.Second
	lookEvery = 200 * time.Millisecond
)

// Processes gives the process ID of a program on each node, by the node's name. It is 0
// where none runs, or the node is down.
type Processes map[string]int

// FreeLease ends the lease of a program's leader once that is gone, so that a successor
// need not wait for it to run out. It works until ctx ends.
func FreeLease(ctx context.Context, client *kube.Client, program string, processes func() Processes, log *slog.Logger) {
	leases := client.Leases(metav1.NamespaceSystem)
	changed := make(chan struct{}, 1)
	stored := kube.NewMirror(leases, kube.MirrorOptions[*coordinationv1.Lease]{Fields: "metadata.name=" + program, Changed: changed})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { stored.Run(ctx) })
	var last renewal
	for wakeup.Wait(ctx, changed, lookEvery) {
		for _, lease := range stored.List() {
			if !last.abandoned(lease, processes(), time.Now()) {
				continue
			}
			freed := lease.DeepCopy()
			freed.Spec.HolderIdentity = new("")
			attempt, cancel := context.WithTimeout(ctx, callTimeout)
			_, err := leases.Update(attempt, freed, metav1.UpdateOptions{}) // which fails if it has been renewed
			cancel()
			if err == nil {
				log.Info("freed the lease of a leader that is gone", "program", program, "holder", *lease.Spec.HolderIdentity)
			}
		}
	}
}

// A renewal is a version of a lease, with what was known when it was first seen.
type renewal struct {
	version string
	seen    time.Time
	pid     int // of its holder
}

// abandoned needs two signs: the leader is silent, and its process is gone. A busy machine
// or an election in the store gives only the first, and a stalled keeper only the second.
func (r *renewal) abandoned(lease *coordinationv1.Lease, processes Processes, now time.Time) bool {
	pid, known := processes.of(lease)
	if lease.ResourceVersion != r.version {
		*r = renewal{lease.ResourceVersion, now, pid}
	}
	if r.pid == 0 { // the news of a start may come after its first renewal
		r.pid = pid
	}
	return known && now.Sub(r.seen) >= silence && (pid == 0 || pid != r.pid)
}

// of finds a lease's holder, which calls itself HOSTNAME_UUID. A node's name is its short host name.
func (p Processes) of(lease *coordinationv1.Lease) (pid int, known bool) {
	if lease.Spec.HolderIdentity == nil {
		return 0, false
	}
	holder := *lease.Spec.HolderIdentity
	host, _, _ := strings.Cut(holder[:max(strings.LastIndex(holder, "_"), 0)], ".")
	for name, pid := range p {
		if strings.EqualFold(name, host) {
			return pid, true
		}
	}
	return 0, false
}
