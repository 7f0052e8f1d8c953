package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"
)

// leaseServer keeps one Lease as an API server does. The end-to-end tests use the
// real one; this one is for the rules of time, which run on a fake clock.
type leaseServer struct {
	mu      sync.Mutex
	lease   coordinationv1.Lease
	version int
}

// A route is one process's way to the server.
type route struct {
	*leaseServer
	cut atomic.Bool
}

func (l *route) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.cut.Load() {
		return nil, errors.New("no route")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: http.NoBody}
	if r.Method == http.MethodPut {
		var next coordinationv1.Lease
		body, _ := io.ReadAll(r.Body)
		if _, _, err := protobuf.NewSerializer(nil, runtime.NewScheme()).Decode(body, nil, &next); err != nil {
			return nil, err
		}
		if next.ResourceVersion != l.lease.ResourceVersion {
			response.StatusCode = http.StatusConflict
			return response, nil
		}
		l.version++
		l.lease, l.lease.ResourceVersion = next, strconv.Itoa(l.version)
	}
	body, err := json.Marshal(l.lease)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

func TestOneHolderAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &leaseServer{}
		server.lease.Name = "test"
		var (
			active   atomic.Pointer[Lease]
			lastMemo atomic.Pointer[string]
			running  sync.WaitGroup
		)
		defer running.Wait()
		start := func(name string) (*Lease, *route, context.CancelFunc) {
			way := &route{leaseServer: server}
			client, err := New(&rest.Config{Host: "http://api.example", Transport: way})
			if err != nil {
				t.Fatal(err)
			}
			lease := &Lease{Client: client, Namespace: "default", Name: "test", Identity: name, Duration: 15 * time.Second, Report: func(error) {}}
			ctx, stop := context.WithCancel(t.Context())
			running.Go(func() {
				lease.Lead(ctx, func(ctx context.Context, memo string) {
					if other := active.Swap(lease); other != nil {
						t.Errorf("%s is active beside %s", name, other.Identity)
					}
					lastMemo.Store(&memo)
					<-ctx.Done()
					active.Store(nil)
				})
			})
			return lease, way, stop
		}
		after := func(d time.Duration, want *Lease, what string) {
			t.Helper()
			time.Sleep(d)
			if active.Load() != want {
				t.Errorf("%s: the wrong process is active", what)
			}
		}
		first, firstLink, stopFirst := start("first")
		defer stopFirst()
		after(time.Second, first, "alone")
		second, _, stopSecond := start("second")
		defer stopSecond()
		after(time.Hour, first, "with a standby")
		if err := first.Save(t.Context(), "note"); err != nil {
			t.Error(err)
		}

		firstLink.cut.Store(true)
		after(5*time.Second, first, "in a short outage")
		after(6*time.Second, nil, "before the lease ends")
		after(8*time.Second, second, "after it")
		firstLink.cut.Store(false)
		if err := first.Save(t.Context(), "stale"); !errors.Is(err, errLeaseTaken) || *lastMemo.Load() != "note" {
			t.Errorf("a deposed holder's write gives %v, and its successor had the memo %q", err, *lastMemo.Load())
		}
		after(time.Minute, second, "once the first is back")
		stopSecond()
		after(2*time.Second, first, "after a clean stop")
	})
}
