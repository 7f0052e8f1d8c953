package balancer

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

// As an API server whose node's store has died with the keeper: it keeps its connections, and answers nothing.
func TestAnUnreadyReplicaWithNoKeeperLosesItsClients(t *testing.T) {
	var stuck atomic.Bool
	readiness := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if stuck.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer readiness.Close()
	server := addrOf(serve(t, named("a")))
	r := newRig(t)
	r.config.Backends = []config.Backend{{Kind: config.BackendService, Service: "api", PortName: "main", Weight: 1}}
	r.config.Check.Kind = config.CheckHTTP
	r.config.Check.Port = addrOf(readiness.Listener).Port()
	r.config.Check.Interval = 10 * time.Millisecond
	replica := api.Location{Service: "api", Addr: server.Addr(), Ports: map[string]uint16{"main": server.Port()}, Ready: true}
	r.SetReplicas([]api.Location{replica})
	client := r.start().dial()
	ask(t, client)

	replica.Ready = false
	replica.Unheard = true
	r.SetReplicas([]api.Location{replica})
	ask(t, client)
	stuck.Store(true)
	expectReset(t, client)
}
