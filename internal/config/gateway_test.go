package config

import (
	"fmt"
	"testing"
)

func TestGatewayFronts(t *testing.T) {
	for balancer, want := range map[string]string{
		"{listen: 'a:2379', backends: [{nodes: all, port: 7644}]}":                   "[192.0.2.100]",
		"{listen: 'a:2379', routes: [{from: 10.0.0.0/8, backends: 192.0.2.9:7644}]}": "[192.0.2.100]",
		"{listen: ':2379', backends: 192.0.2.9:7644}":                                "[192.0.2.11 192.0.2.100 192.0.2.101]",
		"{listen: 'a:2379', backends: 192.0.2.9:2379}":                               "[]",
	} {
		cfg := mustParse(t, nodes("3")+"addresses: {a: 192.0.2.100, b: 192.0.2.101}\nbalancers: {etcd: "+balancer+"}")
		if got := fmt.Sprint(cfg.GatewayFronts(ips("192.0.2.11"))); got != want {
			t.Errorf("%s: got %s, want %s", balancer, got, want)
		}
	}
}
