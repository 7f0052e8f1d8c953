package floating

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/mesh"
)

// moveWithin bounds the wait for an address to reach its next holder, which may
// have to ask a provider for it.
const moveWithin = 15 * time.Second

// Configure applies a config, and returns once the kernel has been looked at for
// each of its addresses.
func (l *Loop) Configure(ctx context.Context, cfg *config.Config) error {
	if err := l.do(ctx, func() { l.configure(cfg) }); err != nil {
		return err
	}
	return l.await(ctx, func(time.Time) bool {
		return !slices.ContainsFunc(l.entries, func(e *entry) bool {
			_, known := l.report.States[e.Name]
			return !known
		})
	})
}

// SetKeys replaces Options.Keys.
func (l *Loop) SetKeys(ctx context.Context, keys [][]byte) error {
	return l.do(ctx, func() { l.link.codec.SetKeys(keys...) })
}

// Move hands an address that this node holds to another node, or to the first
// standby if to is zero. It returns once that node serves it.
func (l *Loop) Move(ctx context.Context, name string, to mesh.ID) (move api.Move, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, moveWithin, errors.New("the move has not finished; see `drover events`"))
	defer cancel()
	var chosen election.NodeID
	waited := l.await(ctx, func(now time.Time) bool {
		e := l.find(name)
		switch {
		case e == nil:
			err = fmt.Errorf("%s has no address named %q", l.name(l.self), name)
		case e.view.Role == election.Offering:
			return false
		case chosen == 0:
			chosen, err = l.engine.Move(now, e.key, election.NodeID(to))
			move, l.stale = api.Move{Address: e.Name, From: l.name(l.self), To: l.name(chosen)}, true
			return err != nil
		case e.view.Role == election.Holding:
			err = fmt.Errorf("%s did not take it over", move.To)
		}
		return true
	})
	return move, errors.Join(waited, err)
}

// AwaitHolder waits until this node has heard that a node, known by name, holds
// an address.
func (l *Loop) AwaitHolder(ctx context.Context, name, holder string) error {
	return l.await(ctx, func(time.Time) bool {
		e := l.find(name)
		return e == nil || e.view.Holder != 0 && l.name(e.view.Holder) == holder
	})
}

// SetDrained makes this node the last choice for every address, or an ordinary
// one again. It returns once the addresses that can move have moved.
func (l *Loop) SetDrained(ctx context.Context, drained bool) (api.DrainResult, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, moveWithin, errors.New("the node is drained, but its addresses have not all moved; see `drover events`"))
	defer cancel()
	result := api.DrainResult{Moves: []api.Move{}, Kept: []string{}}
	var held []*entry
	err := l.do(ctx, func() {
		l.drained, result.Node = drained, l.name(l.self)
		held = slices.DeleteFunc(slices.Clone(l.entries), func(e *entry) bool { return !e.view.Role.InCharge() })
	})
	if err != nil || !drained {
		return result, err
	}
	err = l.await(ctx, func(time.Time) bool {
		if slices.ContainsFunc(l.entries, l.aboutToMove) {
			return false
		}
		for _, e := range held {
			if e.view.Role.InCharge() {
				result.Kept = append(result.Kept, e.Name)
			} else if e.view.Holder != 0 {
				result.Moves = append(result.Moves, api.Move{Address: e.Name, From: result.Node, To: l.name(e.view.Holder)})
			}
		}
		return true
	})
	return result, err
}

// aboutToMove reports whether this node is in charge of an address that a fitter
// node could take.
func (l *Loop) aboutToMove(e *entry) bool {
	if e.view.Role != election.Holding {
		return e.view.Role == election.Offering
	}
	return slices.ContainsFunc(l.engine.Peers(), func(p election.Peer) bool { return p.Claims[e.key].Fitness > e.local.Fitness })
}

// Leave hands over all addresses and returns once their connections have ended
// or been reset. With no peer to take over, that is at once.
func (l *Loop) Leave(ctx context.Context) error {
	var limit time.Duration
	if err := l.do(ctx, func() { l.leaving, limit = true, l.cfg.DrainTimeout+moveWithin }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return l.await(ctx, func(time.Time) bool {
		return !slices.ContainsFunc(l.entries, func(e *entry) bool { return e.view.Role != election.Standby })
	})
}
