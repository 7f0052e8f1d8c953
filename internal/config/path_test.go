package config

import (
	"reflect"
	"slices"
	"testing"
)

// A setting that the kernel path ignored in silence could let in clients that the
// proxy keeps out.
func TestEverySettingIsJudgedForTheKernelPath(t *testing.T) {
	judged := map[reflect.Type][]string{
		reflect.TypeFor[Balancer](): {
			"Name", "Listen", "Backends", "Balance", "Check", "Timeouts", "Policy", "Mode", "Path", "TLS", "AcceptProxy", "Greeting",
			"Routes", "Handling", "HTTP", "RouteOf", "Clients",
		},
		reflect.TypeFor[Policy](): {"Limits", "SlowStart", "CutWhenDown", "Passive", "Redial", "Affinity"},
		reflect.TypeFor[Limits](): {"Connections", "PerBackend", "Queue", "QueueTimeout"},
	}
	for kind, names := range judged {
		for field := range kind.Fields() {
			if !slices.Contains(names, field.Name) {
				t.Errorf("%s.%s is new: make the kernel path honour it, or NeedsProxy name it, and list it here", kind.Name(), field.Name)
			}
		}
	}
}

func TestNeedsProxy(t *testing.T) {
	limit := Policy{Limits: Limits{Connections: 5}}
	for _, b := range []Balancer{{Mode: ModeTCP, Policy: Policy{CutWhenDown: true}}, {Mode: ModeUDP, Policy: limit}} {
		if reason := b.NeedsProxy(); reason != "" {
			t.Errorf("%+v needs the proxy: %s", b, reason)
		}
	}
	for _, b := range []Balancer{
		{Mode: ModeHTTP}, {TLS: &TLS{}}, {Greeting: Greeting{TLS: &BackendTLS{}}}, {Greeting: Greeting{SendProxy: ProxyV2}}, {AcceptProxy: Subnets{{}}},
		{Routes: []Route{{}}}, {Handling: Handling{Reject: true}}, {Clients: Subnets{}}, {Mode: ModeTCP, Policy: limit},
		{Backends: []Backend{{MaxConnections: 1}}}, {Policy: Policy{Passive: Passive{Errors: 1}}},
		{Policy: Policy{Redial: true}}, {Policy: Policy{Affinity: 1}},
	} {
		if b.NeedsProxy() == "" {
			t.Errorf("%+v would take the kernel path", b)
		}
	}
}
