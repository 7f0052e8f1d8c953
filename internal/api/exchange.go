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
	// Code is for the refusals that a caller tells apart, with errors.Is. It travels in codeHeader.
	Code string `json:"-"`
}

const codeHeader = "Drover-Code"

func (r *Refusal) Error() string { return r.Message }

// Is compares codes.
func (r *Refusal) Is(target error) bool {
	other, ok := target.(*Refusal)
	return ok && r.Code != "" && r.Code == other.Code
}

// Saying returns the same refusal in other words.
func (r *Refusal) Saying(format string, args ...any) *Refusal {
	return &Refusal{fmt.Sprintf(format, args...), r.Code}
}

// Serve adds the route to mux.
func (r Route[Request, Answer]) Serve(mux *http.ServeMux, do func(context.Context, Request) (Answer, error)) {
	mux.HandleFunc(r.Method+" "+r.Path, func(w http.ResponseWriter, req *http.Request) {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxBody)).Decode(&request); err != nil && !errors.Is(err, io.EOF) {
			reply(w, http.StatusBadRequest, Refusal{Message: "unreadable request: " + err.Error()})
			return
		}
		answer, err := do(req.Context(), request)
		answerWith(w, answer, err)
	})
}

func answerWith[Answer any](w http.ResponseWriter, answer Answer, err error) {
	if err == nil {
		reply(w, http.StatusOK, answer)
		return
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Code != "" {
		w.Header().Set(codeHeader, refusal.Code)
	}
	reply(w, http.StatusConflict, Refusal{Message: err.Error()})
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
	return receive[Answer](send(ctx, client, r.Method, base+r.Path, bytes.NewReader(body))) //nolint:bodyclose // receive closes it
}

// send turns every status but OK into a Refusal.
func send(ctx context.Context, client *http.Client, method, target string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, body)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, wrapped.Err
	} else if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	refusal, err := receive[Refusal](response, nil)
	if err != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("the node answered %q to %s; it may run another version of drover", response.Status, request.URL.Path)
	}
	refusal.Code = response.Header.Get(codeHeader)
	return nil, &refusal
}

// receive reads the JSON of what send has returned.
func receive[Answer any](response *http.Response, failure error) (answer Answer, err error) {
	if failure != nil {
		return answer, failure
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, maxBody)).Decode(&answer)
	return answer, err
}
