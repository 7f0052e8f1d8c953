package worker

import (
	"context"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/worker/protocol"
)

// newHandlers answers all that the keeper may ask of a worker that has a config.
func (s *server) newHandlers(ctx context.Context, set *balancer.Set) protocol.Handlers {
	h := protocol.Handlers{}
	protocol.Nodes.Handle(h, order(func(nodes []balancer.Node) {
		set.SetNodes(nodes)
		s.dns.SetNodes(dnsNodes(nodes))
	}))
	protocol.Replicas.Handle(h, order(s.setReplicas))
	protocol.Overrides.Handle(h, order(set.SetOverrides))
	protocol.CutBackend.Handle(h, order(set.CutBackend))
	protocol.Cut.Handle(h, order(func(ips []netip.Addr) {
		for _, ip := range ips {
			set.Cut(ip)
		}
	}))
	protocol.Retire.Handle(h, order(func(r protocol.Retirement) {
		set.Kernel().Stop() // before the answer, upon which the next worker takes over
		go s.retire(ctx, set, time.Duration(r.GraceMillis)*time.Millisecond)
	}))
	protocol.Kernel.Handle(h, func(orders protocol.KernelOrders) (protocol.KernelState, error) {
		return s.kernel.obey(set.Kernel(), orders)
	})

	protocol.Status.Handle(h, question(func() []balancer.Status { return status(set) }))
	protocol.Stats.Handle(h, question(func() []api.PoolStats {
		return slices.DeleteFunc(set.Stats(), func(p api.PoolStats) bool { return p.Name == privateName })
	}))
	protocol.DNSStats.Handle(h, question(s.dns.Stats))
	protocol.Scanned.Handle(h, question(set.Scanned))
	protocol.Goroutines.Handle(h, question(runtime.NumGoroutine))
	return h
}

// order handles a request that has no answer, and cannot fail.
func order[Request any](obey func(Request)) func(Request) (protocol.Nothing, error) {
	return func(request Request) (protocol.Nothing, error) {
		obey(request)
		return protocol.Nothing{}, nil
	}
}

// question handles a request that only asks.
func question[Value any](answer func() Value) func(protocol.Nothing) (Value, error) {
	return func(protocol.Nothing) (Value, error) { return answer(), nil }
}
