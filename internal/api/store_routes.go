package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
)

// The routes of the store.
var (
	PostForget      = Route[ForgetRequest, None]{http.MethodPost, "/v1/forget"}
	PostFound       = Route[Confirmation, Upheaval]{http.MethodPost, "/v1/store/found"}
	PostRecover     = Route[Confirmation, Upheaval]{http.MethodPost, "/v1/store/recover"}
	PostCredentials = Route[CredentialsRequest, Credentials]{http.MethodPost, "/v1/store/credentials"}
)

// These two carry a snapshot as a plain body, of any size.
const (
	snapshotPath = "/v1/store/snapshot"
	restorePath  = "/v1/store/restore"
)

// ForgetRequest names a node that is gone for good.
type ForgetRequest struct {
	Node string `json:"node"`
}

// Confirmation tells a destructive call to act, and not only to describe.
type Confirmation struct {
	Confirmed bool `json:"confirmed"`
}

// ServeSnapshots adds the routes that Client.Snapshot and Client.Restore call.
func ServeSnapshots(mux *http.ServeMux, snapshot func(context.Context, io.Writer, bool) error,
	restore func(context.Context, io.Reader, bool) (Upheaval, error),
) {
	mux.HandleFunc("GET "+snapshotPath, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", errorTrailer)
		if err := snapshot(r.Context(), w, r.URL.Query().Get("format") == "plain"); err != nil {
			w.Header().Set(errorTrailer, url.QueryEscape(err.Error()))
		}
	})
	mux.HandleFunc("POST "+restorePath, func(w http.ResponseWriter, r *http.Request) {
		result, err := restore(r.Context(), r.Body, r.URL.Query().Has("confirmed"))
		if err != nil {
			_, _ = io.Copy(io.Discard, r.Body) // or the client sees only a broken pipe
			reply(w, http.StatusConflict, Refusal{err.Error()})
			return
		}
		reply(w, http.StatusOK, result)
	})
}

// errorTrailer reports a failure that came after the body had begun.
const errorTrailer = "Drover-Error"

// Snapshot writes a snapshot of the store: sealed, or plain in etcd's format.
// After an error, it is not whole.
func (c *Client) Snapshot(ctx context.Context, w io.Writer, plain bool) error {
	path := snapshotPath
	if plain {
		path += "?format=plain"
	}
	response, err := c.stream(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return download(w, response)
}

// Restore replaces the store by a snapshot or, unless confirmed, says what that would do.
func (c *Client) Restore(ctx context.Context, snapshot io.Reader, confirmed bool) (result Upheaval, err error) {
	path := restorePath
	if confirmed {
		path += "?confirmed"
	}
	response, err := c.stream(ctx, http.MethodPost, path, io.NopCloser(snapshot))
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	return result, json.NewDecoder(response.Body).Decode(&result)
}

func (c *Client) stream(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://drover"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, wrapped.Err
	} else if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	refusal := &Refusal{"the node answered " + response.Status}
	_ = json.NewDecoder(response.Body).Decode(refusal) // else the status must do
	return nil, refusal
}
