package balancer

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func TestBackendInAnotherRoleGetsNoClientAndIsNoFault(t *testing.T) {
	var role atomic.Pointer[string]
	role.Store(new("/replica"))
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != *role.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(agent.Close)
	r := newRig(t, serve(t, named("a")))
	r.config.Check = config.Check{
		Kind: config.CheckHTTP, Path: "/primary", OtherRole: "/replica", Port: addrOf(agent.Listener).Port(),
		Interval: 10 * time.Millisecond, Timeout: labtest.Patience, Rise: 2, Fall: 2,
	}
	r.apply().awaitState(0, "other-role")
	r.expectRefusal()
	if !warns(r.status(), notice.NoBackendUp) {
		t.Error("a balancer with no backend in its role does not warn")
	}

	role.Store(new("/primary"))
	r.awaitState(0, "up")
	role.Store(new("/replica"))
	r.awaitState(0, "other-role")
	if r.happened("backend-not-ready") {
		t.Error("a change of role is told as a fault")
	}

	role.Store(new("none"))
	r.awaitState(0, "not-ready")
}
