package floating

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/health"
	"drover/internal/notice"
)

const (
	commandTimeout = 30 * time.Second
	// stopTimeout bounds the commands that are still to run when a node stops.
	stopTimeout       = 5 * time.Second
	firstAcquirePause = 250 * time.Millisecond
	lastAcquirePause  = 10 * time.Second
)

// environment describes an address to a command.
func (l *Loop) environment(e *entry) []string {
	ips := make([]string, len(e.IPs))
	for i, ip := range e.IPs {
		ips[i] = ip.String()
	}
	return []string{
		"DROVER_ADDRESS=" + e.Name, "DROVER_IP=" + ips[0], "DROVER_IPS=" + strings.Join(ips, " "),
		"DROVER_INTERFACE=" + l.report.States[e.Name].Interface, "DROVER_NODE=" + l.name(l.self),
	}
}

func runCommand(ctx context.Context, argv, env []string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	output, err := health.RunCommand(ctx, argv, env)
	if err != nil && output != "" {
		return fmt.Errorf("%w; it printed %q", err, output)
	}
	return err
}

// acquirer runs an address's acquire command until it succeeds: once for each
// tenure, and again after each conflict won, in which the rival may have run it.
type acquirer struct {
	occasion [2]uint64
	stop     context.CancelFunc // nil while there is no occasion
	done     bool
	failure  error
}

func (a *acquirer) reset() {
	if a.stop != nil {
		a.stop()
	}
	*a = acquirer{}
}

func (e *entry) acquired() bool { return len(e.Acquire) == 0 || e.acquirer.done }

func (l *Loop) acquire(e *entry, holding bool) {
	a, occasion := &e.acquirer, [2]uint64{e.view.Term, e.view.Victories}
	if len(e.Acquire) == 0 || !holding || e.view.Hushed {
		a.reset()
		return
	}
	if a.stop != nil && a.occasion == occasion {
		return
	}
	a.reset()
	var ctx context.Context
	ctx, a.stop = context.WithCancel(l.ctx)
	a.occasion = occasion
	argv, env := e.Acquire, l.environment(e)
	l.background.Go(func() {
		for pause := firstAcquirePause; ctx.Err() == nil; pause = min(2*pause, lastAcquirePause) {
			err := runCommand(ctx, argv, env)
			l.post(ctx, func() {
				if err == nil {
					l.opts.Event(notice.AddressAcquired, e.Name, "the acquire command of "+e.Name+" succeeded")
				} else if a.failure == nil {
					l.opts.Event(notice.AcquireFailed.Kind(), e.Name, fmt.Sprintf("the acquire command of %s failed, and is tried again: %v", e.Name, err))
				}
				a.done, a.failure = err == nil, err
			})
			if err == nil {
				return
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	})
}

// Notice is a node's state for an address, in keepalived's words.
type Notice string

const (
	noticeMaster Notice = "MASTER"
	noticeBackup Notice = "BACKUP"
	noticeFault  Notice = "FAULT"
	noticeStop   Notice = "STOP"
)

// notifier runs an address's notify command, one call at a time and in order.
type notifier struct {
	last    Notice
	command func(Notice) []invocation // nil without a command
	queue   chan []invocation
	pending atomic.Int32 // calls queued or running
}

type invocation struct {
	key       string // in the config
	argv, env []string
}

func (l *Loop) notify(e *entry, holding bool) {
	n := &e.notifier
	n.command = nil
	if len(slices.Concat(e.Notify, e.OnMaster, e.OnBackup, e.OnFault, e.OnStop)) > 0 && !l.opts.NoExec {
		n.command = func(state Notice) []invocation { return l.notification(e, state) }
		if n.queue == nil {
			queue, name := make(chan []invocation, 16), e.Name
			n.queue = queue
			l.background.Go(func() { l.runNotifications(name, queue, &n.pending) })
		}
	}
	switch {
	case holding:
		n.tell(noticeMaster)
	case l.engine.Phase() != election.Running:
	case e.stage.Mode == address.Offered || e.stage.Mode == address.Held && l.report.States[e.Name].Problem == "":
	case l.leaving:
		n.tell(noticeStop)
	case e.local.Fitness < election.Drained:
		n.tell(noticeFault)
	default:
		n.tell(noticeBackup)
	}
}

// notification has keepalived's order and arguments, so that its scripts work unchanged.
func (l *Loop) notification(e *entry, state Notice) (calls []invocation) {
	priority := 100
	if e.VRRP != nil {
		priority = int(e.VRRP.Priority)
	}
	env := append(l.environment(e), "DROVER_STATE="+string(state), "DROVER_REASON="+e.reason)
	own := map[Notice][]string{noticeMaster: e.OnMaster, noticeBackup: e.OnBackup, noticeFault: e.OnFault, noticeStop: e.OnStop}
	if argv := own[state]; len(argv) > 0 {
		calls = append(calls, invocation{"on_" + strings.ToLower(string(state)), argv, env})
	}
	if len(e.Notify) > 0 {
		argv := append(slices.Clone(e.Notify), "INSTANCE", e.Name, string(state), strconv.Itoa(priority))
		calls = append(calls, invocation{"notify", argv, env})
	}
	return calls
}

func (n *notifier) tell(state Notice) {
	if state == n.last {
		return
	}
	n.last = state
	if n.command == nil {
		return
	}
	if len(n.queue) == cap(n.queue) {
		select { // behind a slow command, the latest states matter most
		case <-n.queue:
			n.pending.Add(-1)
		default:
		}
	}
	n.pending.Add(1)
	n.queue <- n.command(state)
}

func (n *notifier) close() {
	if n.queue != nil {
		n.tell(noticeStop)
		close(n.queue)
	}
}

func (l *Loop) runNotifications(name string, queue <-chan []invocation, pending *atomic.Int32) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(l.ctx))
	defer cancel()
	defer context.AfterFunc(l.ctx, func() { time.AfterFunc(stopTimeout, cancel) })()
	for calls := range queue {
		for _, call := range calls {
			if err := runCommand(ctx, call.argv, call.env); err != nil {
				l.opts.Event(notice.NotifyFailed, name, fmt.Sprintf("the %s command of %s failed: %v", call.key, name, err))
			}
		}
		pending.Add(-1)
	}
}
