package agent

import (
	"context"
	"errors"
	"net/http"
	"time"

	"drover/internal/wakeup"
)

// pauseWait is how long the lead waits for a voter to pause, before it passes anyway.
const pauseWait = time.Second

// pauseVoters has every voter's writes wait for the next leader, so that none is dropped as the lead passes.
func (a *Agent) pauseVoters(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pauseWait)
	defer cancel()
	client := a.peerClient()
	defer client.CloseIdleConnections()
	v := a.view()
	wakeup.All(v.profiles, func(_ int, c profile) {
		var err error
		switch {
		case c.ID == v.own.ID:
			err = a.pause(ctx)
		case c.Serving:
			_, err = callPeer(ctx, client, c.ID, pausePath, nil)
		}
		if err != nil {
			a.log.Debug("a voter does not pause its writes", "voter", c.Name, "error", err)
		}
	})
}

func (a *Agent) pause(ctx context.Context) error {
	etcd := a.etcd.Load()
	if etcd == nil {
		return errors.New("no member runs here")
	}
	return etcd.PauseWrites(ctx)
}

func (a *Agent) answerPause(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), pauseWait)
	defer cancel()
	if err := a.pause(ctx); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
