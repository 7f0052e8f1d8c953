package agent

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"drover/internal/store/founding"
	"drover/internal/store/member"
	"drover/internal/store/seal"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// isMember makes n1 of threeVoters, with an empty instance and none of its loops running.
func isMember(t *testing.T, dir string) *Agent {
	_, inputs := threeVoters()
	inputs.Dir, inputs.Self, inputs.Keys = dir, inputs.Nodes[0], []seal.Key{seal.NewKey()}
	a := must(newAgent(slog.New(slog.NewTextHandler(t.Output(), nil)), inputs))
	a.state.Store(&state{
		Node: "n1", Instance: member.NewInstance("n1", "x"),
		Standing: founding.Standing{Cluster: founding.Cluster{ID: "c", Generation: 1, Token: "t"}},
	})
	return a
}

// leading is isMember with an etcd of its own, which a.kv reaches.
func leading(t *testing.T) *Agent {
	a := isMember(t, t.TempDir())
	instance := a.state.Load().Instance
	member.Tune()
	options := member.Options{Log: a.log, Dir: a.dataDir(instance), Name: "n1", Instance: instance, Fence: &a.fence, Quota: func() int64 { return 16 << 20 }}
	a.etcd.Store(must(member.Start(options, func() error { return nil })))
	t.Cleanup(a.stopEtcd)
	hurry(t, a, "a leader", a.etcd.Load().Leads)
	(&router{Agent: a}).route(a.view())
	return a
}

func runLoop(t *testing.T, loop func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { loop(t.Context()) })
	t.Cleanup(running.Wait)
}

// hurry keeps waking the agent's loops until done.
func hurry(t *testing.T, a *Agent, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		a.changed.notify()
		if time.Now().After(deadline) {
			t.Fatalf("no sign of %s; the usage is %+v", what, a.usage.get())
		}
	}
}
