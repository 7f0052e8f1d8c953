package api

import (
	"context"
	"io"
	"net/http"
	"net/url"
)

// unsealPath takes a snapshot as a plain body, and answers with it in etcd's format.
const unsealPath = "/v1/store/unseal"

// ServeUnseal adds the route that Client.Unseal calls. unseal must read all before it writes.
func ServeUnseal(mux *http.ServeMux, unseal func(context.Context, io.Writer, io.Reader) error) {
	mux.HandleFunc("POST "+unsealPath, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", errorTrailer)
		if err := unseal(r.Context(), w, r.Body); err != nil {
			_, _ = io.Copy(io.Discard, r.Body) // or the client sees only a broken pipe
			w.Header().Set(errorTrailer, url.QueryEscape(err.Error()))
		}
	})
}

// Unseal writes a snapshot in etcd's format. After an error, it is not whole.
func (c *Client) Unseal(ctx context.Context, w io.Writer, snapshot io.Reader) error {
	response, err := c.stream(ctx, http.MethodPost, unsealPath, io.NopCloser(snapshot))
	if err != nil {
		return err
	}
	return download(w, response)
}

// download copies a body that may end in errorTrailer.
func download(w io.Writer, response *http.Response) error {
	defer response.Body.Close()
	if _, err := io.Copy(w, response.Body); err != nil {
		return err
	}
	if failure, _ := url.QueryUnescape(response.Trailer.Get(errorTrailer)); failure != "" {
		return &Refusal{failure}
	}
	return nil
}
