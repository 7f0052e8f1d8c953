// Package worker is the process that carries traffic: the balancers, their checks and DNS.
package worker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/dns"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// privateName names the balancer behind the private listener. No config can.
const privateName = "(self-check)"

// worker is the process. It has its parts from the first Configure on, and only then
// answers anything else.
type worker struct {
	log    *slog.Logger
	keeper protocol.Line
	// confined is false under a keeper that is too old for that, in an upgrade. The worker
	// then has that keeper's rights and asks for nothing, until the next keeper replaces it.
	confined bool
	exit     context.CancelCauseFunc
	handlers protocol.Handlers
	takers   protocol.Takers
	sockets  map[config.Endpoint]*os.File // for the next Configure

	set    *balancer.Set
	dns    *dns.Server
	kernel kernelWorker
	news
	replicas
}

var errRetired = errors.New("retired")

// Serve is the body of the worker process. It returns when the worker has
// retired or its keeper is gone.
func Serve(ctx context.Context, log *slog.Logger) error {
	keeper, err := protocol.Keeper()
	if err != nil {
		return err
	}
	return serve(ctx, log, keeper, child.Confined())
}

func serve(ctx context.Context, log *slog.Logger, keeper protocol.Line, confined bool) error {
	ctx, exit := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { keeper.Close() })
	w := &worker{
		log: log, keeper: keeper, confined: confined, exit: exit,
		takers: protocol.Takers{}, sockets: map[config.Endpoint]*os.File{}, news: newNews(),
	}
	if confined {
		w.kernel.privileges = keptKernel{keeper}
		go w.noticeOutdated(ctx)
	}
	w.handlers = protocol.Handlers{
		protocol.Socket: w.takeSocket,
		protocol.Locker: w.kernel.equip,
		protocol.Configure.Name: func(_ protocol.Header, fd int) { // in turn with the sockets
			protocol.Configure.Respond(fd, func(setup protocol.Setup) (protocol.Nothing, error) {
				return protocol.Nothing{}, w.configure(ctx, setup)
			})
			for _, file := range w.sockets {
				file.Close()
			}
			clear(w.sockets)
		},
	}
	exit(keeper.Serve(w.handlers))
	if w.set != nil {
		w.set.Close()
	}
	if err := context.Cause(ctx); !errors.Is(err, errRetired) && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (w *worker) takeSocket(h protocol.Header, fd int) {
	w.sockets[h.Endpoint].Close() // there is one if a Configure never came
	w.sockets[h.Endpoint] = os.NewFile(uintptr(fd), h.Endpoint.Addr.String())
}

func parse(setup protocol.Setup) (*config.Config, error) {
	if setup.Excerpt == nil {
		return config.Parse(setup.Bundle, setup.Base)
	}
	return setup.Excerpt.Parse(setup.Base)
}

func (w *worker) configure(ctx context.Context, setup protocol.Setup) error {
	cfg, err := parse(setup)
	if err != nil {
		return err
	}
	if setup.NoExec {
		disarm(cfg.Balancers)
	}
	if w.confined {
		delegateChecks(w.keeper, cfg)
	}
	cfg = setup.Kubernetes.Extend(cfg)
	if w.set == nil {
		w.open(ctx, setup)
	}
	defer wakeup.Raise(w.changed)
	if setup.WindDown {
		w.set.WindDown()
	}
	w.set.SetAddresses(cfg.Addresses)
	w.set.Hint(setup.Scanned)
	w.set.Inherit(setup.Vetoes)
	w.set.SetKubernetesNodes(kubernetesNodes(setup.Kubernetes))
	w.setServices(cfg.Services)
	for name, take := range w.takers {
		if value, known := setup.Inputs[name]; known {
			if _, err := take(value); err != nil {
				return err
			}
		}
	}
	private := config.Balancer{
		Name: privateName, Balance: config.RoundRobin,
		Listen: []config.Listen{{Endpoint: config.Endpoint{Protocol: config.TCP, Addr: setup.Private}}},
	}
	err = w.set.Apply(append(slices.Clone(cfg.Balancers), private), w.sockets)
	return errors.Join(err, w.dns.Apply(cfg, w.sockets))
}

// open makes the parts, and connects them to the keeper.
func (w *worker) open(ctx context.Context, setup protocol.Setup) {
	w.dns = dns.New(dns.Options{Log: w.log, SelfCheck: setup.SelfCheck, Event: w.event, Changed: func() { wakeup.Raise(w.changed) }})
	w.set = balancer.New(balancer.Options{
		Log: w.log, SelfCheckPort: setup.SelfCheck.Port, SelfCheckToken: setup.SelfCheck.Token,
		Event: w.event, Changed: func() { wakeup.Raise(w.changed) },
	})
	h := w.handlers
	protocol.Nodes.Follow(h, w.takers, w.setNodes)
	protocol.Replicas.Follow(h, w.takers, w.setReplicas)
	protocol.Overrides.Follow(h, w.takers, w.set.SetOverrides)

	protocol.CutBackend.Obey(h, w.set.CutBackend)
	protocol.Cut.Obey(h, func(ips []netip.Addr) {
		for _, ip := range ips {
			w.set.Cut(ip)
		}
	})
	protocol.Retire.Obey(h, func(r protocol.Retirement) {
		w.kernel.stop(w.set.Kernel()) // before the answer, upon which the next worker takes over
		go w.retire(ctx, time.Duration(r.GraceMillis)*time.Millisecond)
	})
	protocol.Kernel.Handle(h, func(orders protocol.KernelOrders) (protocol.Nothing, error) {
		defer w.set.Kernel().AwaitLoad() // an upgrade goes on only once this worker has the maps
		return protocol.Nothing{}, w.kernel.obey(w.set.Kernel(), orders)
	})

	protocol.Status.Tell(h, func() []balancer.Status {
		return slices.DeleteFunc(w.set.Status(), func(b balancer.Status) bool { return b.Name == privateName })
	})
	protocol.Stats.Tell(h, func() []api.PoolStats {
		return slices.DeleteFunc(w.set.Stats(), func(p api.PoolStats) bool { return p.Name == privateName })
	})
	protocol.DNSStats.Tell(h, w.dns.Stats)
	protocol.DNSClients.Tell(h, w.dns.Clients)
	protocol.Goroutines.Tell(h, runtime.NumGoroutine)
	h[protocol.Watch] = func(_ protocol.Header, fd int) { w.watch(ctx, fd) }
}

// retire stops all listeners at once, and waits for what they have taken.
func (w *worker) retire(ctx context.Context, grace time.Duration) {
	if grace > 0 {
		time.AfterFunc(grace, func() { w.exit(errRetired) })
	}
	var parts sync.WaitGroup
	parts.Go(func() { w.dns.Drain(ctx) })
	w.set.Drain(ctx)
	parts.Wait()
	w.exit(errRetired)
}
