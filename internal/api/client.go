package api

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"
)

// Client talks to the node that runs with a data folder.
type Client struct{ http *http.Client }

// NewClient returns a client. It connects for each call.
func NewClient(dataDir string) *Client {
	return NewClientOver(&http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, dataDir) },
	})
}

// NewClientOver returns a client whose transport knows where to go.
func NewClientOver(transport http.RoundTripper) *Client {
	return &Client{&http.Client{Transport: transport}}
}

// anyHost begins a Client's URLs.
const anyHost = "http://drover"

// lookTimeout bounds the calls that change nothing.
const lookTimeout = 10 * time.Second

// Do makes any call of the control API.
func Do[Request, Answer any](ctx context.Context, c *Client, route Route[Request, Answer], request Request) (Answer, error) {
	if route.Method == http.MethodGet {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, lookTimeout, errors.New("the node does not answer; its keeper may be frozen"))
		defer cancel()
	}
	return route.Call(ctx, c.http, anyHost, request)
}

// Status describes the whole cluster.
func (c *Client) Status(ctx context.Context) (Status, error) { return Do(ctx, c, GetStatus, None{}) }

// Upgrade makes the node run the binary that is now at its path, and returns the
// process as it was before and as it is afterwards.
func (c *Client) Upgrade(ctx context.Context) (before, after Process, err error) {
	if before, err = Do(ctx, c, PostUpgrade, None{}); err != nil {
		return before, after, err
	}
	// The keeper answers first and then executes its successor, which cuts any
	// call under way.
	for deadline := time.Now().Add(3 * lookTimeout); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if after, err = Do(ctx, c, GetProcess, None{}); err != nil || after.Upgrades == before.Upgrades && after.PID == before.PID {
			continue
		}
		if after.UpgradeError != "" {
			err = errors.New(after.UpgradeError)
		}
		return before, after, err
	}
	return before, after, errors.Join(errors.New("the upgrade has not ended; see the node's log"), err)
}
