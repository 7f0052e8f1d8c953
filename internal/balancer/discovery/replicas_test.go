package discovery

import (
	"testing"

	"drover/internal/api"
	"drover/internal/config"
)

func TestUnheardReplicaStaysOnlyWhereTheCheckAloneAdmits(t *testing.T) {
	ports := map[string]uint16{"main": 5432}
	sources := Sources{Replicas: []api.Location{
		{Service: "db", Index: 0, Addr: ip("192.0.2.11"), Ports: ports, Ready: true},
		{Service: "db", Index: 1, Addr: ip("192.0.2.12"), Ports: ports, Unheard: true},
		{Service: "db", Index: 2, Addr: ip("192.0.2.13"), Ports: ports},
	}}
	for cut, want := range map[bool]int{false: 1, true: 2} {
		found := sources.Find(config.Balancer{
			Policy:   config.Policy{CutWhenDown: cut},
			Backends: []config.Backend{{Kind: config.BackendService, Service: "db", PortName: "main"}},
		})
		if len(found.Members) != want {
			t.Errorf("with cut %t, the members are %v", cut, found.Members)
		}
	}
}
