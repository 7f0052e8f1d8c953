package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"drover/internal/api"
	"drover/internal/store/wire"
)

// Propose makes a revision, unless the current one has the same digest.
func (s *Store) Propose(ctx context.Context, p wire.Proposal) (wire.Proposed, error) {
	made, err := call[wire.Proposed](ctx, s, wire.Propose, p)
	if failure, answered := errors.AsType[*wire.Error](err); err != nil && (!answered || failure == errAway) {
		err = &wire.Error{Code: wire.ErrUndecided.Code, Message: fmt.Sprintf("%v, so %v", err, wire.ErrUndecided)}
	}
	return made, err
}

// Revision reads a revision. Number 0 asks for the current one, whose number is
// 0 if there is none, and whose content is empty if no secret here opens it.
func (s *Store) Revision(ctx context.Context, number int64) (wire.Revision, error) {
	return call[wire.Revision](ctx, s, wire.Read, number)
}

// Revisions lists the revisions that are kept, oldest first.
func (s *Store) Revisions(ctx context.Context) ([]api.Revision, error) {
	return call[[]api.Revision](ctx, s, wire.Revisions, struct{}{})
}

// Goroutines counts those of the store process.
func (s *Store) Goroutines(ctx context.Context) (int, error) {
	return call[int](ctx, s, wire.Goroutines, struct{}{})
}

// Put sets or deletes a record. Every node gets it through Options.Records.
func (s *Store) Put(ctx context.Context, record wire.Record) (wire.Goal, error) {
	return call[wire.Goal](ctx, s, wire.Put, record)
}

// Fetch reads a record from a quorum.
func (s *Store) Fetch(ctx context.Context, key string) (wire.Fetched, error) {
	return call[wire.Fetched](ctx, s, wire.Fetch, key)
}

// Await waits, for a bounded time, until every node that is up has put a goal
// into effect. It returns the nodes that have not.
func (s *Store) Await(ctx context.Context, goal wire.Goal) ([]api.Lag, error) {
	return call[[]api.Lag](ctx, s, wire.Await, goal)
}

// Forget takes the node with this ID out of the store for good.
func (s *Store) Forget(ctx context.Context, id string) (wire.Goal, error) {
	return call[wire.Goal](ctx, s, wire.Forget, id)
}

// Found founds a store on this node alone. Unless confirmed, it only says what
// it would do, as do Recover and Restore.
func (s *Store) Found(ctx context.Context, confirmed bool) (api.Upheaval, error) {
	return call[api.Upheaval](ctx, s, wire.Found, confirmed)
}

// Recover starts the next generation from this node's data.
func (s *Store) Recover(ctx context.Context, confirmed bool) (api.Upheaval, error) {
	return call[api.Upheaval](ctx, s, wire.Recover, confirmed)
}

// Restore starts the next generation from a snapshot.
func (s *Store) Restore(ctx context.Context, snapshot io.Reader, confirmed bool) (result api.Upheaval, err error) {
	path := wire.Restore
	if confirmed {
		path += "?confirmed"
	}
	err = s.request(ctx, path, snapshot, func(r io.Reader) error { return json.NewDecoder(r).Decode(&result) })
	return result, err
}

// Snapshot writes the store's data: sealed, or plain in etcd's snapshot format.
func (s *Store) Snapshot(ctx context.Context, w io.Writer, plain bool) error {
	path := wire.Snapshot
	if plain {
		path += "?plain"
	}
	return s.request(ctx, path, nil, func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// Unseal writes a snapshot in etcd's format, once it has read and checked all of it.
func (s *Store) Unseal(ctx context.Context, w io.Writer, snapshot io.Reader) error {
	return s.request(ctx, wire.Unseal, snapshot, func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// Credentials issues an outside client's credentials.
func (s *Store) Credentials(ctx context.Context, request api.CredentialsRequest) (api.Credentials, error) {
	return call[api.Credentials](ctx, s, wire.Credentials, request)
}

func call[Result, Request any](ctx context.Context, s *Store, path string, request Request) (result Result, err error) {
	body, err := json.Marshal(request)
	if err == nil {
		err = s.request(ctx, path, bytes.NewReader(body), func(r io.Reader) error { return json.NewDecoder(r).Decode(&result) })
	}
	return result, err
}

// errAway counts as a missing quorum: either way this node can change nothing.
var errAway = &wire.Error{Code: wire.ErrNoQuorum.Code, Message: "this node's store process does not answer"}

// request waits for a child that is starting, and gives up on one that is frozen.
func (s *Store) request(ctx context.Context, path string, body io.Reader, read func(io.Reader) error) error {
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
		answer, err := post(ctx, client, path, body)
		if err == nil {
			defer answer.Close()
			err = read(answer)
		}
		if err == nil || errors.As(err, new(*wire.Error)) {
			return err
		}
		return cmp.Or(context.Cause(ctx), fmt.Errorf("the store process broke off: %w", err))
	}
}

func post(ctx context.Context, client *http.ClientConn, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://store"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := client.RoundTrip(request)
	if err != nil {
		return nil, err
	} else if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	failure := new(wire.Error)
	if err := json.NewDecoder(response.Body).Decode(failure); err != nil {
		return nil, err
	}
	return nil, failure
}
