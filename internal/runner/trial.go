package runner

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"drover/internal/config"
	"drover/internal/runner/guard"
)

// sample is the Launch of a service's first replica, for judging it.
func (r *Runner) sample(s config.Service) *guard.Launch {
	key := Key{Service: s.Name, Version: s.Version}
	return &guard.Launch{Service: s.Name, Workload: s.Workload, Node: r.opts.Node, Folders: r.folders(key, s.Data), Private: r.private(s.Workload)}
}

// Break is a service that works under a drover with no sandbox, and would not under this one.
type Break struct {
	Service string
	Cause   string // one printable line
	// Container is set if it is a container's check that would fail. Else the
	// service is a process that needs to be root.
	Container bool
}

// Breaks judges a config, and the replicas that an older drover runs of it in the
// same data folder. It changes nothing, but it runs the checks of containers.
// One that has not ended with ctx counts as sound.
func Breaks(ctx context.Context, opts Options, cfg *config.Config) []Break {
	r := &Runner{opts: opts}
	r.Configure(cfg)
	keys := keysIn(filepath.Join(opts.DataDir, replicasDir))
	breaks := make([]Break, len(cfg.Services))
	var judging sync.WaitGroup
	for i, s := range cfg.Services {
		launches := r.present(s, keys)
		judging.Go(func() {
			var causes []string
			if s.Sandboxed() {
				causes = needsOf(append(launches, r.sample(s)))
			} else if s.Image != "" {
				causes = r.failingChecks(ctx, launches)
			}
			breaks[i] = Break{s.Name, oneLine(strings.Join(causes[:min(len(causes), 3)], ", and ")), s.Image != ""}
		})
	}
	judging.Wait()
	return slices.DeleteFunc(breaks, func(b Break) bool { return b.Cause == "" })
}

// present returns the Launches of the service's replicas on this node.
func (r *Runner) present(s config.Service, keys []Key) (launches []*guard.Launch) {
	for _, key := range keys {
		if key.Service != s.Name || key.Version != s.Version {
			continue
		}
		l := r.sample(s)
		l.Index, l.Folders = key.Index, r.folders(key, s.Data)
		rec, _ := readRecord(l.Folders.Own) // without it, the variables are empty
		l.Ports, l.Host, l.Peers, l.Count = rec.Ports, rec.Replica.Host, rec.Replica.Peers, rec.Replica.Count
		launches = append(launches, l)
	}
	return launches
}

func needsOf(launches []*guard.Launch) []string {
	for _, l := range launches {
		if needs := l.NeedsOfRoot(); len(needs) > 0 {
			return needs
		}
	}
	return nil
}

func (r *Runner) failingChecks(ctx context.Context, launches []*guard.Launch) []string {
	for _, l := range launches {
		if check := l.Workload.Check; check == nil || check.Kind != config.CheckCommand || !passesCheck(l.Folders.Own) {
			continue
		}
		l.Address = r.opts.Address()
		if failure := l.TryCheck(ctx); failure != nil {
			return []string{fmt.Sprintf("its check passes on the node, but not in the container (%v)", failure)}
		}
	}
	return nil
}

// passesCheck asks the guard in dir what its keeper last told it.
func passesCheck(dir string) bool {
	l, _ := dial(dir, func() {})
	if l == nil {
		return false
	}
	defer l.close()
	l.awaitReport(adoptPatience)
	report, _ := l.state()
	return report.Ready()
}
