package kernel

import (
	"errors"
	"syscall"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/wakeup"
)

const (
	// linger is how long a closed flow still carries its last segments.
	linger = 2 * time.Second
	// gather is the pause in which a busy balancer's events add up to a batch.
	gather = 2 * time.Millisecond
)

// ledger is the worker's record of the flows that are in the kernel.
type ledger struct {
	entries     map[tuple]*entry // by the client's tuple; none is closed
	lingering   []lingerer       // the oldest first
	frontUses   map[ip]int
	backendUses map[endpoint]int
	hurry       chan struct{} // asks for a sweep
	restUntil   time.Duration // but not before this
}

func newLedger() ledger {
	return ledger{
		entries: map[tuple]*entry{}, frontUses: map[ip]int{}, backendUses: map[endpoint]int{}, hurry: make(chan struct{}, 1),
	}
}

type entry struct {
	mapping
	established bool
	unlisted    bool // in the holder's list that is being read, so far
	// fin is set for a side whose FIN has passed any node. In a handover, the two
	// directions of a flow may pass different ones.
	fin [2]bool
	// since is when it was last vouched for: by its opening, by a copy, or by a
	// change of holder.
	since   time.Duration
	seen    time.Duration // its last packet on this node, as far as is known; 0: none
	swept   time.Duration // the beginning of the last sweep that met it
	idle    time.Duration // its balancer's timeout
	counted [2]uint64     // the bytes of each side that are in the pool's counters

	probesLeft int // of probeAfter

	// Where it counts as a connection, while this node serves its front.
	account *account
	backend *pool.Backend
	spareOf *account // where it counts as a copy otherwise
}

type lingerer struct {
	tuple
	mapping
	until time.Duration
}

// enter records a flow that is in the kernel.
func (p *Path) enter(t tuple, m mapping, now time.Duration) *entry {
	e := &entry{mapping: m, since: now, swept: now}
	p.entries[t] = e
	p.frontUses[t.Front]++
	p.backendUses[m.backward(t).peer()]++
	p.book(t, e)
	return e
}

// strike undoes enter.
func (p *Path) strike(t tuple, e *entry) {
	e.unbook()
	delete(p.entries, t)
	release(p.frontUses, t.Front)
	release(p.backendUses, e.backward(t).peer())
}

func release[K comparable](uses map[K]int, key K) {
	uses[key]--
	if uses[key] == 0 {
		delete(uses, key)
	}
}

// book makes a flow count in its balancer, as a connection or as a copy.
func (p *Path) book(t tuple, e *entry) {
	switch a, serves := p.owners[t.listener()], p.serves(t.Front); {
	case !serves && e.spareOf == nil:
		e.unbook()
		if a != nil {
			e.spareOf = a
			a.copies.Add(1)
		}
	case serves && e.account == nil:
		e.unbook()
		if a != nil {
			e.account, e.idle = a, a.Config.Timeouts.Idle
			a.peak.Store(max(a.peak.Load(), a.current.Add(1)))
		}
	}
	if e.account != nil && e.backend == nil {
		e.backend = e.account.Pool.Take(e.backward(t).peer().addrPort())
	}
}

func (e *entry) unbook() {
	if e.account != nil {
		e.account.current.Add(-1)
	}
	if e.backend != nil {
		e.backend.Release()
	}
	if e.spareOf != nil {
		e.spareOf.copies.Add(-1)
	}
	e.account, e.backend, e.spareOf = nil, nil, nil
}

// note takes in what the programs have seen of a flow.
func (e *entry) note(f *flow) {
	e.seen = max(e.seen, f.Seen)
	now := [2]uint64{max(e.counted[0], f.Sides[0].Bytes), max(e.counted[1], f.Sides[1].Bytes)}
	if e.backend != nil && now != e.counted {
		e.backend.Carried(now[clientSide]-e.counted[clientSide], now[backendSide]-e.counted[backendSide])
	}
	e.counted = now
}

// inherit enters the flows that an earlier worker has left, and clears away the
// halves of those that it was adding or removing.
func (p *Path) inherit(now time.Duration) error {
	for at, f := range p.program.fronts.written {
		if t := p.tenureOf(at); f.Floating && t.until == 0 {
			t.until = f.Until
		}
	}
	err := walk(p.program.flows, func(tuples []tuple, flows []flow) {
		for i, t := range tuples {
			f := &flows[i]
			if f.Closed {
				p.lingering = append(p.lingering, lingerer{t, f.Mapping, now + linger})
				continue
			}
			e := p.enter(t, f.Mapping, now)
			e.established, e.seen = f.Sides[clientSide].Heard || f.Answered, f.Seen
			e.counted = [2]uint64{f.Sides[0].Bytes, f.Sides[1].Bytes}
		}
	})
	return errors.Join(err, walk(p.program.replies, func(tuples []tuple, replies []reply) {
		for i, back := range tuples {
			var f flow
			t := replies[i].forward(back)
			if e := p.entries[t]; (e == nil || e.ID != replies[i].ID) && (p.program.flows.Lookup(&t, &f) != nil || f.Mapping.ID != replies[i].ID) {
				_ = p.program.replies.Delete(&back) // it fails only if the key is gone
			}
		}
	}))
}

// follow acts on the programs' events until the reader is closed.
func (p *Path) follow(events *ringbuf.Reader, raw rawSockets) {
	var (
		record ringbuf.Record
		batch  []event
	)
	for {
		for batch = batch[:0]; len(batch) == 0 || record.Remaining > 0 && len(batch) < 1024; {
			if events.ReadInto(&record) != nil {
				return
			}
			batch = append(batch, event{})
			last := &batch[len(batch)-1]
			copy(unsafe.Slice((*byte)(unsafe.Pointer(last)), unsafe.Sizeof(*last)), record.RawSample)
			if last.Kind == oversize {
				raw.sendOversize(last, record.RawSample[unsafe.Sizeof(*last):][:last.Length])
			}
		}
		p.mu.Lock()
		if p.events == events {
			p.hearAll(batch)
		}
		p.mu.Unlock()
		if record.Remaining == 0 {
			time.Sleep(gather)
		}
	}
}

func (p *Path) hearAll(batch []event) {
	now, changed := clock(), map[*account]bool{}
	for i := range batch {
		ev := &batch[i]
		p.hear(ev, now)
		a := p.owners[ev.Tuple.listener()]
		if a != nil && (ev.Kind == refused || ev.Kind == overdue || a.Config.Balance == config.LeastConnections) {
			changed[a] = true
		}
	}
	for a := range changed {
		a.rounds++
		_ = p.schedule(a) // the next plan reports it
	}
	p.bury(now)
}

func (p *Path) hear(ev *event, now time.Duration) {
	t, e := ev.Tuple, p.entries[ev.Tuple]
	if ev.Kind == opened && (e == nil || e.ID != ev.Flow.Mapping.ID) {
		if e != nil {
			p.end(t, e, now)
		}
		e = p.enter(t, ev.Flow.Mapping, now)
		if tenure := p.tenures[t.Front]; tenure != nil && now-tenure.began < afterword {
			e.probesLeft = len(probeAfter) // one direction may still pass the former holder
		}
	}
	if e == nil || e.ID != ev.Flow.Mapping.ID {
		return
	}
	wasEstablished := e.established
	e.note(&ev.Flow)
	switch ev.Kind {
	case opened:
		p.copy(carried, t, e)
		if e.backend != nil && t.Protocol == unix.IPPROTO_UDP {
			e.backend.Count()
		}
		if e.account != nil {
			e.account.total.Add(1)
			if e.account.excess() > 0 && now >= p.restUntil {
				wakeup.Raise(p.hurry)
			}
		}
	case established:
		if e.backend != nil && !wasEstablished {
			e.backend.Count()
		}
		e.established = true
		p.copy(carried, t, e)
	case closed:
		p.end(t, e, now)
	case refused:
		if e.backend != nil {
			e.backend.Failed(syscall.ECONNREFUSED)
		}
		p.end(t, e, now)
	case overdue:
		if e.backend != nil {
			e.backend.Overdue()
			e.account.doubt(e.backward(t).peer(), t.Front, now)
		}
		p.end(t, e, now)
	}
}

// end is for a flow that its own ends have finished.
func (p *Path) end(t tuple, e *entry, now time.Duration) {
	p.copy(ended, t, e)
	p.strike(t, e)
	p.lingering = append(p.lingering, lingerer{t, e.mapping, now + linger})
}

// bury removes the flows that have lingered long enough.
func (p *Path) bury(now time.Duration) {
	for len(p.lingering) > 0 && p.lingering[0].until <= now {
		l := p.lingering[0]
		if p.entries[l.tuple] == nil { // else its successor has removed it
			p.erase(l.tuple, l.mapping)
		}
		p.lingering = p.lingering[1:]
	}
}

// erase takes a flow out of the kernel, and returns its last state. The programs
// may have just put another in its place, and no system call deletes an entry only
// if it has not changed. So one that was taken by mistake is put back.
func (p *Path) erase(t tuple, m mapping) (last flow) {
	if p.program.flows.LookupAndDelete(&t, &last) == nil && last.Mapping.ID != m.ID {
		_ = p.program.flows.Update(&t, &last, ebpf.UpdateNoExist) // else there is a newer one yet
		return flow{}
	}
	var r reply
	if back := m.backward(t); p.program.replies.LookupAndDelete(&back, &r) == nil && r.ID != m.ID {
		_ = p.program.replies.Update(&back, &r, ebpf.UpdateNoExist) // likewise
	}
	return last
}

// remove takes a flow out of the kernel and the ledger at once.
func (p *Path) remove(t tuple, e *entry) flow {
	last := p.erase(t, e.mapping)
	e.note(&last)
	p.strike(t, e)
	return last
}
