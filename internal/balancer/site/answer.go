package site

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"drover/internal/balancer/http1"
	"drover/internal/config"
)

// Why drover answers in place of a backend, beside the faults of messages.
const (
	ErrNoRoute   http1.Fault = "no route matches"
	ErrNoBackend http1.Fault = "no backend is available"
	ErrBrokeOff  http1.Fault = "the backend broke off"
	ErrSilent    http1.Fault = "the backend did not answer in time"
	ErrSlow      http1.Fault = "the client took too long"
	ErrRejected  http1.Fault = "rejected by a rule"
	ErrGone      http1.Fault = "the connection ended"
)

// Answer returns the response if the route makes it itself. The error is for the log.
func (s *Site) Answer(route *Route, r *Request) (page config.Page, answered bool, err error) {
	switch redirect := route.Redirect; {
	case route.redirects(r):
		location := config.Header{Name: "Location", Value: redirect.To}
		return config.Page{Status: redirect.Status, Headers: []config.Header{location}}, true, nil
	case route.Respond != nil && route.Respond.Headers == nil:
		return s.Page(route.Respond.Status, nil), true, nil
	case route.Respond != nil:
		return *route.Respond, true, nil
	case route.Pool == nil:
		return s.Page(http.StatusServiceUnavailable, ErrNoRoute), true, ErrNoRoute
	}
	return page, false, nil
}

// Page is the response with a status. cause may be nil, and is shown to the client.
func (s *Site) Page(status int, cause error) config.Page {
	if page, ok := s.pages[status]; ok {
		return page
	}
	body := fmt.Appendf(nil, "%d %s", status, http.StatusText(status))
	if cause != nil {
		body = fmt.Appendf(body, ": %v", cause)
	}
	return config.Page{Status: status, Body: append(body, '\n'), Headers: []config.Header{
		{Name: "Content-Type", Value: config.Literal("text/plain; charset=utf-8")},
		{Name: "Cache-Control", Value: config.Literal("no-cache")},
	}}
}

// HasBody reports whether a response with this status may have a body.
func HasBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

// Safe reports whether a request with no body may be sent twice (RFC 9110 section 9.2.1).
func Safe[Method string | []byte](method Method) bool {
	return string(method) == "GET" || string(method) == "HEAD" || string(method) == "OPTIONS" || string(method) == "TRACE"
}

// FreshEnough is how long a backend's connection may have been idle for a request
// that cannot be sent twice. Servers keep theirs for 2 s or more.
const FreshEnough = time.Second

// Entry is a line of the access log.
type Entry struct {
	Client                         netip.AddrPort
	Method, Host, Target, Protocol string
	UserAgent                      string
	Route                          *Route
	Backend                        netip.AddrPort
	Status                         int
	Bytes                          int64
	Took                           time.Duration
	Err                            error
}

// Logs reports whether the site has an access log.
func (s *Site) Logs() bool { return s.log != nil }

// Log writes an entry, if the site Logs. The log's handler quotes clients' text.
func (s *Site) Log(e *Entry) {
	if s.log == nil {
		return
	}
	attrs := []slog.Attr{
		slog.String("balancer", s.name), slog.String("client", e.Client.String()), slog.String("method", e.Method),
		slog.String("host", e.Host), slog.String("uri", e.Target), slog.String("protocol", e.Protocol),
		slog.Int("status", e.Status), slog.Int64("bytes", e.Bytes), slog.Int64("ms", e.Took.Milliseconds()),
		slog.String("agent", e.UserAgent),
	}
	if e.Route != nil && e.Route.rule.Name != "" {
		attrs = append(attrs, slog.String("route", e.Route.rule.Name))
	}
	if e.Backend.IsValid() {
		attrs = append(attrs, slog.String("backend", e.Backend.String()))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.String("error", e.Err.Error()))
	}
	s.log.LogAttrs(context.Background(), slog.LevelInfo, "request", attrs...)
}
