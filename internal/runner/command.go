package runner

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/runner/guard"
	"drover/internal/runner/proc"
)

const (
	// settleTime is how long the balancers of all nodes get to hear that a
	// replica is leaving.
	settleTime = time.Second
	drainPoll  = 200 * time.Millisecond
)

// launch is what the guard should start next, or nil while the node has no address.
func (s *slot) launch() *guard.Launch {
	if l := s.draft(); l.Address.IsValid() {
		return l
	}
	return nil
}

func (s *slot) draft() *guard.Launch {
	w, opts := s.record.Replica, s.runner.opts
	return &guard.Launch{
		Service: s.key.Service, Index: s.key.Index, Workload: s.workload(), Fence: w.Fence, Ports: s.record.Ports,
		Node: opts.Node, Address: opts.Address(), Host: w.Host, Peers: w.Peers, Count: w.Count,
		Pin: w.Pin, AwaitsPin: w.AwaitsPin,
		Folders: s.runner.folders(s.key, s.workload().Data), Private: s.runner.private(s.workload()), Once: w.Once,
	}
}

// command tells the guard what it does not know yet.
func (s *slot) command(want *goal) (again time.Duration) {
	order := guard.Order{ReadyRun: s.ready.readyRun(), Stop: s.ordered.Stop || s.report.Stop}
	launch := s.launch()
	if want != nil && s.runner.halting.Load() {
		order.Lease = want.lease // it has all of its time to stop
	}
	switch {
	case order.Stop:
	case want == nil || s.runner.opts.NoExec || s.runner.halting.Load():
		if s.leaving.IsZero() {
			s.leaving = time.Now()
		}
		if order.Stop = s.drained(); !order.Stop {
			again = drainPoll
		}
	default:
		s.leaving, order.Lease = time.Time{}, want.lease
		again = s.revive(&order)
	}
	switch {
	case order.Stop && s.launched == nil:
		launch = s.draft() // a new guard needs it to tidy up
	case s.record.Replica.Workload == nil || launch == nil:
		// A lease belongs to the fencing number of the last Launch.
		if s.launched == nil || s.launched.Fence != s.record.Replica.Fence {
			order.Lease = 0
		}
		launch = s.launched
		if order.Stop = order.Stop || s.record.Replica.Workload == nil && s.report.Run == 0 && s.report.Phase != ""; order.Stop && launch == nil {
			launch = s.draft()
		}
	}
	s.send(order, launch)
	return again
}

// send leaves out what the guard has been told.
func (s *slot) send(order guard.Order, launch *guard.Launch) {
	if s.runsAsRoot() {
		launch, order.Stop = withoutRestart(launch), order.Stop || betweenRuns(s.report.Phase)
	}
	fresh := !reflect.DeepEqual(launch, s.launched)
	if fresh || order != s.ordered {
		s.ordered = order
		if fresh {
			s.launched, order.Launch = launch, launch
		}
		s.guardConn.send(order)
	}
}

// drained reports whether a leaving replica may be stopped.
func (s *slot) drained() bool {
	w, waited := s.workload(), time.Since(s.leaving)
	if s.report.Phase != guard.Running || len(w.Balanced) == 0 || waited >= w.DrainTimeout {
		return true
	}
	var ports []uint16
	for _, name := range w.Balanced {
		port, _ := w.Port(name)
		ports = append(ports, cmp.Or(port.Inside, s.report.Ports[name]))
	}
	// Balancers dial the node's address. A server may keep a connection to itself.
	own := s.runner.opts.Address()
	balanced := func(local netip.AddrPort) bool {
		return slices.Contains(ports, local.Port()) && (!local.Addr().IsLoopback() || local.Addr() == own)
	}
	return waited >= settleTime && proc.Connections(cmp.Or(s.report.PID, s.report.Guard), balanced) == 0
}

// The automatic ports lie below Kubernetes' node ports and the kernel's
// ephemeral ones, so no outgoing connection takes one between two starts.
const (
	firstAutoPort = 20000
	autoPorts     = 10000
)

// choosePorts keeps the ports that the replica has, unless a stranger took one.
func (s *slot) choosePorts(wanted []config.ServicePort) (ports map[string]uint16) {
	own := s.runner.opts.Address()
	s.shared(func() {
		for _, port := range wanted {
			number := cmp.Or(port.Number, s.ports[port.Name])
			for tries := 0; port.Number == 0 && (number == 0 || number == s.report.Taken) && tries < autoPorts; tries++ {
				candidate := uint16(firstAutoPort + rand.N(autoPorts))
				if !s.runner.uses(candidate) && !slices.Contains(slices.Collect(maps.Values(ports)), candidate) && guard.PortFree(own, candidate) {
					number = candidate
				}
			}
			if ports == nil {
				ports = map[string]uint16{}
			}
			ports[port.Name] = number
		}
		s.ports = ports
	})
	return ports
}

// uses reports whether some replica has a port. The caller holds r.mu.
func (r *Runner) uses(port uint16) bool {
	for _, s := range r.slots {
		for _, number := range s.ports {
			if number == port {
				return true
			}
		}
	}
	return false
}
