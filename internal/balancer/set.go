// Package balancer spreads connections over healthy backends. A Set joins the
// layers beneath it, each of which knows only those listed before it:
//
//	loop       epoll, timers and sockets
//	pool       backends, their health, and the choice among them
//	discovery  config entries -> the members of a pool
//	dial       a connection to some backend, retried and hedged
//	accept     a loop for each core, and the listeners on them
//	tcp        the relay: one protocol, as an accept.Service
//	greet      PROXY headers and TLS, in front of another service
//	site       the rules of mode http
//	httpstd    HTTP/2 and gRPC, by the standard library
//	httploop   HTTP/1.1, as an accept.Service
//	udp        datagrams, on a loop of their own
//	kernel     packets forwarded by eBPF, ahead of all these
package balancer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"drover/internal/api"
	"drover/internal/balancer/accept"
	"drover/internal/balancer/discovery"
	"drover/internal/balancer/kernel"
	"drover/internal/balancer/tcp"
	"drover/internal/balancer/udp"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
	"drover/internal/shortage"
)

// Options are the surroundings of a Set. All may be left out. The functions are
// called from any goroutine, and may call no method of the Set but Status.
type Options struct {
	Log *slog.Logger
	// A connection from loopback with this source port is sent the token and
	// closed. It reaches no backend and is not counted.
	SelfCheckPort  uint16
	SelfCheckToken []byte
	// Event reports what happened to the balancer that subject names.
	Event notice.Recorder
	// Changed says that Status has changed in more than its counters. It must
	// be cheap.
	Changed func()
}

// Node is a member of the cluster, as a possible backend.
type Node = discovery.Node

// ErrStopped is returned by Apply after Drain or Close.
var ErrStopped = errors.New("the balancers have been stopped")

// Set is all the balancers of a process.
type Set struct {
	options   Options
	names     *discovery.Names
	scans     *discovery.Scans
	shortages *shortage.Monitor
	kernel    *kernel.Path
	// These two are written under mu, and may be read without it.
	balancers atomic.Pointer[[]*balancer]
	server    atomic.Pointer[accept.Server] // nil before the first Apply
	udp       atomic.Pointer[udp.Server]    // likewise; nil until a balancer needs it

	mu          sync.Mutex
	sources     discovery.Sources
	overrides   []api.Override
	vetoes      Vetoes // of an earlier worker
	listeners   map[config.Endpoint]*accept.Listener
	windingDown bool
	stopped     bool
}

// New returns a Set with no balancers.
func New(options Options) *Set {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Event == nil {
		options.Event = func(notice.Kind, string, string) {}
	}
	if options.Changed == nil {
		options.Changed = func() {}
	}
	s := &Set{options: options}
	s.shortages = shortage.NewMonitor(func(kind shortage.Kind) {
		warning := kind.Warning()
		options.Event(warning.Code.Kind(), "", warning.Message)
		options.Changed()
	}, options.Changed)
	s.balancers.Store(new([]*balancer))
	s.kernel = kernel.New(kernel.Options{Log: options.Log, Event: options.Event})
	s.names = discovery.NewNames(discovery.SystemResolver(), s.rediscover)
	s.scans = discovery.NewScans(discovery.ScanOptions{Changed: s.rediscover, Event: options.Event})
	s.sources = discovery.Sources{Answer: s.names.Answer, Records: s.names.Records, Scanned: s.scans.Answer}
	return s
}

// Apply starts or reloads the balancers. Established connections, health and
// counters carry over, and those of a balancer that is gone run to their end.
//
// The sockets stay the caller's, and may be closed once Apply has returned. An
// endpoint without one is skipped. If a socket cannot be used, the error names
// it, and everything else is still applied.
//
// The first call starts a loop for each core, and raises GOMAXPROCS a little.
func (s *Set) Apply(configs []config.Balancer, sockets map[config.Endpoint]*os.File) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return ErrStopped
	}
	if err := s.startLoops(); err != nil {
		return err
	}
	old := *s.balancers.Load()
	configs = withRoutes(configs)
	next := make([]*balancer, len(configs))
	for i, c := range configs {
		if at := slices.IndexFunc(old, func(b *balancer) bool { return b.name == c.Name }); at >= 0 {
			next[i] = old[at]
		} else {
			next[i] = newBalancer(s, c.Name)
			next[i].routeOf = c.RouteOf
		}
		if s.windingDown {
			c = woundDown(c)
		}
		next[i].config = c
		next[i].poolless.Store(len(c.Backends) == 0 && (c.Routes != nil || c.Mode == config.ModeHTTP))
	}
	s.sources.Balancers = configsOf(next)
	s.scans.Follow(s.sources.Balancers)
	s.balancers.Store(&next)
	s.discover()
	err := errors.Join(s.listen(next, sockets), s.listenUDP(next, sockets))
	for _, b := range old {
		if !slices.Contains(next, b) {
			b.retireHTTP()
			b.pool.Close()
		}
	}
	return err
}

func (s *Set) startLoops() error {
	if s.server.Load() != nil {
		return nil
	}
	server, err := accept.Start(accept.Options{
		Loops:       claimCores(),
		SelfCheck:   health.SelfCheck{Port: s.options.SelfCheckPort, Token: s.options.SelfCheckToken},
		SelfChecker: tcp.Answer(s.options.SelfCheckToken),
		Shortage:    s.shortages.Note,
	})
	s.server.Store(server)
	return err
}

// claimCores returns how many loops to run, and gives the Go scheduler room beside
// them. With no idle P, the process's other goroutines would queue behind busy
// loops, and the runtime would keep moving loops between threads.
func claimCores() int {
	const spare = 2
	procs := runtime.GOMAXPROCS(0)
	loops := min(procs, runtime.NumCPU())
	runtime.GOMAXPROCS(max(procs, loops+spare))
	return loops
}

// SetNodes feeds the backends of kind nodes. A balancer with such backends is
// not Checked before the first call.
func (s *Set) SetNodes(nodes []Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources.Nodes = slices.SortedFunc(slices.Values(nodes), func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Addr.Compare(b.Addr))
	})
	s.sources.NodesKnown = true
	s.discover()
}

// SetReplicas feeds the backends of kind service.
func (s *Set) SetReplicas(replicas []api.Location) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources.Replicas = replicas
	if slices.ContainsFunc(s.sources.Balancers, followsReplicas) {
		s.discover()
	}
}

func followsReplicas(b config.Balancer) bool {
	return slices.ContainsFunc(b.Backends, func(entry config.Backend) bool { return entry.Kind == config.BackendService })
}

// discover brings every pool up to date. The caller holds s.mu.
func (s *Set) discover() {
	s.names.Follow(s.sources.Balancers)
	for _, b := range *s.balancers.Load() {
		b.update(s.sources.Find(b.config))
	}
	s.tellKernel()
	s.options.Changed()
}

// Cut resets, on both sides, all connections whose local address is ip.
func (s *Set) Cut(ip netip.Addr) {
	ip = ip.Unmap().WithZone("")
	if server := s.udp.Load(); server != nil {
		server.CutAddress(ip)
	}
	if count := s.reset(func(c accept.Conn) bool { return c.LocalAddr().Addr() == ip }); count > 0 {
		s.options.Log.Info("reset the connections to an address", "address", ip, "connections", count)
	}
}

func (s *Set) reset(match func(accept.Conn) bool) int {
	if server := s.server.Load(); server != nil {
		return server.Reset(match)
	}
	return 0
}

// Drain stops accepting for good, and returns when the last connection has ended
// or ctx ends.
func (s *Set) Drain(ctx context.Context) {
	s.stopListening((*accept.Listener).Retire)
	if server := s.udp.Load(); server != nil {
		wait := server.StopReading()
		defer wait(ctx)
	}
	if server := s.server.Load(); server != nil {
		server.Wait(ctx)
	}
}

// Close resets the connections that are left, and ends all that the Set runs.
func (s *Set) Close() {
	s.kernel.Stop()
	s.stopListening((*accept.Listener).Close)
	s.names.Close()
	s.scans.Close()
	if server := s.udp.Load(); server != nil {
		server.Stop()
	}
	for _, b := range *s.balancers.Load() {
		b.pool.Close()
	}
	if server := s.server.Load(); server != nil {
		server.Stop()
	}
}
