package exclusive

import (
	"context"
	"errors"
	"syscall"

	"drover/internal/lab/cluster"
	"drover/internal/phrase"
)

// A fault takes the address from its holder.
type fault struct {
	name string
	// leader says that the holder is first made the store's leader.
	leader bool
	strike func(ctx context.Context, t *Trial, holder *cluster.Node) error
}

var faults = []fault{
	{name: "power-cut", strike: cutPower},
	{name: "power-cut-leader", strike: cutPower, leader: true},
	{name: "partition", strike: func(_ context.Context, t *Trial, holder *cluster.Node) error {
		return t.lab.Partition(hosts(holder), hosts(t.except(holder)...))
	}},
	{name: "deaf", strike: func(_ context.Context, t *Trial, holder *cluster.Node) (err error) {
		for _, other := range t.except(holder) {
			err = errors.Join(err, t.lab.Cut(other.Host, holder.Host))
		}
		return err
	}},
	{name: "mute", strike: func(_ context.Context, t *Trial, holder *cluster.Node) (err error) {
		for _, other := range t.except(holder) {
			err = errors.Join(err, t.lab.Cut(holder.Host, other.Host))
		}
		return err
	}},
	{name: "kill", strike: func(_ context.Context, _ *Trial, holder *cluster.Node) error { return holder.Kill() }},
	{name: "freeze", strike: func(_ context.Context, _ *Trial, holder *cluster.Node) error {
		return holder.Keeper.Signal(syscall.SIGSTOP)
	}},
	{name: "stop", strike: func(ctx context.Context, _ *Trial, holder *cluster.Node) error { return holder.Stop(ctx) }},
	{name: "move", strike: func(_ context.Context, _ *Trial, holder *cluster.Node) error {
		_, err := holder.CLI("move", name)
		return err
	}},
}

func cutPower(_ context.Context, _ *Trial, holder *cluster.Node) error { return holder.PowerOff() }

// Faults names them all.
func Faults() []string { return phrase.Each(faults, func(f fault) string { return f.name }) }
