package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/wire"
)

// Propose makes a revision, unless the current one has the same digest.
func (s *Store) Propose(ctx context.Context, p wire.Proposal) (wire.Proposed, error) {
	made, err := call(ctx, s, wire.Propose, p)
	if failure, answered := errors.AsType[*api.Refusal](err); err != nil && (!answered || failure == errAway) {
		err = wire.ErrUndecided.Saying("%v, so %v", err, wire.ErrUndecided)
	}
	return made, err
}

// Revision reads a revision. Number 0 asks for the current one, whose number is
// 0 if there is none, and whose content is empty if no secret here opens it.
func (s *Store) Revision(ctx context.Context, number int64) (wire.Revision, error) {
	return call(ctx, s, wire.Read, number)
}

// Revisions lists the revisions that are kept, oldest first.
func (s *Store) Revisions(ctx context.Context) ([]api.Revision, error) {
	return call(ctx, s, wire.Revisions, api.None{})
}

// Goroutines counts those of the store process.
func (s *Store) Goroutines(ctx context.Context) (int, error) {
	return call(ctx, s, wire.Goroutines, api.None{})
}

// Put sets or deletes a record. Every node gets it through Options.Records.
func (s *Store) Put(ctx context.Context, record wire.Record) (wire.Goal, error) {
	return call(ctx, s, wire.Put, record)
}

// Fetch reads a record from a quorum.
func (s *Store) Fetch(ctx context.Context, key string) (wire.Fetched, error) {
	return call(ctx, s, wire.Fetch, key)
}

// Await waits, for a bounded time, until every node that is up has put a goal
// into effect. It returns the nodes that have not.
func (s *Store) Await(ctx context.Context, goal wire.Goal) ([]api.Lag, error) {
	return call(ctx, s, wire.Await, goal)
}

// Forget takes the node with this ID out of the store for good.
func (s *Store) Forget(ctx context.Context, id string) (wire.Goal, error) {
	return call(ctx, s, wire.Forget, id)
}

// Routes adds the routes of the control API that the store process answers by itself.
func (s *Store) Routes(mux *http.ServeMux) {
	passOn(mux, s, api.PostFound)
	passOn(mux, s, api.PostRecover)
	passOn(mux, s, api.PostCredentials)
	api.ServeSnapshots(mux, s)
}

func passOn[Request, Answer any](mux *http.ServeMux, s *Store, route api.Route[Request, Answer]) {
	route.Serve(mux, func(ctx context.Context, request Request) (Answer, error) { return call(ctx, s, route, request) })
}

// Restore implements api.Snapshots.
func (s *Store) Restore(ctx context.Context, snapshot io.Reader, confirmed bool) (result api.Upheaval, err error) {
	err = s.request(ctx, func(ctx context.Context, c *api.Client) (err error) {
		result, err = c.Restore(ctx, snapshot, confirmed)
		return err
	})
	return result, err
}

// Snapshot implements api.Snapshots.
func (s *Store) Snapshot(ctx context.Context, w io.Writer, plain bool) error {
	return s.request(ctx, func(ctx context.Context, c *api.Client) error { return c.Snapshot(ctx, w, plain) })
}

// Unseal implements api.Snapshots.
func (s *Store) Unseal(ctx context.Context, w io.Writer, snapshot io.Reader) error {
	return s.request(ctx, func(ctx context.Context, c *api.Client) error { return c.Unseal(ctx, w, snapshot) })
}

// Import implements api.Snapshots.
func (s *Store) Import(ctx context.Context, snapshot io.Reader, request api.ImportRequest) (result api.Upheaval, err error) {
	err = s.request(ctx, func(ctx context.Context, c *api.Client) (err error) {
		result, err = c.Import(ctx, snapshot, request)
		return err
	})
	return result, err
}

// Export implements api.Snapshots.
func (s *Store) Export(ctx context.Context, w io.Writer, prefixes config.KeyPrefixes) error {
	return s.request(ctx, func(ctx context.Context, c *api.Client) error { return c.Export(ctx, w, prefixes) })
}

func call[Request, Answer any](ctx context.Context, s *Store, route api.Route[Request, Answer], request Request) (answer Answer, err error) {
	err = s.request(ctx, func(ctx context.Context, c *api.Client) (err error) {
		answer, err = api.Do(ctx, c, route, request)
		return err
	})
	return answer, err
}

// errAway counts as a missing quorum: either way this node can change nothing.
var errAway = wire.ErrNoQuorum.Saying("this node's store process does not answer")

// request waits for a child that is starting, and gives up on one that is frozen.
func (s *Store) request(ctx context.Context, use func(context.Context, *api.Client) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	clients := make(chan *http.ClientConn, 1)
	go func() {
		for began, sent := time.Now(), false; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			s.mu.Lock()
			client, heard := s.conn, s.heard
			s.mu.Unlock()
			switch {
			case client == nil && time.Since(began) > stalledAfter, client != nil && time.Since(heard) > stalledAfter:
				cancel(errAway)
			case client != nil && !sent:
				clients <- client
				sent = true
			}
		}
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case client := <-clients:
		err := use(ctx, api.NewClientOver(client))
		if err == nil || errors.As(err, new(*api.Refusal)) {
			return err
		}
		return cmp.Or(context.Cause(ctx), fmt.Errorf("the store process broke off: %w", err))
	}
}
