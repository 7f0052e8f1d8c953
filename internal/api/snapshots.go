package api

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"drover/internal/config"
)

// These carry a snapshot as a plain body, of any size.
const (
	snapshotPath = "/v1/store/snapshot"
	restorePath  = "/v1/store/restore"
	unsealPath   = "/v1/store/unseal"
	importPath   = "/v1/store/import"
	exportPath   = "/v1/store/export"
)

// errorTrailer reports a failure that came after the body had begun.
const errorTrailer = "Drover-Error"

// Snapshots is what saves and restores the store. After an error, what it has written is not whole.
type Snapshots interface {
	// Snapshot writes the store's data: sealed, or plain in etcd's format.
	Snapshot(ctx context.Context, w io.Writer, plain bool) error
	// Restore replaces the store by a snapshot or, unless confirmed, says what that would do.
	Restore(ctx context.Context, snapshot io.Reader, confirmed bool) (Upheaval, error)
	// Unseal writes a snapshot in etcd's format, once it has read and checked all of it.
	Unseal(ctx context.Context, w io.Writer, snapshot io.Reader) error
	// Import adds a stock etcd's keys and leases to the store or, unless confirmed, says what that would do.
	Import(ctx context.Context, snapshot io.Reader, request ImportRequest) (Upheaval, error)
	// Export writes the outside clients' keys with these prefixes as a stock etcd's snapshot.
	Export(ctx context.Context, w io.Writer, prefixes config.KeyPrefixes) error
}

// ServeSnapshots adds the routes through which a Client reaches s.
func ServeSnapshots(mux *http.ServeMux, s Snapshots) {
	serveDownload(mux, "GET "+snapshotPath, func(w io.Writer, r *http.Request) error {
		return s.Snapshot(r.Context(), w, r.URL.Query().Get("format") == "plain")
	})
	serveDownload(mux, "POST "+unsealPath, func(w io.Writer, r *http.Request) error { return s.Unseal(r.Context(), w, r.Body) })
	serveDownload(mux, "GET "+exportPath, func(w io.Writer, r *http.Request) error {
		return s.Export(r.Context(), w, r.URL.Query()["prefix"])
	})
	serveUpload(mux, "POST "+restorePath, func(r *http.Request) (Upheaval, error) {
		return s.Restore(r.Context(), r.Body, r.URL.Query().Has("confirmed"))
	})
	serveUpload(mux, "POST "+importPath, func(r *http.Request) (Upheaval, error) {
		query := r.URL.Query()
		return s.Import(r.Context(), r.Body, ImportRequest{Prefixes: query["prefix"], Confirmed: query.Has("confirmed")})
	})
}

func serveUpload(mux *http.ServeMux, pattern string, take func(*http.Request) (Upheaval, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		result, err := take(r)
		_, _ = io.Copy(io.Discard, r.Body) // or a client that is refused sees only a broken pipe
		answerWith(w, result, err)
	})
}

func serveDownload(mux *http.ServeMux, pattern string, write func(io.Writer, *http.Request) error) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", errorTrailer)
		if err := write(w, r); err != nil {
			_, _ = io.Copy(io.Discard, r.Body) // or the client sees only a broken pipe
			w.Header().Set(errorTrailer, url.QueryEscape(err.Error()))
		}
	})
}

// Snapshot implements Snapshots.
func (c *Client) Snapshot(ctx context.Context, w io.Writer, plain bool) error {
	path := snapshotPath
	if plain {
		path += "?format=plain"
	}
	return c.download(ctx, w, http.MethodGet, path, nil)
}

// Restore implements Snapshots.
func (c *Client) Restore(ctx context.Context, snapshot io.Reader, confirmed bool) (Upheaval, error) {
	return c.upload(ctx, restorePath, url.Values{}, snapshot, confirmed)
}

// Import implements Snapshots.
func (c *Client) Import(ctx context.Context, snapshot io.Reader, request ImportRequest) (Upheaval, error) {
	return c.upload(ctx, importPath, url.Values{"prefix": request.Prefixes}, snapshot, request.Confirmed)
}

// Export implements Snapshots.
func (c *Client) Export(ctx context.Context, w io.Writer, prefixes config.KeyPrefixes) error {
	return c.download(ctx, w, http.MethodGet, exportPath+"?"+url.Values{"prefix": prefixes}.Encode(), nil)
}

func (c *Client) upload(ctx context.Context, path string, query url.Values, snapshot io.Reader, confirmed bool) (Upheaval, error) {
	if confirmed {
		query.Set("confirmed", "")
	}
	path += "?" + query.Encode()
	return receive[Upheaval](send(ctx, c.http, http.MethodPost, anyHost+path, io.NopCloser(snapshot))) //nolint:bodyclose // receive closes it
}

// Unseal implements Snapshots.
func (c *Client) Unseal(ctx context.Context, w io.Writer, snapshot io.Reader) error {
	return c.download(ctx, w, http.MethodPost, unsealPath, io.NopCloser(snapshot))
}

// download copies a body that may end in errorTrailer.
func (c *Client) download(ctx context.Context, w io.Writer, method, path string, body io.Reader) error {
	response, err := send(ctx, c.http, method, anyHost+path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(w, response.Body); err != nil {
		return err
	}
	if failure, _ := url.QueryUnescape(response.Trailer.Get(errorTrailer)); failure != "" {
		return &Refusal{Message: failure}
	}
	return nil
}
