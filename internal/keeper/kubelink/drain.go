package kubelink

import (
	"context"
	"errors"
	"time"

	"drover/internal/api"
	"drover/internal/kube/agent"
	"drover/internal/kube/drain"
	"drover/internal/wakeup"
)

// Drain has the process carry out a request. Without Kubernetes, the answer is that there is no such Node.
func (l *Integration) Drain(ctx context.Context, request drain.Request) (drain.Answer, error) {
	if cfg, _ := l.opts.Config(); cfg.Kubernetes == nil {
		return drain.Answer{}, nil
	}
	l.calling.Lock()
	defer l.calling.Unlock()
	// The process gives up first, so it does nothing that the caller takes for undone.
	ctx, cancel := context.WithTimeout(ctx, agent.AnswerWithin+2*time.Second)
	defer cancel()
	l.calls++
	call := &agent.Call{ID: l.calls, Request: request}
	l.setCall(call)
	defer l.setCall(nil)
	for {
		l.mu.Lock()
		reply := l.reply
		l.mu.Unlock()
		switch {
		case reply.ID == call.ID && reply.Error != "":
			return drain.Answer{}, errors.New(reply.Error)
		case reply.ID == call.ID:
			return reply.Answer, nil
		case !wakeup.Next(ctx, l.replied):
			return drain.Answer{}, errors.New("the Kubernetes process does not answer")
		}
	}
}

func (l *Integration) setCall(call *agent.Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.call = call
	wakeup.Raise(l.ordered)
}

func (l *Integration) hearReply(reply agent.Reply) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reply = reply
	wakeup.Raise(l.replied)
}

// Drains lists the Kubernetes nodes that are drained, or being drained.
func (l *Integration) Drains() []api.KubernetesDrain {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.report.Drains
}
