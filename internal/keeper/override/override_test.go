package override

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/api"
)

func TestPlan(t *testing.T) {
	backend := func(name, address string) api.BackendStats {
		return api.BackendStats{Name: name, Address: netip.MustParseAddrPort(address), ConfiguredWeight: 10}
	}
	pools := []api.PoolStats{
		{Name: "web", Backends: []api.BackendStats{backend("n1:80", "192.0.2.1:80"), backend("n2:80", "[2001:db8::2]:80")}},
		{Name: "web/shop", Backends: []api.BackendStats{backend("n1:81", "192.0.2.1:81")}},
		{Name: "webmail", Backends: []api.BackendStats{backend("n1:82", "192.0.2.1:82")}},
	}
	existing := []api.Override{
		{Pool: "web", Backend: "192.0.2.9:80", State: api.AdminDrain}, {Pool: "web", Backend: "[2001:db8::2]:80", State: api.AdminDrain},
	}
	for _, c := range []struct {
		request api.BackendRequest
		want    string
	}{
		{api.BackendRequest{Backend: "N1", State: "drain"}, "[{web n1:80 drain 0 0} {web/shop n1:81 drain 0 0} {webmail n1:82 drain 0 0}]"},
		{api.BackendRequest{Balancer: "web", Backend: "192.0.2.1", State: "drain"}, "[{web 192.0.2.1:80 drain 0 0} {web/shop 192.0.2.1:81 drain 0 0}]"},
		{api.BackendRequest{Balancer: "web", Exact: true, Backend: "n1", Weight: new(50), Percent: true}, "[{web n1:80  5 0}]"},
		{api.BackendRequest{Backend: "n2", State: "maint"}, "[{web [2001:db8::2]:80 ready 0 0} {web n2:80 maint 0 0}]"},
		{api.BackendRequest{Backend: "192.0.2.9", State: "ready"}, "[{web 192.0.2.9:80 ready 0 0}]"},
		{api.BackendRequest{Backend: "n3", State: "ready"}, "there are n1:80, n1:81, n1:82, n2:80"},
		{api.BackendRequest{Backend: "", State: "ready"}, "no backend has"},
		{api.BackendRequest{Balancer: "we", Backend: "n1", State: "ready"}, "no balancer is named"},
		{api.BackendRequest{Backend: "n1", Weight: new(257)}, "from 0 to 256"},
	} {
		planned, err := Plan(c.request, pools, existing)
		if got := fmt.Sprint(planned, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %s", c.request, got)
		}
	}
}

func TestEdits(t *testing.T) {
	word := func(backend string, state api.AdminState, version int64) []api.Override {
		return []api.Override{{Pool: "web", Backend: backend, State: state, Version: version}}
	}
	name := word("app:80", api.AdminDrain, 7)
	exempt := append(word("192.0.2.1:80", api.AdminReady, 8), name...)
	for _, c := range []struct {
		existing, planned []api.Override
		want              string
	}{
		{nil, word("app:80", api.AdminDrain, 0), "[{web app:80 drain 0 1}] []"},
		{name, word("192.0.2.1:80", api.AdminReady, 0), "[{web 192.0.2.1:80 ready 0 8}] []"},
		{name, word("app:80", "", 0), "[{web app:80  0 8}] []"},
		{exempt, word("app:80", api.AdminReady, 0), "[] [web 192.0.2.1:80 state web app:80 state]"},
		// A node that is cut off must ask the store, and not call this done.
		{nil, word("app:80", api.AdminReady, 0), "[] [web app:80 state]"},
	} {
		if got := fmt.Sprint(Edits(c.existing, c.planned)); got != c.want {
			t.Errorf("%v after %v gives %s", c.planned, c.existing, got)
		}
	}
}
