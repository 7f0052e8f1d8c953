package orphans

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"drover/internal/address"
	"drover/internal/mesh"
	"drover/internal/wakeup"
)

// testator is the memory of the loop that keeps this node's heirs informed.
type testator struct {
	*Executor
	seen map[address.Connection]bool // at the last look
	told map[mesh.ID]telling

	listed      time.Time
	established int // all of the host's connections, at that time
}

type telling struct {
	at          time.Time
	connections []address.Connection
}

func (e *Executor) bequeath(ctx context.Context) {
	t := testator{Executor: e, told: map[mesh.ID]telling{}}
	var view Election
	var asked time.Time
	// A node that serves no address sleeps, and one with no clients seldom wakes the election.
	for {
		if len(t.seen) > 0 || time.Since(asked) > askEvery {
			var err error
			asked = time.Now()
			if view, err = e.opts.Election(ctx); err != nil {
				return // the node is stopping
			}
			e.view.Store(new(view))
			wakeup.Raise(e.viewed)
		}
		var again <-chan time.Time
		if len(view.Served) > 0 && len(view.Heirs) == 0 {
			again = time.After(askEvery)
		} else if len(view.Served) > 0 {
			began := time.Now()
			lasting := t.lasting(view)
			took := time.Since(began)
			t.tell(ctx, view.Heirs, lasting)
			again = time.After(min(max(lookEvery, lookShare*took), retellEvery))
			time.Sleep(min(lookShare*took, lookEvery/4)) // changes come in bursts
		}
		select {
		case <-ctx.Done():
			return
		case <-e.look:
			asked = time.Time{}
		case <-again:
		}
	}
}

func (t *testator) lasting(view Election) (lasting []address.Connection) {
	// The list is a walk through a table that is sized by the host's memory, and the count is not.
	count, counted := t.opts.Kernel.Established()
	if counted && count == t.established && len(t.seen) == 0 && time.Since(t.listed) < listEvery {
		return nil
	}
	t.established, t.listed = count, time.Now()
	connections, err := t.opts.Kernel.Connections(view.Served)
	if err != nil {
		t.opts.Log.Debug("cannot list the connections", "error", err)
	}
	seen := make(map[address.Connection]bool, len(connections))
	for _, c := range connections {
		seen[c] = true
		if t.seen[c] && len(lasting) < maxConnections {
			lasting = append(lasting, c)
		}
	}
	t.seen = seen
	slices.SortFunc(lasting, compare)
	return lasting
}

func compare(a, b address.Connection) int {
	return cmp.Or(a.Server.Compare(b.Server), a.Client.Compare(b.Client))
}

// tell informs the heirs that know something else. One that cannot be reached is
// tried again after the next look.
func (t *testator) tell(ctx context.Context, heirs []mesh.Member, connections []address.Connection) {
	ctx, cancel := context.WithTimeout(ctx, 2*lookEvery)
	defer cancel()
	var calls sync.WaitGroup
	reached := make([]bool, len(heirs))
	for i, heir := range heirs {
		last := t.told[heir.ID]
		if !slices.Equal(last.connections, connections) || len(connections) > 0 && time.Since(last.at) > retellEvery {
			calls.Go(func() { reached[i] = t.opts.Tell(ctx, heir, Will{t.opts.Self, connections}) == nil })
		}
	}
	calls.Wait()
	told := map[mesh.ID]telling{} // without former heirs, which may restart before they are heirs again
	for i, heir := range heirs {
		told[heir.ID] = t.told[heir.ID]
		if reached[i] {
			told[heir.ID] = telling{time.Now(), connections}
		}
	}
	t.told = told
}
