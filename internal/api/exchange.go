package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// maxBody bounds a request or an answer.
const maxBody = 64 << 20

// Route is one call of an API: a method, a path that starts with the API's
// version, and the JSON bodies that go each way.
type Route[Request, Answer any] struct{ Method, Path string }

// Refusal is an error that the other side reported, as opposed to a failure to
// reach it.
type Refusal struct {
	Message string `json:"error"`
}

func (r *Refusal) Error() string { return r.Message }

// Serve adds the route to mux.
func (r Route[Request, Answer]) Serve(mux *http.ServeMux, do func(context.Context, Request) (Answer, error)) {
	mux.HandleFunc(r.Method+" "+r.Path, func(w http.ResponseWriter, req *http.Request) {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxBody)).Decode(&request); err != nil && !errors.Is(err, io.EOF) {
			reply(w, http.StatusBadRequest, Refusal{"unreadable request: " + err.Error()})
		} else if answer, err := do(req.Context(), request); err != nil {
			reply(w, http.StatusConflict, Refusal{err.Error()})
		} else {
			reply(w, http.StatusOK, answer)
		}
	})
}

func reply[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller has gone
}

// Call makes the call at base, which is a URL without a path.
func (r Route[Request, Answer]) Call(ctx context.Context, client *http.Client, base string, request Request) (answer Answer, err error) {
	var body []byte
	if r.Method != http.MethodGet {
		if body, err = json.Marshal(request); err != nil {
			return answer, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.Method, base+r.Path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	resp, err := client.Do(req)
	if wrapped := (*url.Error)(nil); errors.As(err, &wrapped) {
		return answer, wrapped.Err
	} else if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	decoder := json.NewDecoder(io.LimitReader(resp.Body, maxBody))
	if resp.StatusCode == http.StatusOK {
		return answer, decoder.Decode(&answer)
	}
	refusal := &Refusal{}
	if decoder.Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("the node answered %q to %s; it may run another version of drover", resp.Status, r.Path)
	}
	return answer, refusal
}
