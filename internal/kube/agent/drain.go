package agent

import (
	"context"
	"errors"
	"time"

	"drover/internal/kube"
	"drover/internal/kube/drain"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// AnswerWithin bounds the work on a Call.
const AnswerWithin = 10 * time.Second

// Call is a request of the keeper's, to which the Reply with its ID belongs.
type Call struct {
	ID int64 `json:"id"`
	drain.Request
}

// Reply has an answer or an error.
type Reply struct {
	ID int64 `json:"id"`
	drain.Answer
	Error string `json:"error,omitempty"`
}

// keepDraining carries out drains until ctx ends.
func (a *agent) keepDraining(ctx context.Context, client *kube.Client) {
	drainer := drain.New(client)
	a.drainer.Store(drainer)
	defer a.drainer.Store(nil)
	drainer.Run(ctx)
}

func (a *agent) reply(call Call) {
	ctx, cancel := context.WithTimeout(context.Background(), AnswerWithin)
	defer cancel()
	reply := Reply{ID: call.ID}
	drainer, err := a.awaitDrainer(ctx)
	if err == nil {
		reply.Answer, err = drainer.Do(ctx, call.Request)
	}
	if err != nil {
		reply.Error = err.Error()
	}
	a.sendReport() // so that a status after the command shows its effect
	a.send(Message{Reply: &reply})
}

// awaitDrainer waits out a start, or a change of the credentials.
func (a *agent) awaitDrainer(ctx context.Context) (*drain.Drainer, error) {
	for {
		if drainer := a.drainer.Load(); drainer != nil {
			return drainer, nil
		}
		if a.warns(notice.KubernetesKubeconfig) || !wakeup.Sleep(ctx, gather) {
			return nil, errors.New("the node has no working kubeconfig")
		}
	}
}
