package main

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"drover/internal/lab"
)

// watchFor is how long clients are watched after a fault. A time that reaches
// it means "not in this run".
const watchFor = 7 * time.Second

// limits are the most that drover's clients may go through in a fault.
type limits struct{ gapMS, failed, broken int }

// fault strikes the holder under load, at a random moment of its heartbeat.
func (r *rig) fault(ctx context.Context, limit limits, strike func(holder int) error) ([]reading, error) {
	holder, err := r.holder()
	if err != nil {
		return nil, err
	}
	o, err := r.underLoad(20, 20*time.Millisecond, func() error {
		if err := sleep(ctx, 500*time.Millisecond+rand.N(time.Second)); err != nil {
			return err
		}
		end := time.Now().Add(watchFor)
		if err := strike(holder); err != nil {
			return err
		}
		return sleep(ctx, time.Until(end))
	})
	if err != nil {
		return nil, err
	}
	after, err := r.observer.Solicit(r.front)
	notOne := 0
	if len(after) != 1 {
		notOne = 1
	}
	return []reading{
		{"gap_ms", ms(o.Gap()), limit.gapMS},
		{"failed", len(o.Failures), limit.failed},
		{"broken_of_20", o.broken, limit.broken},
		{"not_one_holder", notOne, 0},
	}, err
}

func powerOff(gapMS, failed int) func(context.Context, *rig) ([]reading, error) {
	return func(ctx context.Context, r *rig) ([]reading, error) {
		return r.fault(ctx, limits{gapMS, failed, noLimit}, func(holder int) error { return r.nodes[holder].PowerOff() })
	}
}

func kill(ctx context.Context, r *rig) ([]reading, error) {
	var gone time.Duration
	readings, err := r.fault(ctx, limits{250, noLimit, noLimit}, func(holder int) (err error) {
		if err := r.system.kill(holder); err != nil {
			return err
		}
		gone, err = timeUntil(ctx, watchFor, func() (bool, error) {
			ips, err := r.nodes[holder].Addresses()
			return !slices.Contains(ips, r.front), err
		})
		return err
	})
	return append(readings, reading{"address_gone_ms", ms(gone), 2500}), err
}

func freeze(ctx context.Context, r *rig) ([]reading, error) {
	return r.fault(ctx, limits{500, noLimit, noLimit}, r.system.freeze)
}

func planned(ctx context.Context, r *rig) ([]reading, error) {
	return r.fault(ctx, limits{50, 0, 0}, r.system.handOver)
}

// partition times the way back to one holder that both sides' caches point at.
// Looking takes some 50 ms, which the reading includes.
func partition(ctx context.Context, r *rig) ([]reading, error) {
	holder, err := r.holder()
	if err != nil {
		return nil, err
	}
	rest := slices.Delete(slices.Clone(r.nodes), holder, holder+1)
	if err := r.lab.Partition([]*lab.Host{r.nodes[holder], r.client}, append(rest, r.other)); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := r.from(r.other).Await(waiting); err != nil {
		return nil, err
	}
	if err := sleep(ctx, 3*time.Second+rand.N(time.Second)); err != nil {
		return nil, err
	}
	if err := r.lab.Heal(); err != nil {
		return nil, err
	}
	healed, err := timeUntil(ctx, watchFor, r.cachesAgree)
	return []reading{{"one_holder_ms", ms(healed), 1000}}, err
}

func (r *rig) cachesAgree() (bool, error) {
	holders, err := r.observer.Solicit(r.front)
	if err != nil || len(holders) != 1 {
		return false, err
	}
	for _, client := range []*lab.Host{r.client, r.other} {
		if mac, err := client.Neighbour(r.front); err != nil || !bytes.Equal(mac, holders[0].MAC()) {
			return false, err
		}
	}
	return true, nil
}
