package member

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"drover/internal/wakeup"
)

// etcd's own quota is off. It would stop drover's writes along with everyone's,
// change only at a restart, and refuse writes that it has applied. Instead each
// member admits outside clients' writes, before they reach the log.

const (
	// MaxRequest bounds a request, and so a value.
	MaxRequest = 2 << 20
	// WriteOverhead is about what the database needs beside a key and its value.
	WriteOverhead = 256
	// maxUnmeasured also bounds how much of the log can be ahead of drover's own writes.
	maxUnmeasured = 4 << 20
	// compactRounds are tried while other members' writes add history meanwhile.
	compactRounds = 3
	// readersWait is how long a write may wait for history to give way.
	readersWait = 5 * time.Second
	// verdictLasts spares an unchanged, full store a measurement for each refusal.
	verdictLasts = 500 * time.Millisecond
)

// OwnShare is the most of a quota that drover's own keys take from outside clients.
func OwnShare(quota int64) int64 { return quota / 4 }

// gate admits outside clients' writes. The database's counters tell only of what
// is committed to it, so the gate lets in a small part of the room that is left,
// waits for those writes, and measures again. The voters together thus pass the
// quota by at most one request each.
type gate struct {
	turn       chan struct{} // a lock that a caller can give up on; it guards the next three
	unmeasured int64         // the bytes admitted since the last measurement
	measured   time.Time     // when that began
	compacted  int64         // the revision up to which the gate has dropped all history
	writing    sync.WaitGroup
	full       atomic.Bool
	mostKeys   atomic.Int64 // while full, since the last defragmentation
	thinned    atomic.Bool
}

// Full reports whether outside clients' writes are refused.
func (m *Member) Full() bool { return m.gate.full.Load() }

// Measure brings Full up to date, which otherwise only a write does.
func (m *Member) Measure(ctx context.Context) error {
	if !m.Full() && m.room() > 0 {
		return nil
	}
	return m.inTurn(ctx, func() error { return m.measure(ctx) })
}

func (m *Member) inTurn(ctx context.Context, do func() error) error {
	select {
	case m.gate.turn <- struct{}{}:
		defer func() { <-m.gate.turn }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// room is how many more bytes outside clients may add.
func (m *Member) room() int64 {
	quota := m.quota()
	return quota - m.server.Backend().SizeInUse() + max(0, m.own.total.Load()-OwnShare(quota))
}

// measure finds out whether the store is full. History gives way first.
func (m *Member) measure(ctx context.Context) error {
	g, began := &m.gate, time.Now()
	g.writing.Wait()
	if err := m.server.LinearizableReadNotify(ctx); err != nil { // for the other members' writes
		return err
	}
	if m.Full() && m.room() <= 0 && m.server.KV().Rev() == g.compacted && time.Since(g.measured) < verdictLasts {
		return nil
	}
	for round := 0; ; round++ {
		if err := m.recount(ctx); err != nil {
			return err
		}
		revision, full := m.server.KV().Rev(), m.room() <= 0
		if !full || revision == g.compacted || round == compactRounds {
			g.unmeasured, g.measured = 0, began
			g.full.Store(full)
			return m.noteDeletions(ctx)
		}
		if err := m.Compact(ctx, revision); err != nil {
			return err
		}
		g.compacted = revision
		if err := m.outwaitReaders(ctx); err != nil {
			return err
		}
	}
}

// outwaitReaders lets a compaction take effect. Its pages stay in use until all earlier
// reads have ended, such as a snapshot's. etcd itself always has one read open.
func (m *Member) outwaitReaders(ctx context.Context) error {
	for began := time.Now(); !m.Full() && time.Since(began) < readersWait; {
		err := m.recount(ctx)
		if err != nil || m.room() > 0 || m.server.Backend().OpenReadTxN() <= 1 {
			return err
		}
		wakeup.Sleep(ctx, 20*time.Millisecond)
	}
	return nil
}

// noteDeletions finds out whether the store is still full though many keys have
// gone. Their pages are then part empty, and only a defragmentation frees them.
func (m *Member) noteDeletions(ctx context.Context) error {
	g := &m.gate
	if !m.Full() {
		g.forgetDeletions()
		return nil
	}
	keys, err := m.countKeys(ctx)
	if err != nil {
		return err
	}
	most := max(keys, g.mostKeys.Load())
	g.mostKeys.Store(most)
	g.thinned.Store(most-keys > most/20)
	return nil
}

func (g *gate) forgetDeletions() {
	g.mostKeys.Store(0)
	g.thinned.Store(false)
}

// recount brings the counters behind room up to date.
func (m *Member) recount(ctx context.Context) error {
	if _, err := m.OwnSizes(ctx); err != nil {
		return err
	}
	return m.whileRunning(func() error {
		m.flush()
		// bbolt counts pages as free only at the second commit after their release.
		for i := 0; i < 2 && m.room() <= 0; i++ {
			m.flush()
		}
		return nil
	})
}

// admit lets in a write of this cost, which must then be reported to gate.writing.
func (m *Member) admit(ctx context.Context, cost int64) error {
	g, arrived := &m.gate, time.Now()
	return m.inTurn(ctx, func() error {
		justRefused := m.Full() && g.measured.After(arrived)
		fits := !m.Full() && g.unmeasured+cost <= min(m.room()/8, maxUnmeasured)
		if !justRefused && !fits {
			err := m.measure(ctx)
			if ctx.Err() != nil {
				return status.FromContextError(ctx.Err()).Err()
			} else if err != nil {
				return rpctypes.ErrGRPCTimeout // there is no quorum, or the member stops
			}
		}
		if m.Full() {
			return rpctypes.ErrGRPCNoSpace
		}
		g.unmeasured += cost
		g.writing.Add(1)
		return nil
	})
}

// enforceQuota is the interceptor that stands in for etcd's quota.
func (m *Member) enforceQuota(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if cost := outsideCost(request); cost > 0 {
		if err := m.admit(ctx, cost); err != nil {
			return nil, err
		}
		defer m.gate.writing.Done()
	}
	response, err := handler(ctx, request)
	if err == nil {
		m.showQuota(response)
	}
	return response, err
}

// showQuota tells of the quota in the answers in which etcd does.
func (m *Member) showQuota(response any) {
	alarms := func() []*pb.AlarmMember {
		if !m.Full() {
			return nil
		}
		return []*pb.AlarmMember{{MemberID: uint64(m.server.MemberID()), Alarm: pb.AlarmType_NOSPACE}}
	}
	switch r := response.(type) {
	case *pb.AlarmResponse:
		r.Alarms = slices.Concat(r.Alarms, alarms())
	case *pb.StatusResponse:
		r.DbSizeQuota = m.quota()
		for _, alarm := range alarms() {
			r.Errors = append(r.Errors, alarm.String())
		}
	}
}

// outsideCost is about the most that a request adds to outside clients' data.
func outsideCost(request any) int64 {
	switch r := request.(type) {
	case *pb.PutRequest:
		if bytes.HasPrefix(r.Key, []byte(OwnPrefix)) {
			return 0
		} else if r.IgnoreValue { // stores the present value once more
			return MaxRequest
		}
		return int64(WriteOverhead + len(r.Key) + len(r.Value))
	case *pb.TxnRequest:
		return max(branchCost(r.Success), branchCost(r.Failure))
	case *pb.LeaseGrantRequest:
		if r.ID >= 0 { // the others are drover's
			return WriteOverhead
		}
	}
	return 0
}

func branchCost(ops []*pb.RequestOp) (cost int64) {
	for _, op := range ops {
		switch r := op.Request.(type) {
		case *pb.RequestOp_RequestPut:
			cost += outsideCost(r.RequestPut)
		case *pb.RequestOp_RequestTxn:
			cost += outsideCost(r.RequestTxn)
		}
	}
	return cost
}
