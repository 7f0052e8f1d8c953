package agent

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"drover/internal/store/lineage"
	"drover/internal/store/member"
)

const (
	epochsKey = ownPrefix + "epochs"
	// outsideKeys comes after all of drover's keys, and before those of outside clients.
	outsideKeys = "drover0"
	// The members compare digests every digestEvery, or so seldom that they read
	// digestRate bytes a second on average.
	digestEvery = 10 * time.Second
	digestRate  = 1 << 20
)

// epochsRecord is the value of epochsKey. A write cannot name its own revision,
// so the newest epoch begins at the key's.
type epochsRecord struct {
	Token   string          `json:"token"` // a restored record is of another generation
	Term    uint64          `json:"term"`
	Newest  string          `json:"newest"`
	Earlier []lineage.Epoch `json:"earlier"`
}

// readEpochs returns the epochs of a generation, and the term of the newest.
func readEpochs(token string, value []byte, modified int64) (epochs []lineage.Epoch, term uint64) {
	record, err := decode[epochsRecord](epochsKey, value)
	if err != nil || record.Token != token {
		return lineage.Empty(token).Epochs, 0
	}
	return lineage.With(record.Earlier, lineage.Epoch{ID: record.Newest, From: modified}), record.Term
}

// ofInstance is a fact about the data of one instance, which a later instance must not inherit.
type ofInstance[T any] struct {
	instance member.Instance
	fact     T
}

func (o ofInstance[T]) of(instance member.Instance) (fact T) {
	if o.instance == instance {
		return o.fact
	}
	return fact
}

// progress is what this node's etcd holds.
type progress struct {
	lineage.History
	outside bool // keys of outside clients
}

// track keeps this node's history up to date, and begins an epoch whenever it takes the lead.
func (a *Agent) track(etcd *member.Member, token string) {
	var failed time.Time
	etcd.Track(func(ctx context.Context) {
		kv, revision, err := etcd.First(ctx, epochsKey, epochsKey+"\x00")
		if err != nil {
			return
		}
		outside, _, _ := etcd.First(ctx, outsideKeys, "") // fails only as etcd stops
		epochs, term := readEpochs(token, kv.GetValue(), kv.GetModRevision())
		before := a.progress.get().of(etcd.Instance)
		a.progress.set(ofInstance[progress]{etcd.Instance, progress{lineage.History{Token: token, Epochs: epochs, Revision: revision}, outside != nil}})
		if !slices.Equal(epochs, before.Epochs) {
			a.changed.notify()
		}
		// A write that fails is a change too, and would bring the next at once.
		if !etcd.Leads() || term == etcd.Term() || time.Since(failed) < time.Second {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		record := epochsRecord{Token: token, Term: etcd.Term(), Newest: random()[:8], Earlier: epochs}
		if etcd.Swap(ctx, epochsKey, encode(record), kv.GetModRevision()) != nil {
			failed = time.Now()
		}
	})
}

// makeDigests finds what epochs cannot show, such as damage. The leader makes a
// digest now and then, and the other members make one of the same revision.
func (a *Agent) makeDigests(ctx context.Context) {
	var next time.Time
	var tried ofInstance[int64]
	a.changed.repeat(ctx, time.Second, func() {
		etcd := a.etcd.Load()
		if etcd == nil || !etcd.Serving() {
			return
		}
		v := a.view()
		if v.leader == nil || v.own.Instance != etcd.Instance || len(v.entries) < 2 {
			return
		}
		due, revision := time.Now().After(next), v.leader.Digest.Revision
		// A dispute must stay in sight until it is settled.
		if v.own.Leads && (due || revision == 0) && len(v.verdict().Outvoted) == 0 {
			// The highest of all, so that a member with writes of its own stands out.
			revision = slices.MaxFunc(v.profiles, func(a, b profile) int { return cmp.Compare(a.Passing.Revision, b.Passing.Revision) }).Passing.Revision
		}
		if revision == 0 || (revision == tried.of(etcd.Instance) && !due) {
			return
		}
		sum, err := etcd.Digest(revision)
		tried = ofInstance[int64]{etcd.Instance, revision}
		if err != nil { // the revision was compacted, or there is no quorum
			next = time.Now().Add(digestEvery)
			return
		}
		next = time.Now().Add(max(digestEvery, time.Duration(a.usage.get().InUse/digestRate)*time.Second))
		if digest := (lineage.Digest{Revision: revision, Sum: sum}); digest != v.own.Digest {
			a.digest.set(ofInstance[lineage.Digest]{etcd.Instance, digest})
			a.changed.notify()
		}
	})
}

// keepFence bars this node's etcd while its data is outvoted, and holds its writes
// while they would not reach the next generation.
func (a *Agent) keepFence(ctx context.Context) {
	a.changed.repeat(ctx, time.Second, func() {
		v := a.view()
		barred := slices.Contains(v.verdict().Outvoted, string(v.own.Instance))
		held := v.ending()
		news := a.fence.Barred.Swap(barred) != barred
		a.fence.Held.Store(held)
		switch etcd := a.etcd.Load(); {
		case !held && v.own.Held:
			a.heldAt.set(ofInstance[int64]{})
			news = true
		case held && !v.own.Held && etcd != nil && !etcd.Stopped() && v.own.history().Known():
			a.heldAt.set(ofInstance[int64]{etcd.Instance, etcd.Usage().Revision})
			news = true
		}
		if news {
			a.changed.notify()
		}
	})
}

// confirmedUpTo is a revision after which an instance has confirmed no write.
func (a *Agent) confirmedUpTo(instance member.Instance) int64 {
	if revision := a.heldAt.get().of(instance); revision > 0 {
		return revision
	}
	return math.MaxInt64
}
