package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// idleMemory is what a fresh proxy's resident memory grows by for connections that
// have made one request and then stay open. It is also read at half their number.
func (r *rig) idleMemory(ctx context.Context) error {
	proxies := slices.DeleteFunc(slices.Clone(r.systems), func(s *system) bool { return s.pids == nil })
	for _, rate := range rates()[:2] {
		if err := inTurns(min(r.runs, 3), proxies, func(s *system) error { return r.hold(ctx, rate, s) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) hold(ctx context.Context, rate rate, s *system) error {
	if err := errors.Join(s.restart(ctx), r.await(ctx, s)); err != nil {
		return err
	}
	resident := func() (float64, error) {
		time.Sleep(time.Second)
		return sum(s, func(pid int) (float64, error) { return memory(pid, "VmRSS") })
	}
	before, err := resident()
	if err != nil {
		return err
	}
	var held []*caller
	defer func() {
		for _, c := range held {
			unix.Close(c.fd)
		}
	}()
	for _, count := range []int{r.idle / 2, r.idle} {
		for len(held) < count && ctx.Err() == nil {
			c, err := r.connect(s.at(rate.port))
			if err != nil {
				return fmt.Errorf("connection %d: %w", len(held)+1, err)
			}
			held = append(held, c)
		}
		now, err := resident()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		r.results.Add(fmt.Sprintf("%s/idle_%d_mib", rate.name, count), s.name, now-before)
	}
	// A proxy that had closed some would look thrifty.
	for _, c := range held {
		if _, _, err := unix.Recvfrom(c.fd, make([]byte, 1), unix.MSG_DONTWAIT); !errors.Is(err, unix.EAGAIN) {
			return errors.New("an idle connection was closed")
		}
	}
	return nil
}
