package address

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/health"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

const (
	commandTimeout    = 30 * time.Second
	firstAcquirePause = 250 * time.Millisecond
	lastAcquirePause  = 10 * time.Second
)

// Acquirer announces by the acquire command, which it runs until it succeeds: once for
// each tenure, and again after each conflict won, in which the rival may have run it.
type Acquirer struct {
	Services
	run *acquisition // nil while there is no occasion
}

type acquisition struct {
	occasion [2]uint64
	stop     context.CancelFunc
	result   atomic.Pointer[error] // of the last try
}

// Announce implements Announcer.
func (a *Acquirer) Announce(d Duty) Standing {
	occasion := [2]uint64{d.Term, d.Victories}
	if d.Role != election.Holding || !d.Held || d.State.Applied.Mode != Held || d.State.Problem != "" || d.Hushed {
		a.Close(true)
		return Standing{Pending: true}
	}
	if a.run == nil || a.run.occasion != occasion {
		a.Close(false)
		ctx, stop := context.WithCancel(context.Background())
		run := &acquisition{occasion: occasion, stop: stop}
		a.run = run
		a.Go(func() { a.acquire(ctx, d, run) })
	}
	result := a.run.result.Load()
	standing := Standing{Pending: result == nil || *result != nil}
	if result != nil && *result != nil {
		standing.Warnings.Add(notice.AcquireFailed, "the acquire command of %s fails: %v", d.Address.Name, *result)
	}
	return standing
}

// Close implements Announcer.
func (a *Acquirer) Close(bool) {
	if a.run != nil {
		a.run.stop()
	}
	a.run = nil
}

func (a *Acquirer) acquire(ctx context.Context, d Duty, run *acquisition) {
	name := d.Address.Name
	for pause := firstAcquirePause; ; pause = min(2*pause, lastAcquirePause) {
		err := RunCommand(ctx, d.Address.Acquire, Environment(d.Address, d.State, a.Node))
		if ctx.Err() != nil {
			return
		}
		first := run.result.Swap(&err) == nil
		a.Changed()
		if err == nil {
			a.Event(notice.AddressAcquired, name, "the acquire command of "+name+" succeeded")
			return
		}
		if first {
			a.Event(notice.AcquireFailed.Kind(), name, fmt.Sprintf("the acquire command of %s failed, and is tried again: %v", name, err))
		}
		wakeup.Sleep(ctx, pause)
	}
}

// Environment describes an address to a command.
func Environment(a config.Address, state State, node string) []string {
	ips := phrase.Each(a.IPs, netip.Addr.String)
	return []string{
		"DROVER_ADDRESS=" + a.Name, "DROVER_IP=" + ips[0], "DROVER_IPS=" + strings.Join(ips, " "),
		"DROVER_INTERFACE=" + state.Interface, "DROVER_NODE=" + node,
	}
}

// RunCommand runs one of an address's commands, for a limited time.
func RunCommand(ctx context.Context, argv, env []string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	output, err := health.RunCommand(ctx, argv, env)
	if err != nil && output != "" {
		return fmt.Errorf("%w; it printed %q", err, output)
	}
	return err
}
