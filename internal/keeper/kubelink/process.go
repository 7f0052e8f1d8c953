package kubelink

import (
	"context"
	"encoding/json"
	"net"
	"reflect"
	"time"

	"drover/internal/child"
	"drover/internal/kube/agent"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	// killAfter is the silence after which a frozen process is replaced.
	killAfter = 30 * time.Second
	// stopWithin is how long it has to give up what it holds in Kubernetes.
	stopWithin = time.Second
)

func (l *Integration) newSupervisor() *child.Supervisor[agent.Message] {
	return child.NewSupervisor(child.Options[agent.Message]{
		Args: append([]string{agent.Command}, l.opts.Args...), Silence: killAfter, Grace: stopWithin, Linger: stopWithin,
		Confine: l.opts.Confine, Stderr: l.opts.Stderr,
		Talk: l.sendOrders, Hear: l.receive, Ended: l.ended,
	})
}

// Without stops the process, calls during, and lets a new one start.
func (l *Integration) Without(ctx context.Context, during func() error) error {
	return l.child.Without(ctx, during)
}

func (l *Integration) ended(end child.End) {
	l.mu.Lock()
	l.report, l.crash = agent.Report{}, end.Reason
	l.mu.Unlock()
	if !end.Asked {
		l.opts.Event(notice.KubernetesRestarted, "", "the Kubernetes process ended, and starts again: "+end.Reason)
	}
}

// sendOrders sends the parts that have changed.
func (l *Integration) sendOrders(ctx context.Context, orders *json.Encoder, _ *net.UnixConn) {
	var sent agent.Order
	for awake := true; awake; awake = wakeup.Next(ctx, l.ordered) {
		l.mu.Lock()
		order := l.order
		order.Credentials, order.Call = l.credentials, l.call
		l.mu.Unlock()
		news := order
		if order.Setup != nil {
			if sent.Setup != nil && sent.Setup.Digest == order.Setup.Digest {
				news.Setup = nil
			}
			if sent.State != nil && sent.State.Stamp == order.State.Stamp {
				news.State = nil
			}
			if reflect.DeepEqual(sent.Cluster, order.Cluster) {
				news.Cluster = nil
			}
			if sent.Credentials == order.Credentials {
				news.Credentials = nil
			}
			if sent.Call == order.Call {
				news.Call = nil
			}
			sent = order
			if news != (agent.Order{}) && orders.Encode(news) != nil {
				return
			}
		}
	}
}

func (l *Integration) receive(ctx context.Context, m agent.Message) {
	switch {
	case m.Report != nil:
		if m.Report.Refused {
			l.refused.Store(true)
		}
		l.mu.Lock()
		l.report, l.crash = *m.Report, ""
		l.mu.Unlock()
	case m.Event != nil:
		l.opts.Event(m.Event.Kind, m.Event.Subject, m.Event.Message)
	case m.Reply != nil:
		l.hearReply(*m.Reply)
	case m.Proposal != nil:
		l.store(ctx, *m.Proposal)
	}
}
