package override

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	exchangeTimeout = 3 * time.Second
	// gossipEvery is how often one peer is asked at random, which mends whatever a
	// fault has left undone.
	gossipEvery = 5 * time.Second
)

// Run exchanges overrides with each node that appears, and now and then with any,
// until ctx ends. A value on news says that the peers may have changed.
func (b *Book) Run(ctx context.Context, news <-chan struct{}) {
	met := map[string]bool{}
	ticker := time.NewTicker(gossipEvery)
	defer ticker.Stop()
	for gossip := false; ; {
		peers := b.opts.Peers()
		lucky, alive := rand.N(max(len(peers), 1)), map[string]bool{}
		var due []Peer
		for i, p := range peers {
			if alive[p.ID] = true; !met[p.ID] || gossip && i == lucky {
				due = append(due, p)
			}
		}
		met = alive
		var retry <-chan time.Time
		for _, p := range b.exchangeAll(ctx, due) {
			delete(met, p.ID)
			retry = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-news:
			gossip = false
		case <-retry:
			gossip = false
		case <-ticker.C:
			gossip = true
		}
	}
}

// exchangeAll returns the peers that have not confirmed this node's overrides.
func (b *Book) exchangeAll(ctx context.Context, peers []Peer) (failed []Peer) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	var calls sync.WaitGroup
	failed = slices.Clone(peers)
	for i, p := range peers {
		calls.Go(func() {
			if theirs, err := p.Exchange(ctx, Ledger{format, b.List()}); err == nil {
				failed[i] = Peer{}
				_, _ = b.Exchange(ctx, theirs) // a worker that cannot be told now is told later
			}
		})
	}
	calls.Wait()
	return slices.DeleteFunc(failed, func(p Peer) bool { return p.Exchange == nil })
}
