package kernel

import (
	"encoding/binary"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// The holder of a front has the last word on its flows. It tells the nodes that
// could succeed it of each change, and of all flows again from time to time. They
// drop a copy that it no longer repeats.
const (
	repeatEvery  = 30 * time.Second
	copyLifetime = 3 * repeatEvery
	// afterword is how long a former holder still tells what it knows, and how long
	// a new one believes all that it is told.
	afterword = 10 * time.Second
)

// A copyKind is what a record says of a flow.
type copyKind byte

const (
	carried   copyKind = iota + 1
	ended              // by the client or the backend
	halfEnded          // a FIN has passed the sender
	dropped            // by the sender: it was idle there, or its backend was down
	// A holder puts these around all flows of a front. They name only the front.
	listBegins
	listEnds
)

// A record is one message between nodes.
type record struct {
	kind        copyKind
	established bool
	witnessed   bool // the sender has forwarded packets of it
	fin         [2]bool
	tuple
	mapping
}

const (
	// copyVersion is the one byte that a receiver sends. It rises when records change
	// other than by new kinds and flags, which receivers ignore.
	copyVersion = 1
	recordSize  = 64
)

// flags lists a record's flags, from the lowest bit up.
func (r *record) flags() [4]*bool {
	return [...]*bool{&r.established, &r.witnessed, &r.fin[clientSide], &r.fin[backendSide]}
}

func (r record) appendTo(b []byte) []byte {
	var flags byte
	for bit, set := range r.flags() {
		if *set {
			flags |= 1 << bit
		}
	}
	b = binary.BigEndian.AppendUint32(append(b, byte(r.kind), flags, r.Protocol, 0), r.ID)
	for _, p := range [...]port{r.PeerPort, r.FrontPort, r.SourcePort, r.BackendPort} {
		b = append(b, p[:]...)
	}
	return append(append(append(b, r.Peer[:]...), r.Front[:]...), r.Backend[:]...)
}

func parseRecord(b [recordSize]byte) record {
	r := record{
		kind:    copyKind(b[0]),
		tuple:   tuple{Protocol: b[2], PeerPort: port(b[8:]), FrontPort: port(b[10:]), Peer: ip(b[16:]), Front: ip(b[32:])},
		mapping: mapping{ID: binary.BigEndian.Uint32(b[4:]), SourcePort: port(b[12:]), BackendPort: port(b[14:]), Backend: ip(b[48:])},
	}
	for bit, set := range r.flags() {
		*set = b[1]&(1<<bit) != 0
	}
	return r
}

func recordOf(kind copyKind, t tuple, e *entry) record {
	return record{kind: kind, established: e.established, witnessed: e.seen != 0, fin: e.fin, tuple: t, mapping: e.mapping}
}

// copy tells the standbys of a flow.
func (p *Path) copy(kind copyKind, t tuple, e *entry) {
	for _, s := range p.standbys {
		if s.connected && s.fronts[t.Front] {
			s.add(recordOf(kind, t, e))
		}
	}
}

// accept acts on another node's record.
func (p *Path) accept(r record, now time.Duration) {
	if p.host == nil || !p.host.floats(r.Front.addr()) || r.Protocol != unix.IPPROTO_TCP && r.Protocol != unix.IPPROTO_UDP {
		return
	}
	t, e, holder := r.tuple, p.entries[r.tuple], p.serves(r.Front)
	switch known := e != nil && e.mapping == r.mapping; {
	case r.kind == listBegins || r.kind == listEnds:
		if !holder && p.frontUses[r.Front] > 0 {
			p.prune(r)
		}
	case known && (r.kind == carried || r.kind == halfEnded):
		e.unlisted = false
		e.fin = [2]bool{e.fin[0] || r.fin[0], e.fin[1] || r.fin[1]}
		e.established = e.established || r.established
		if !holder {
			e.since = now
		}
	case known && (r.kind == ended || r.kind == dropped && !holder):
		if holder {
			p.copy(ended, t, e)
		}
		p.remove(t, e)
	case r.kind == carried && (!holder || r.witnessed || now-p.tenures[r.Front].began < afterword):
		if e = p.install(r, holder, now); e != nil && holder {
			p.copy(carried, t, e)
		}
	}
}

// prune drops the copies that a holder's list lacks: they ended while no stream was
// open. One that has had packets here may be news to the holder, and stays.
func (p *Path) prune(r record) {
	for t, e := range p.entries {
		switch {
		case t.Front != r.Front:
		case r.kind == listBegins:
			e.unlisted = true
		case e.unlisted && e.seen == 0:
			p.remove(t, e)
		}
	}
}

// install puts a copy in the kernel, in place of the flows that have one of its two
// tuples. A holder keeps those that it has itself seen in use.
func (p *Path) install(r record, holder bool, now time.Duration) *entry {
	t, back := r.tuple, r.backward(r.tuple)
	makeWay := func(rival tuple) bool {
		var f flow
		if p.program.flows.Lookup(&rival, &f) != nil {
			return true
		}
		if holder && f.Seen != 0 && !f.Closed {
			return false
		}
		if e := p.entries[rival]; e != nil {
			p.strike(rival, e)
		}
		p.erase(rival, f.Mapping)
		return true
	}
	f, leads := flow{Mapping: r.mapping, Answered: true}, reply{t.Peer, t.PeerPort, t.FrontPort, r.ID}
	if p.program.replies.Update(&back, &leads, ebpf.UpdateNoExist) != nil {
		var rival reply
		if p.program.replies.Lookup(&back, &rival) != nil || !makeWay(rival.forward(back)) || p.program.replies.Put(&back, &leads) != nil {
			return nil
		}
	}
	add := func() bool { return p.program.flows.Update(&t, &f, ebpf.UpdateNoExist) == nil }
	if !add() && (!makeWay(t) || !add()) {
		_ = p.program.replies.Delete(&back) // it has just been added
		return nil
	}
	if stale := p.entries[t]; stale != nil {
		p.strike(t, stale)
	}
	e := p.enter(t, r.mapping, now)
	e.established, e.fin, e.probesLeft = r.established, r.fin, len(probeAfter)
	return e
}
