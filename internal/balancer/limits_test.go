package balancer

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func (r *rig) awaitStats(what string, ok func(api.PoolStats) bool) {
	r.t.Helper()
	labtest.Eventually(r.t, what, func() bool { return ok(r.Stats()[0]) })
}

// expectTurnedAway allows for a reset that comes before the connect has returned.
func (r *rig) expectTurnedAway() {
	r.t.Helper()
	if name, err := askOnce(r.endpoint.Addr.String()); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		r.t.Fatalf("got %q (%v), want a reset", name, err)
	}
}

func TestLimitsQueueAndThenRefuse(t *testing.T) {
	for name, limits := range map[string]config.Limits{"balancer": {Connections: 1}, "backend": {PerBackend: 1}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serve(t, named("a")))
			limits.Queue, limits.QueueTimeout = 2, time.Hour
			r.config.Policy.Limits = limits
			r.start()
			waiting := func(n int) {
				t.Helper()
				r.awaitStats("clients to wait", func(s api.PoolStats) bool { return s.Queue.Current+s.Clients.Queue.Current == n })
			}
			first := r.dial()
			ask(t, first)
			impatient := r.dial()
			waiting(1)
			second := r.dial()
			waiting(2)
			r.expectTurnedAway()

			_ = impatient.SetLinger(0)
			impatient.Close()
			waiting(1)
			third := r.dial()
			waiting(2)
			first.Close()
			ask(t, second)
			waiting(1)

			r.config.Policy.Limits = config.Limits{Connections: 2 * limits.Connections, PerBackend: 2 * limits.PerBackend, Queue: 2, QueueTimeout: 20 * time.Millisecond}
			r.apply()
			ask(t, third)
			r.expectTurnedAway()

			second.Close()
			third.Close()
			r.awaitConnections(0)
			r.awaitStats("the counters", func(s api.PoolStats) bool {
				return s.Clients.Current == 0 && s.Queue.Refused+s.Clients.Queue.Refused == 2 &&
					s.Traffic == api.Traffic{Peak: 2, Total: 3, BytesIn: 12, BytesOut: 6}
			})
		})
	}
}

// As in front of Patroni: a demoted primary loses its clients, and a replica gets none.
func TestCutWhenDown(t *testing.T) {
	var demoted atomic.Bool
	role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if demoted.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer role.Close()
	r := newRig(t, serve(t, named("a")))
	r.config.Policy.CutWhenDown = true
	r.config.Check.Kind, r.config.Check.Port, r.config.Check.Interval = config.CheckHTTP, addrOf(role.Listener).Port(), 10*time.Millisecond
	client := r.apply().dial()
	ask(t, client)
	demoted.Store(true)
	expectReset(t, client)
	r.expectTurnedAway()
}

func TestBackendThatResetsItsClientsIsPassedOver(t *testing.T) {
	r := newRig(t, serve(t, func(conn *net.TCPConn) {
		_, _ = io.CopyN(io.Discard, conn, 1)
		_ = conn.SetLinger(0)
	}), serve(t, named("b")))
	r.config.Policy.Passive = config.Passive{Errors: 2, Pause: time.Hour}
	r.start()
	labtest.Eventually(t, "the ejection", func() bool {
		_, _ = askOnce(r.endpoint.Addr.String())
		return r.happened("backend-ejected")
	})
	if got := r.sample(6); got["b"] != 6 {
		t.Errorf("got %v", got)
	}
}

func TestRoutesAreQueuedDrainedAndCounted(t *testing.T) {
	bothVersions(t, func(t *testing.T, w *webRig, major int) {
		release := make(chan struct{})
		server := func(name string) net.Addr {
			s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/slow" {
					<-release
				}
				_, _ = io.WriteString(w, name)
			}))
			t.Cleanup(s.Close)
			return s.Listener.Addr()
		}
		w.run(`mode: http, limits: {per_backend: 1, queue_timeout: 20ms},
			routes: [{name: shop, backends: [{address: '%s', name: a}, {address: '%s', name: b}]}]`, server("first"), server("second"))
		w.SetOverrides([]api.Override{{Pool: "web/shop", Backend: "a", State: api.AdminDrain, Version: 1}})
		client := w.client(major)
		route := func(what string, ok func(api.PoolStats) bool) {
			t.Helper()
			labtest.Eventually(t, what, func() bool { return ok(w.Stats()[1]) })
		}
		slow := make(chan error, 1)
		go func() {
			response, err := client.Get("http://site.example/slow")
			if err == nil {
				err = response.Body.Close()
			}
			slow <- err
		}()
		route("the slow request", func(s api.PoolStats) bool { return s.Backends[1].Connections == 1 })
		status := get(t, client, "http://site.example/").StatusCode
		close(release)
		if err := <-slow; err != nil || status != http.StatusServiceUnavailable {
			t.Fatalf("the slow request ended with %v, and the one that waited with %d", err, status)
		}
		route("a free backend", func(s api.PoolStats) bool { return s.Backends[1].Connections == 0 })
		get(t, client, "http://site.example/").expect(t, http.StatusOK, "second")
		route("the counters", func(s api.PoolStats) bool {
			return s.Queue.Refused == 1 && s.Traffic.Total == 2 && s.Traffic.Responses[1] == 2 && s.Backends[0].Traffic.Total == 0
		})
	})
}
