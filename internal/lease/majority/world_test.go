package majority

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"drover/internal/election"
	"drover/internal/lease"
)

// The kernel at its worst, from its source: a further second, and a late timer. A keeper may
// be 20 ms late with its request before it takes the address away again.
const (
	kernelLate = 1080 * time.Millisecond
	callLate   = 20 * time.Millisecond
)

// world plays real Nodes on models of clocks, disks, kernels and a network. It has no
// election: any node may claim any address at any time.
type world struct {
	rand     *rand.Rand
	now      time.Duration
	agenda   agenda
	machines []*machine
	cut      map[[2]election.NodeID]bool
	loss     float64
	delay    time.Duration // the longest
	store    Store
	record   Record
	version  int
	written  time.Duration // when the record last was
	fences   map[election.Key]uint64
	tenures  int
	history  []string
	failure  string
	// tamper breaks a rule, to show that the checks can fail.
	tamper func(*machine)
}

type machine struct {
	*Node  // nil while no keeper runs
	id     election.NodeID
	offset time.Duration
	rate   float64
	disk   Ledger
	saving bool
	frozen bool
	queue  []func() // what has arrived while it was frozen
	claims [][]election.Key
	kernel map[election.Key]placed
}

// placed is an IP in a kernel.
type placed struct {
	fence uint64
	until time.Duration
}

type event struct {
	at time.Duration
	do func()
}

type agenda []event

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)        { *a = append(*a, e.(event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func newWorld(seed uint64, size, voters int) *world {
	w := &world{
		rand:   rand.New(rand.NewPCG(seed, 0)),
		cut:    map[[2]election.NodeID]bool{},
		delay:  time.Millisecond,
		store:  Store{Era: "1", Index: 1},
		fences: map[election.Key]uint64{},
		tamper: func(*machine) {},
	}
	for i := range size {
		const slew = 500e-6 // NTP's limit
		m := &machine{id: election.NodeID(i + 1), rate: 1 + slew*float64(w.rand.IntN(3)-1), kernel: map[election.Key]placed{}}
		w.machines = append(w.machines, m)
		if i < voters {
			w.store.Voters = append(w.store.Voters, m.id)
		}
		w.powerOff(m)
		w.start(m)
		w.every(25*time.Millisecond, func() { w.step(m) })
	}
	w.every(100*time.Millisecond, w.steward)
	return w
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(d) + 1))
}

func (w *world) after(d time.Duration, do func()) { heap.Push(&w.agenda, event{w.now + d, do}) }

func (w *world) every(d time.Duration, do func()) {
	w.after(d/2+w.upTo(d/2), func() {
		do()
		w.every(d, do)
	})
}

func (w *world) run(d time.Duration) {
	end := w.now + d
	for w.failure == "" && w.agenda[0].at <= end {
		e := heap.Pop(&w.agenda).(event)
		w.now = e.at
		e.do()
	}
	w.now = end
}

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf("%8.3f ", w.now.Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf(format, args...) + "\n" + strings.Join(w.history[max(len(w.history)-40, 0):], "\n")
	}
}

func (w *world) clock(m *machine) lease.Instant {
	return lease.Instant(m.offset + time.Duration(float64(w.now)*m.rate))
}

func (w *world) start(m *machine) {
	if m.Node == nil {
		w.note("%d starts", m.id)
		m.Node = New(Start(w.clock(m), m.id, w.rand.Uint64(), m.disk))
	}
}

func (w *world) kill(m *machine) {
	w.note("%d is killed", m.id)
	m.Node = nil
	m.frozen = false
	m.queue = nil
}

// powerOff also sets the clock anew, as it counts from the boot.
func (w *world) powerOff(m *machine) {
	w.kill(m)
	w.note("%d has no power", m.id)
	clear(m.kernel)
	m.offset = time.Second + w.upTo(time.Minute) - time.Duration(float64(w.now)*m.rate)
}

func (w *world) thaw(m *machine) {
	w.note("%d thaws", m.id)
	queue := m.queue
	m.frozen = false
	m.queue = nil
	for _, do := range queue {
		do()
	}
}

func (w *world) send(from *machine, sends []Send) {
	for _, s := range sends {
		for range 1 + w.rand.IntN(2) { // by two paths
			if !w.cut[[2]election.NodeID{from.id, s.To}] && w.rand.Float64() >= w.loss {
				w.after(w.upTo(w.delay), func() { w.deliver(from, w.machines[s.To-1], s.Message) })
			}
		}
	}
}

func (w *world) deliver(from, to *machine, message Message) {
	switch {
	case to.Node == nil:
	case to.frozen:
		to.queue = append(to.queue, func() { w.deliver(from, to, message) })
	default:
		w.tamper(to)
		w.send(to, to.Receive(w.clock(to), from.id, message))
	}
}

// step is a keeper's turn.
func (w *world) step(m *machine) {
	if m.Node == nil || m.frozen {
		return
	}
	now := w.clock(m)
	w.tamper(m)
	m.Claim(m.claims)
	w.send(m, m.Step(now))
	w.save(m)
	serving := map[election.Key]uint64{}
	for _, keys := range m.claims {
		tenure := m.Tenure(now, keys)
		for _, key := range keys {
			serving[key] = tenure.Fence
			if tenure.End.Renews(now) {
				w.place(m, key, tenure.Fence)
			}
		}
	}
	if w.rand.IntN(3) > 0 {
		return // the kernel is slow to follow
	}
	for key, p := range m.kernel {
		if serving[key] != p.fence {
			delete(m.kernel, key)
		}
	}
	m.Vacated()
}

func (w *world) save(m *machine) {
	node := m.Node
	ledger, unsaved := node.Unsaved()
	if !unsaved || m.saving {
		return
	}
	m.saving = true
	w.after(w.upTo(max(w.delay, 50*time.Millisecond)), func() {
		m.saving = false
		if m.Node == node {
			m.disk = ledger
			node.Saved(ledger)
		}
	})
}

// place checks the two promises: one machine, and a number that rises.
func (w *world) place(m *machine, key election.Key, fence uint64) {
	for _, other := range w.machines {
		if other != m && other.kernel[key].until > w.now {
			w.fail("%d and %d both have IP %d", m.id, other.id, key)
		}
	}
	if m.kernel[key].fence != fence {
		w.note("%d has IP %d with the number %d", m.id, key, fence)
		if fence <= w.fences[key] {
			w.fail("the fencing number of IP %d goes from %d to %d", key, w.fences[key], fence)
		}
		w.fences[key] = fence
		w.tenures++
	}
	life := float64(callLate+lease.AddressLifetime+kernelLate) / m.rate
	m.kernel[key] = placed{fence: fence, until: w.now + time.Duration(life)}
}

// steward lets any node try a change, as a store's leader may be a former one.
func (w *world) steward() {
	m := w.machines[w.rand.IntN(len(w.machines))]
	reached := func(id election.NodeID) bool { return !w.cut[[2]election.NodeID{m.id, id}] }
	if m.Node == nil || m.frozen || !most(w.store.Voters, reached) {
		return
	}
	m.Adopt(w.clock(m), w.record.Roll)
	next, due := w.record.Next(w.store, m.Census(), w.now-w.written)
	version := w.version
	w.after(w.upTo(w.delay), func() {
		if due && version == w.version {
			w.note("the roll is %+v", next.Roll)
			w.record = next
			w.written = w.now
			w.version++
			w.store.Index++
		}
	})
}

// heal ends every fault.
func (w *world) heal() {
	w.note("all is well")
	clear(w.cut)
	w.loss = 0
	w.delay = time.Millisecond
	for _, m := range w.machines {
		w.start(m)
		w.thaw(m)
	}
}

// restore begins the next generation of the store from an earlier record.
func (w *world) restore(record Record, on *machine) {
	w.note("the store is restored on %d", on.id)
	w.record = record
	w.written = w.now
	w.version++
	w.store.Era += "'"
	w.store.Index += 1e9
	w.store.Voters = []election.NodeID{on.id}
}

func (w *world) isolate(group ...*machine) {
	for _, a := range group {
		w.note("%d is cut off", a.id)
		for _, b := range w.machines {
			if !slices.Contains(group, b) {
				w.cut[[2]election.NodeID{a.id, b.id}] = true
				w.cut[[2]election.NodeID{b.id, a.id}] = true
			}
		}
	}
}

// await returns how long it takes until a machine has an IP under its lease, or else within.
func (w *world) await(m *machine, key election.Key, within time.Duration) time.Duration {
	began := w.now
	for w.now-began < within && !w.holds(m, key) {
		w.run(5 * time.Millisecond)
	}
	return w.now - began
}

func (w *world) holds(m *machine, key election.Key) bool {
	return m.Node != nil && m.kernel[key].until > w.now && m.Tenure(w.clock(m), []election.Key{key}).Fence == m.kernel[key].fence
}
