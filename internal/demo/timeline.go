package demo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/lab/traffic"
	"drover/internal/wakeup"
)

const (
	// cell is the time that one mark stands for; a row of marks is a second.
	cell = 25 * time.Millisecond
	// actAfter lets the first row begin with the state before the action.
	actAfter = 400 * time.Millisecond
)

// watch draws what a client goes through, as it happens, for so many seconds.
// The action, if any, runs meanwhile, and has ended when watch returns.
func (d *demo) watch(ctx context.Context, seconds int, action func() error) (traffic.Report, error) {
	probe := d.client.Probe(probeEvery)
	start := probe.Report().Start
	acted := make(chan error, 1)
	go func() {
		err := sleepUntil(ctx, start.Add(actAfter))
		if err == nil && action != nil {
			err = action()
		}
		acted <- err
	}()
	for second := 0; second < seconds && ctx.Err() == nil; second++ {
		d.drawRow(ctx, probe, start.Add(time.Duration(second)*time.Second))
	}
	err := <-acted
	report := probe.Stop()
	if err == nil {
		err = ctx.Err()
	}
	return report, err
}

func (d *demo) drawRow(ctx context.Context, probe *traffic.Probe, start time.Time) {
	end := start.Add(time.Second)
	d.screen.print(indent)
	defer d.screen.print("\n")
	for t := start; t.Before(end); t = t.Add(cell) {
		if sleepUntil(ctx, t.Add(cell)) != nil {
			return
		}
		d.screen.mark(len(probe.Report().Between(t, t.Add(cell))) > 0)
	}
	d.screen.print("  " + d.describe(probe.Report().Between(start, end)))
}

// describe names the balancers that carried the answers, and their backends.
func (d *demo) describe(answers []traffic.Answer) string {
	if len(answers) == 0 {
		return "no answer"
	}
	var through, backends []string
	for _, a := range answers {
		if name := d.nameOf(a.Peer); !slices.Contains(through, name) {
			through = append(through, name)
		}
		backends = append(backends, a.Backend)
	}
	slices.Sort(backends)
	return fmt.Sprintf("through %-6s  to %s", strings.Join(through, ", "), strings.Join(slices.Compact(backends), " "))
}

func sleepUntil(ctx context.Context, t time.Time) error {
	wakeup.Sleep(ctx, time.Until(t))
	return ctx.Err()
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%d ms", d.Milliseconds()) }
