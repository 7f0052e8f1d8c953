package kernel

import (
	"golang.org/x/sys/unix"

	"drover/internal/balancer/pool"
)

// A Sample is some of the TCP flows to one backend, with the count of the segments
// that the backend had sent on each.
type Sample map[tuple]uint16

// Sample chooses up to limit established flows.
func (p *Path) Sample(backend *pool.Backend, limit int) Sample {
	p.mu.Lock()
	defer p.mu.Unlock()
	sample := Sample{}
	for t, e := range p.entries {
		if len(sample) == limit {
			break
		}
		var f flow
		if e.backend == backend && e.established && t.Protocol == unix.IPPROTO_TCP && p.program.flows.Lookup(&t, &f) == nil {
			sample[t] = f.Sides[backendSide].Segments
		}
	}
	return sample
}

// Probe asks the backend for an acknowledgement on each flow.
func (p *Path) Probe(sample Sample) {
	p.visit(sample, func(t tuple, f *flow) { p.program.raw.probe(f.Mapping.backward(t), f.Sides[clientSide].Acked) })
}

// Answered reports whether the backend has sent anything on one of the flows.
func (p *Path) Answered(sample Sample) (answered bool) {
	p.visit(sample, func(t tuple, f *flow) { answered = answered || f.Sides[backendSide].Segments != sample[t] })
	return answered
}

// visit reads those of the flows that still exist.
func (p *Path) visit(sample Sample, do func(tuple, *flow)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t := range sample {
		var f flow
		if p.entries[t] != nil && p.program.flows.Lookup(&t, &f) == nil {
			do(t, &f)
		}
	}
}
