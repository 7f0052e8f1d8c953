package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/dns"
	"drover/internal/version"
	"drover/internal/wakeup"
)

// privateName names the balancer behind the private listener. No config can.
const privateName = "(self-check)"

// server is the worker process.
type server struct {
	log     *slog.Logger
	exit    context.CancelCauseFunc
	events  chan api.Event
	changed chan struct{}
	kernel  kernelWorker

	mu          sync.Mutex
	set         *balancer.Set // nil before the first configure
	dns         *dns.Server   // made together with set
	stopWatcher context.CancelFunc
	services    []config.Service
	replicas    []api.Location
}

var errRetired = errors.New("retired")

// Serve is the body of the worker process. It returns when the worker has
// retired or its keeper is gone.
func Serve(ctx context.Context, log *slog.Logger) error {
	control, err := child.Keeper()
	if err != nil {
		return err
	}
	ctx, exit := context.WithCancelCause(ctx)
	s := &server{log: log, exit: exit, events: make(chan api.Event, 256), changed: make(chan struct{}, 1)}
	go func() { exit(s.receive(ctx, control)) }()
	<-ctx.Done()
	if set := s.balancers(); set != nil {
		set.Close()
	}
	if err := context.Cause(ctx); !errors.Is(err, errRetired) && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (s *server) receive(ctx context.Context, control *net.UnixConn) error {
	sockets := map[config.Endpoint]*os.File{}
	buf, oob := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	for {
		n, oobn, _, _, err := control.ReadMsgUnix(buf, oob)
		if err != nil {
			return err
		}
		var h header
		if err := json.Unmarshal(buf[:n], &h); err != nil || h.Version != protocolVersion {
			return fmt.Errorf("this worker speaks protocol %d, which its keeper does not", protocolVersion)
		}
		fd, ok := passedFD(oob[:oobn])
		if !ok {
			s.log.Warn("a request of the keeper was lost for want of a file descriptor", "op", h.Op)
			continue
		}
		if h.Op == opSocket {
			if old := sockets[h.Endpoint]; old != nil {
				old.Close()
			}
			sockets[h.Endpoint] = os.NewFile(uintptr(fd), h.Endpoint.Addr.String())
			continue
		}
		if h.Op == opLocker {
			s.kernel.equip(fd)
			continue
		}
		stream, err := child.Conn(fd)
		if err != nil {
			continue // the keeper sees its stream end
		}
		if h.Op != opConfigure {
			go s.handle(ctx, h.Op, stream)
			continue
		}
		respond(stream, func(su setup) (greeting, error) { return s.configure(su, sockets) })
		for _, file := range sockets {
			file.Close()
		}
		clear(sockets)
	}
}

func passedFD(oob []byte) (int, bool) {
	messages, err := unix.ParseSocketControlMessage(oob)
	if err != nil || len(messages) != 1 {
		return 0, false
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return 0, false
	}
	return fds[0], true
}

func respond[Request, Value any](stream net.Conn, do func(Request) (Value, error)) {
	defer stream.Close()
	var (
		request Request
		a       answer[Value]
	)
	err := json.NewDecoder(stream).Decode(&request)
	if err == nil {
		a.Value, err = do(request)
	}
	if err != nil {
		a.Error = err.Error()
	}
	_ = json.NewEncoder(stream).Encode(a) // the keeper has given up waiting
}

func (s *server) handle(ctx context.Context, op operation, stream net.Conn) {
	set := s.balancers()
	switch {
	case set == nil:
		stream.Close()
	case op == opWatch:
		s.watch(ctx, set, stream)
	case op == opStatus:
		respond(stream, func(nothing) ([]balancer.Status, error) { return status(set), nil })
	case op == opNodes:
		respond(stream, func(nodes []balancer.Node) (nothing, error) {
			set.SetNodes(nodes)
			s.dns.SetNodes(dnsNodes(nodes))
			return nothing{}, nil
		})
	case op == opOverrides, op == opCutBackend, op == opStats, op == opScanned:
		handleBackends(set, op, stream)
	case op == opDNSStats:
		respond(stream, func(nothing) (api.DNSStats, error) { return s.dns.Stats(), nil })
	case op == opGoroutines:
		respond(stream, func(nothing) (int, error) { return runtime.NumGoroutine(), nil })
	case op == opReplicas:
		respond(stream, func(replicas []api.Location) (nothing, error) {
			s.setReplicas(replicas)
			return nothing{}, nil
		})
	case op == opKernel:
		respond(stream, func(o kernelOrders) (nothing, error) { return nothing{}, s.kernel.obey(set.Kernel(), o) })
	case op == opCut:
		respond(stream, func(ips []netip.Addr) (nothing, error) {
			for _, ip := range ips {
				set.Cut(ip)
			}
			return nothing{}, nil
		})
	case op == opRetire:
		respond(stream, func(r retirement) (nothing, error) {
			set.Kernel().Stop() // before the answer, upon which the next worker takes over
			go s.retire(ctx, set, time.Duration(r.GraceMillis)*time.Millisecond)
			return nothing{}, nil
		})
	default:
		respond(stream, func(json.RawMessage) (nothing, error) {
			return nothing{}, fmt.Errorf("this worker does not know the operation %q", op)
		})
	}
}

func (s *server) balancers() *balancer.Set {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.set
}

func (s *server) configure(su setup, sockets map[config.Endpoint]*os.File) (greeting, error) {
	cfg, err := config.Parse(su.Bundle, su.Base)
	if err != nil {
		return greeting{}, err
	}
	if su.NoExec {
		disarm(cfg.Balancers)
	}
	cfg = su.Kubernetes.Extend(cfg)
	s.mu.Lock()
	if s.set == nil {
		s.dns = s.newDNS(su)
		s.set = balancer.New(balancer.Options{
			Log: s.log, SelfCheckPort: su.SelfCheck.Port, SelfCheckToken: su.SelfCheck.Token,
			Event: func(kind, subject, message string) {
				wakeup.Offer(s.events, api.Event{Kind: kind, Subject: subject, Message: message})
			},
			Changed: func() { wakeup.Raise(s.changed) },
		})
	}
	set := s.set
	s.services = cfg.Services
	s.mu.Unlock()
	private := config.Balancer{
		Name: privateName, Balance: config.RoundRobin,
		Listen: []config.Listen{{Endpoint: config.Endpoint{Protocol: config.TCP, Addr: su.Private}}},
	}
	set.SetNodes(su.Nodes)
	s.dns.SetNodes(dnsNodes(su.Nodes))
	set.SetOverrides(su.Overrides)
	set.SetAddresses(cfg.Addresses)
	set.Hint(su.Scanned)
	set.Inherit(su.Vetoes)
	set.SetKubernetesNodes(kubernetesNodes(su.Kubernetes))
	s.setReplicas(su.Replicas)
	defer wakeup.Raise(s.changed)
	err = set.Apply(append(slices.Clone(cfg.Balancers), private), sockets)
	return greeting{version.String()}, errors.Join(err, s.dns.Apply(cfg, sockets))
}

func status(set *balancer.Set) []balancer.Status {
	return slices.DeleteFunc(set.Status(), func(b balancer.Status) bool { return b.Name == privateName })
}

// watch streams news until the next watcher comes.
func (s *server) watch(ctx context.Context, set *balancer.Set, stream net.Conn) {
	defer stream.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.mu.Lock()
	if s.stopWatcher != nil {
		s.stopWatcher()
	}
	s.stopWatcher = cancel
	s.mu.Unlock()

	var last news
	for encoder := json.NewEncoder(stream); ; {
		reach := map[string]Reach{}
		for _, b := range set.Status() {
			reach[b.Name] = Reach{b.Checked, b.Reachable}
		}
		next := news{Reach: reach, Warnings: s.dns.Warnings(), Vetoes: set.Vetoes()}
		same := maps.Equal(reach, last.Reach) && slices.Equal(next.Warnings, last.Warnings) &&
			maps.EqualFunc(next.Vetoes, last.Vetoes, slices.Equal)
		if !same && encoder.Encode(next) != nil {
			return
		}
		last = next
		for changed := false; !changed; {
			select {
			case <-ctx.Done():
				wakeup.Raise(s.changed) // in case this watcher took its successor's signal
				return
			case <-s.changed:
				changed = true
			case event := <-s.events:
				if encoder.Encode(news{Event: &event}) != nil {
					return
				}
			}
		}
	}
}

func (s *server) retire(ctx context.Context, set *balancer.Set, grace time.Duration) {
	if grace > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, grace)
		defer cancel()
	}
	s.drain(ctx, set)
	s.exit(errRetired)
}
