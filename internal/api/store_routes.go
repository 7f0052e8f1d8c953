package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	"drover/internal/config"
)

// The routes of config revisions and of the store.
var (
	PostPlan        = Route[config.Bundle, Plan]{http.MethodPost, "/v1/plan"}
	PostApply       = Route[ApplyRequest, Applied]{http.MethodPost, "/v1/apply"}
	PostRollback    = Route[RevisionRequest, Applied]{http.MethodPost, "/v1/rollback"}
	PostConfig      = Route[RevisionRequest, Config]{http.MethodPost, "/v1/config"}
	GetRevisions    = Route[None, []Revision]{http.MethodGet, "/v1/revisions"}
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

// Plan is what applying a config would change.
type Plan struct {
	Base         Revision `json:"base"` // what it was compared with
	Changed      bool     `json:"changed"`
	Diff         string   `json:"diff"`         // of the config file, unified
	Consequences []string `json:"consequences"` // in words
}

// ApplyRequest asks for a config to be put into effect.
type ApplyRequest struct {
	Bundle config.Bundle `json:"bundle"`
	Base   *int64        `json:"base,omitempty"`  // refuse unless this is the current revision
	Local  bool          `json:"local,omitempty"` // on this node alone
}

// Applied is the outcome of an apply or a rollback.
type Applied struct {
	Revision Revision `json:"revision"`
	Changed  bool     `json:"changed"`
	Lagging  []Lag    `json:"lagging"`
}

// RevisionRequest names a revision. For a rollback 0 is the one before the
// current; for a config, whatever the node runs.
type RevisionRequest struct {
	Number int64 `json:"number"`
}

// Config is a config file, and the names of the files that go with it.
type Config struct {
	Revision Revision `json:"revision"`
	Local    bool     `json:"local"` // the node runs this instead of that revision
	Text     string   `json:"text"`
	Files    []string `json:"files"`
}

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
	defer response.Body.Close()
	if _, err := io.Copy(w, response.Body); err != nil {
		return err
	}
	if failure, _ := url.QueryUnescape(response.Trailer.Get(errorTrailer)); failure != "" {
		return &Refusal{failure}
	}
	return nil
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
