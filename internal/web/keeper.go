package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/web/webhook"
)

const (
	keeperURL = "http://keeper"
	// answerWithin bounds a call that only looks.
	answerWithin = 8 * time.Second
	// fresh is how long an answer serves all who ask.
	fresh = time.Second
)

var errSilent = errors.New("the node does not answer; its keeper may be frozen")

// keeper is the child's way to the control API. However many clients there are,
// it asks little: answers are shared, and all other calls wait in a throttle.
type keeper struct {
	client  *http.Client
	changes atomic.Uint64 // each outdates the shared answers

	condition *shared[api.Condition]
	vitals    *shared[api.Vitals]
	status    *shared[api.Status]
	events    *shared[[]notice.Event]

	looking, changing *throttle
}

func newKeeper(ctx context.Context, conn net.Conn) (*keeper, error) {
	transport := &http.Transport{
		Protocols: overHTTP2(), DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	link, err := transport.NewClientConn(ctx, "http", "keeper:80")
	if err != nil {
		return nil, err
	}
	k := &keeper{client: &http.Client{Transport: link}, looking: newThrottle(2, 20), changing: newThrottle(4, 10)}
	k.condition, k.vitals = shareRoute(k, getCondition, fresh/5), shareRoute(k, api.GetVitals, fresh)
	k.status, k.events = shareRoute(k, api.GetStatus, fresh), shareRoute(k, api.GetEvents, fresh)
	return k, nil
}

func ask[Request, Answer any](ctx context.Context, k *keeper, route api.Route[Request, Answer], request Request) (Answer, error) {
	return route.Call(ctx, k.client, keeperURL, request)
}

func (k *keeper) nextEvent(ctx context.Context, done uint64) (webhook.Numbered, error) {
	return ask(ctx, k, postNextEvent, done)
}

// forward makes a client's call, and returns the whole answer, so that a slow
// client does not keep the throttle.
func (k *keeper) forward(ctx context.Context, through *throttle, method, path string, body []byte) (status int, answer []byte, err error) {
	leave, err := through.enter(ctx)
	if err != nil {
		return 0, nil, err
	}
	defer leave()
	request, err := http.NewRequestWithContext(ctx, method, keeperURL+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	response, err := k.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

// throttle lets some calls through at a time, and some in a second.
type throttle struct {
	places chan struct{}
	pace   *rate.Limiter
}

func newThrottle(atOnce, perSecond int) *throttle {
	return &throttle{make(chan struct{}, atOnce), rate.NewLimiter(rate.Limit(perSecond), perSecond)}
}

func (l *throttle) enter(ctx context.Context) (leave func(), err error) {
	select {
	case l.places <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := l.pace.Wait(ctx); err != nil {
		<-l.places
		return nil, err
	}
	return func() { <-l.places }, nil
}

// shared is an answer, or a failure, that serves everyone for a while.
type shared[T any] struct {
	fetch   func(context.Context) (T, error)
	keep    time.Duration
	changes *atomic.Uint64
	turn    chan struct{} // whoever has filled it owns the rest

	value   T
	err     error
	expires time.Time
	seen    uint64 // changes, before the fetch
}

func share[T any](k *keeper, keep time.Duration, fetch func(context.Context) (T, error)) *shared[T] {
	return &shared[T]{fetch: fetch, keep: keep, changes: &k.changes, turn: make(chan struct{}, 1)}
}

func shareRoute[T any](k *keeper, route api.Route[api.None, T], keep time.Duration) *shared[T] {
	return share(k, keep, func(ctx context.Context) (T, error) { return ask(ctx, k, route, api.None{}) })
}

// get returns a value that nobody may change.
func (s *shared[T]) get(ctx context.Context) (value T, err error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if changes := s.changes.Load(); changes != s.seen || time.Now().After(s.expires) {
		// Others wait for this answer, so it does not end with this client.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerWithin)
		defer cancel()
		if s.value, s.err = s.fetch(ctx); s.err != nil && ctx.Err() != nil {
			s.err = errSilent
		}
		s.expires, s.seen = time.Now().Add(s.keep), changes
	}
	return s.value, s.err
}
