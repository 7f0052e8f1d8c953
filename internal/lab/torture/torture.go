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

	"drover/internal/wakeup"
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

// Torture deals the faults, one after another. It goes on after a fault that has
// failed, if every invariant holds again.
func (c *Cluster) Torture(ctx context.Context) (record Record, failures error) {
	deck, err := chosen(c.o.Only)
	if err != nil {
		return nil, err
	}
	for i := range c.o.Faults {
		if i%len(deck) == 0 { // so that every kind comes up equally often
			c.rng.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		f := deck[i%len(deck)]
		c.history = c.history[max(0, len(c.history)-historyLines):]
		c.logf("fault %d: %s", i+1, f.name)
		outcome, err := c.suffer(ctx, f)
		if ctx.Err() != nil {
			return record, errors.Join(failures, ctx.Err())
		}
		outcome.Fault, outcome.Failed = f.name, err != nil
		record = append(record, outcome)
		if err == nil {
			continue
		}
		c.logf("FAILED: %v", err)
		failures = errors.Join(failures, c.failure(fmt.Errorf("fault %d, %s: %w", i+1, f.name, err)))
		if outcome.Recovery == 0 {
			break
		}
	}
	return record, failures
}

// suffer deals one fault. The outcome has a Recovery if the cluster came through it.
func (c *Cluster) suffer(ctx context.Context, f fault) (outcome Outcome, err error) {
	lasts := c.length(f)
	finish := nothing
	if f.traits&gentle != 0 {
		if finish, err = c.holdConnection(); err != nil {
			return outcome, err
		}
	}
	began := time.Now()
	heal, err := f.inflict(c)
	if err != nil {
		return outcome, err
	}
	wakeup.Sleep(ctx, lasts)
	broken := finish()
	c.logf("it heals")
	healed := time.Now()
	healErr := heal()
	if err := c.Check(ctx, c.scaled(patience)); err != nil {
		return outcome, errors.Join(healErr, err)
	}
	outcome.Recovery, outcome.Outages = time.Since(healed), c.load.outages(began)
	if f.traits&refuses != 0 {
		since := c.load.outages(healed)
		for _, flow := range []flow{connections, connections6, outerConnections, requests} {
			outcome.Outages[flow] = since[flow]
		}
	}
	outcome.Moves, err = c.moves.take(f.moves)
	c.logf("all holds; %v", outcome)
	return outcome, errors.Join(healErr, broken, err, outcome.Outages.within(f.bounds, c.o.Slack))
}

// length is short for most faults. Some outlast every grace and lease.
func (c *Cluster) length(f fault) time.Duration {
	least := min(c.scaled(200*time.Millisecond), 3*time.Second) // more than down_after
	short, long := c.between(least, 4*time.Second), c.between(12*time.Second, 25*time.Second)
	switch drawLong := c.rng.IntN(6) == 0; {
	case f.traits&instant != 0:
		return 0
	case drawLong:
		return long
	case f.traits&slow != 0:
		return short + 6*time.Second
	}
	return short
}

// historyLines is how much of the earlier faults' history a failure repeats.
const historyLines = 30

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
		_, _ = fmt.Fprintf(c.o.Log, "seed %d: %s\n", c.o.Seed, line)
	}
}

// failure adds to an error all that is needed to look into it.
func (c *Cluster) failure(err error) error {
	const logLines = 25
	story := slices.Clone(c.history)
	for _, n := range c.nodes {
		if j := c.journals[n]; j != nil {
			lines := strings.Split(strings.TrimSpace(j.text()), "\n")
			story = append(append(story, "", "The end of "+n.Name+"'s log:"), lines[max(0, len(lines)-logLines):]...)
		}
	}
	return fmt.Errorf("seed %d: %w\n\n%s", c.o.Seed, err, strings.Join(story, "\n"))
}
