// Package torture puts a working cluster of five nodes through seeded random
// faults. It bounds the outage that each fault causes, and once the fault has
// healed it checks what must always hold. It sees drover only from outside.
package torture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Options describe one run.
type Options struct {
	Drover string // the binary
	Dir    string // an empty folder for the lab
	Seed   uint64 // decides the faults, their victims and their lengths
	Faults int
	Only   []string // names of the faults to choose from; default: all
	// Slack multiplies the election's timeouts and every bound. At 1, drover runs
	// with its defaults, which needs a machine that does nothing else.
	Slack float64
	Log   io.Writer // gets the history as it happens
}

// Run tortures one cluster. The program must have called ActAsReplica, and must
// run under lab.Isolate. An error has the seed and the history.
func Run(ctx context.Context, o Options) (Record, error) {
	c, err := Start(ctx, o)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Torture(ctx)
}

// Torture deals the faults, one after another.
func (c *Cluster) Torture(ctx context.Context) (record Record, err error) {
	deck, err := chosen(c.o.Only)
	if err != nil {
		return nil, err
	}
	for i := range c.o.Faults {
		if i%len(deck) == 0 { // so that every kind comes up equally often
			c.rng.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		f := deck[i%len(deck)]
		c.logf("fault %d: %s", i+1, f.name)
		outcome, err := c.suffer(ctx, f)
		if err != nil {
			return record, c.failure(fmt.Errorf("fault %d, %s: %w", i+1, f.name, err))
		}
		record = append(record, outcome)
	}
	return record, nil
}

func (c *Cluster) suffer(ctx context.Context, f fault) (Outcome, error) {
	// Most faults are short, and some outlast every grace and lease.
	lasts := c.between(200*time.Millisecond, 4*time.Second)
	if c.rng.IntN(6) == 0 {
		lasts = c.between(12*time.Second, 25*time.Second)
	}
	began := time.Now()
	heal, err := f.inflict(c)
	if err != nil {
		return Outcome{}, err
	}
	select {
	case <-time.After(lasts):
	case <-ctx.Done():
	}
	c.logf("it heals")
	healed := time.Now()
	if err := errors.Join(heal(), ctx.Err()); err != nil {
		return Outcome{}, err
	}
	if err := c.Check(ctx, c.scaled(patience)); err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Fault: f.name, Recovery: time.Since(healed), Outages: c.load.outages(began)}
	c.logf("all holds; %v", outcome)
	return outcome, outcome.Outages.within(f.bounds, c.o.Slack)
}

// patience bounds the recovery from a fault. A node that keeps failing waits
// longer than this for its share of replicas, but no invariant waits for that.
const patience = 90 * time.Second

func (c *Cluster) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * c.o.Slack)
}

func (c *Cluster) between(low, high time.Duration) time.Duration {
	return low + time.Duration(c.rng.Int64N(int64(high-low)))
}

func (c *Cluster) logf(format string, args ...any) {
	line := time.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)
	c.history = append(c.history, line)
	if c.o.Log != nil {
		_, _ = fmt.Fprintln(c.o.Log, line)
	}
}

// failure adds to an error all that is needed to look into it.
func (c *Cluster) failure(err error) error {
	const logLines = 25
	story := slices.Clone(c.history)
	for _, n := range c.nodes {
		if n.Keeper != nil {
			lines := strings.Split(strings.TrimSpace(n.Keeper.Log()), "\n")
			story = append(append(story, "", "The end of "+n.Name+"'s log:"), lines[max(0, len(lines)-logLines):]...)
		}
	}
	return fmt.Errorf("seed %d: %w\n\n%s", c.o.Seed, err, strings.Join(story, "\n"))
}
