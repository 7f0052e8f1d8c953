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
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/notice"
)

// stopTimeout bounds the commands that are still to run when a node stops.
const stopTimeout = 5 * time.Second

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
	fence   uint64            // that came with last
	queue   chan []invocation // nil until there is a command to run
	pending atomic.Int32      // calls queued or running
}

type invocation struct {
	key       string // in the config
	argv, env []string
}

func (l *Loop) notify(e *entry, holding bool) {
	switch {
	case holding:
		l.tell(e, noticeMaster)
	case l.engine.Phase() != election.Running:
	case (e.stage.Mode == address.Offered || e.stage.Mode == address.Held) && l.report.States[e.Name].Problem == "":
	case l.leaving:
		l.tell(e, noticeStop)
	case e.local.Fitness < election.Drained:
		l.tell(e, noticeFault)
	default:
		l.tell(e, noticeBackup)
	}
}

// notification has keepalived's order and arguments, so that its scripts work unchanged.
func (l *Loop) notification(e *entry, state Notice) (calls []invocation) {
	priority := 100
	if e.VRRP != nil {
		priority = int(e.VRRP.Priority)
	}
	env := append(address.Environment(e.Address, l.report.States[e.Name], l.name(l.self)), "DROVER_STATE="+string(state), "DROVER_REASON="+e.reason)
	if e.Exclusive {
		env = append(env, "DROVER_"+config.EnvFence+"="+strconv.FormatUint(e.latest, 10))
	}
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

func (l *Loop) tell(e *entry, state Notice) {
	n := &e.notifier
	if state == n.last && (state != noticeMaster || e.latest == n.fence) {
		return
	}
	n.last = state
	n.fence = e.latest
	calls := l.notification(e, state)
	if len(calls) == 0 || l.opts.NoExec {
		return
	}
	if n.queue == nil {
		queue, name := make(chan []invocation, 16), e.Name
		n.queue = queue
		l.background.Go(func() { l.runNotifications(name, queue, &n.pending) })
	}
	if len(n.queue) == cap(n.queue) {
		select { // behind a slow command, the latest states matter most
		case <-n.queue:
			n.pending.Add(-1)
		default:
		}
	}
	n.pending.Add(1)
	n.queue <- calls
}

func (l *Loop) runNotifications(name string, queue <-chan []invocation, pending *atomic.Int32) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(l.ctx))
	defer cancel()
	defer context.AfterFunc(l.ctx, func() { time.AfterFunc(stopTimeout, cancel) })()
	for calls := range queue {
		for _, call := range calls {
			if err := address.RunCommand(ctx, call.argv, call.env); err != nil {
				l.opts.Event(notice.NotifyFailed, name, fmt.Sprintf("the %s command of %s failed: %v", call.key, name, err))
			}
		}
		pending.Add(-1)
	}
}
