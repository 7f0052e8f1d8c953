package web

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
	"drover/internal/web/access"
	"drover/internal/web/metrics"
	"drover/internal/web/webhook"
)

// longGrace is the most that the child waits for requests under way.
const longGrace = 10 * time.Second

// process is the web process.
type process struct {
	log       *slog.Logger
	keeper    *keeper
	events    chan notice.Event
	changed   chan struct{}
	dashboard *dashboard
	probes    *probes
	hook      *webhook.Poster
	// front is the dashboard's listeners and side those of the metrics, each with
	// its own limit on connections.
	front, side *port
}

// Child is the body of the web process. It returns when its keeper lets go.
func Child(ctx context.Context, log *slog.Logger) error {
	calls, err := child.Auxiliary()
	if err != nil {
		return err
	}
	c, err := connect(ctx, log, calls)
	if err != nil {
		return err
	}
	return c.run(ctx, os.Stdin, os.Stdout)
}

// connect takes the first socket that the keeper gives, which leads to the control API.
func connect(ctx context.Context, log *slog.Logger, calls *net.UnixConn) (*process, error) {
	socket, err := child.Take(calls)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	k, err := newKeeper(ctx, conn)
	if err != nil {
		return nil, err
	}
	return newProcess(log, k, func(e config.Endpoint) (net.Listener, error) { return takeListener(calls, e) }), nil
}

func newProcess(log *slog.Logger, k *keeper, listen listenFunc) *process {
	c := &process{log: log, keeper: k, events: make(chan notice.Event, 64), changed: make(chan struct{}, 1)}
	gate := access.NewGate(c.record)
	c.hook = webhook.New(k.nextEvent, func() { wakeup.Raise(c.changed) })
	family := shareRoute(k, getProcesses, fresh)
	c.probes = newProbes(k, func(ctx context.Context) metrics.Own {
		processes, _ := family.get(ctx) // a keeper that is busy costs only these metrics
		return metrics.Own{Logins: gate.Counts(), Webhook: c.hook.Counts(), Processes: processes}
	})
	c.dashboard = newDashboard(k, gate, c.probes, c.record)
	c.front, c.side = newPort(log, "the dashboard", c.dashboard, listen), newPort(log, "the metrics", c.probes, listen)
	return c
}

// record drops an event rather than wait for the keeper.
func (c *process) record(kind notice.Kind, subject, message string) {
	wakeup.Offer(c.events, notice.Event{Kind: kind, Subject: subject, Message: message})
}

func (c *process) run(ctx context.Context, input io.Reader, output io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer c.stop(ctx)
	orders := child.Orders[order](input)
	go c.dashboard.sample(ctx)

	var now order
	for encoder := json.NewEncoder(output); ; {
		failures := slices.Concat(c.front.open(), c.side.open())
		state, pause := news{Serial: now.Serial, Warnings: c.hook.Warnings()}, newsEvery
		for _, err := range failures {
			state.Warnings, pause = append(state.Warnings, notice.ListenFailed.Warn("%v", err)), time.Second
		}
		if err := encoder.Encode(state); err != nil {
			return fmt.Errorf("talking to the keeper: %w", err)
		}
		select {
		case next, open := <-orders:
			if !open {
				return nil
			} else if err := c.configure(ctx, next.Settings); err != nil {
				return err
			}
			now = next
		case event := <-c.events:
			_ = encoder.Encode(news{Event: &event}) // the next line fails too
		case <-c.changed:
		case <-time.After(pause):
		}
	}
}

func (c *process) configure(ctx context.Context, s Settings) error {
	cert, err := s.certificate()
	if err != nil {
		return err
	}
	c.dashboard.configure(s)
	c.probes.settings.Store(s.Metrics)
	c.hook.Configure(ctx, s.Cluster, s.Webhook)
	c.front.want(config.Web{Dashboard: s.Dashboard}.Listens(), cert)
	c.side.want(config.Web{Metrics: s.Metrics}.Listens(), nil)
	return nil
}

func (c *process) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longGrace)
	defer cancel()
	var ports sync.WaitGroup
	ports.Go(func() { c.front.close(ctx) })
	c.side.close(ctx)
	ports.Wait()
}
