// Package worker is the process that carries traffic: the balancers, their checks and DNS.
package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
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
	"drover/internal/worker/protocol"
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
	set         *balancer.Set     // nil before the first configure
	dns         *dns.Server       // made together with set
	handlers    protocol.Handlers // likewise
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
		var h protocol.Header
		if err := json.Unmarshal(buf[:n], &h); err != nil || h.Version != protocol.Version {
			return fmt.Errorf("this worker speaks protocol %d, which its keeper does not", protocol.Version)
		}
		fd, ok := passedFD(oob[:oobn])
		if !ok {
			s.log.Warn("a request of the keeper was lost for want of a file descriptor", "op", h.Op)
			continue
		}
		if h.Op == protocol.Socket {
			if old := sockets[h.Endpoint]; old != nil {
				old.Close()
			}
			sockets[h.Endpoint] = os.NewFile(uintptr(fd), h.Endpoint.Addr.String())
			continue
		}
		if h.Op == protocol.Locker {
			s.kernel.equip(fd)
			continue
		}
		stream, err := child.Conn(fd)
		if err != nil {
			continue // the keeper sees its stream end
		}
		if h.Op != protocol.Configure.Name {
			go s.handle(ctx, h.Op, stream)
			continue
		}
		protocol.Configure.Respond(stream, func(su protocol.Setup) (protocol.Greeting, error) { return s.configure(ctx, su, sockets) })
		stream.Close()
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

func (s *server) handle(ctx context.Context, op protocol.Name, stream net.Conn) {
	defer stream.Close()
	s.mu.Lock()
	set, handlers := s.set, s.handlers
	s.mu.Unlock()
	switch {
	case set == nil:
	case op == protocol.Watch:
		s.watch(ctx, set, stream)
	default:
		handlers.Serve(op, stream)
	}
}

func (s *server) balancers() *balancer.Set {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.set
}

func (s *server) configure(ctx context.Context, su protocol.Setup, sockets map[config.Endpoint]*os.File) (protocol.Greeting, error) {
	cfg, err := config.Parse(su.Bundle, su.Base)
	if err != nil {
		return protocol.Greeting{}, err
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
		s.handlers = s.newHandlers(ctx, s.set)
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
	return protocol.Greeting{Version: version.String()}, errors.Join(err, s.dns.Apply(cfg, sockets))
}

func status(set *balancer.Set) []balancer.Status {
	return slices.DeleteFunc(set.Status(), func(b balancer.Status) bool { return b.Name == privateName })
}

// watch streams news until the next watcher comes.
func (s *server) watch(ctx context.Context, set *balancer.Set, stream net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.mu.Lock()
	if s.stopWatcher != nil {
		s.stopWatcher()
	}
	s.stopWatcher = cancel
	s.mu.Unlock()

	var last protocol.News
	for encoder := json.NewEncoder(stream); ; {
		reach := map[string]protocol.Reach{}
		for _, b := range set.Status() {
			reach[b.Name] = protocol.Reach{Checked: b.Checked, Reachable: b.Reachable}
		}
		next := protocol.News{Reach: reach, Warnings: s.dns.Warnings(), Vetoes: set.Vetoes()}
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
				if encoder.Encode(protocol.News{Event: &event}) != nil {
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
