package metrics

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/api"
)

func TestOddAndRepeatedNamesSpoilNoScrape(t *testing.T) {
	backend := api.BackendStats{Name: "a\"}\nevil 1\\\xff", Address: netip.MustParseAddrPort("192.0.2.1:80"), Health: "up", Admin: api.AdminReady}
	drained, gone := backend, backend
	drained.Name, drained.Admin, gone.Name, gone.Removed = "drained", api.AdminDrain, "gone", true
	moving := api.Replica{Node: "n1", State: "ready"}
	got := httptest.NewRecorder()
	Handler(api.Vitals{
		Node: "n1", Pools: []api.PoolStats{{Name: "web", Backends: []api.BackendStats{backend, drained, gone}}},
		Services: []api.Service{{Name: "app", Replicas: []api.Replica{moving, moving, {Index: 1, Node: "n2"}}}},
	}, Own{}).ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line, want := range map[string]int{
		`drover_backend_up{backend="a\"}\nevil 1\\` + "\ufffd" + `",backend_address="192.0.2.1:80",balancer="web"} 1`: 1,
		`drover_balancer_backends{balancer="web"} 2`:                                                                  1, `drover_balancer_backends_up{balancer="web"} 1`: 1,
		"drover_replica_ready{": 1, "evil": 0,
	} {
		if n := strings.Count(got.Body.String(), "\n"+line); n != want {
			t.Errorf("%d lines start with %s; want %d:\n%s", n, line, want, got.Body)
		}
	}
}
