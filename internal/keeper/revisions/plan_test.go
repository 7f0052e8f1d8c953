package revisions

import (
	"net/netip"
	"slices"
	"testing"

	"drover/internal/config"
	"drover/internal/mesh"
)

func TestConsequences(t *testing.T) {
	parse := func(text string) *config.Config {
		cfg, err := config.Parse(config.Bundle{Main: []byte("cluster: lab\nnodes: 2\nsecret_file: s\n" + text)}, "/etc/drover")
		if err != nil {
			t.Fatal(err)
		}
		return cfg
	}
	members := []mesh.Member{
		{Name: "n1", Addr: netip.MustParseAddr("192.0.2.11"), Labels: config.Labels{"disk": "ssd"}}, // from its command line
		{Name: "n2", Addr: netip.MustParseAddr("192.0.2.12")},
	}
	const address = "addresses: {a: 192.0.2.1}\n"
	const balancer = "balancers: {b: {listen: 'a:80', backends: [192.0.2.9:80]}}\n"
	for after, want := range map[string][]string{
		address + balancer + "# a comment":                  nil,
		address + balancer + "store: {where: {disk: ssd}}":  {"the store may run on n1 instead of n1, n2, and moves while it runs"},
		address + balancer + "election: {heartbeat: 100ms}": {"the settings for election change"},
		address + "balancers: {b: {listen: 'a:80', backends: [192.0.2.8:80]}}": {
			"balancer b: the settings for backends change; established connections stay",
		},
		"addresses: {a: 192.0.2.2}\n" + balancer: {
			"address a: 192.0.2.1 becomes 192.0.2.2, and connections to a dropped IP end",
			"balancer b: listens on 192.0.2.2:80 instead of 192.0.2.1:80",
		},
		"": {"address a: 192.0.2.1 is released, and connections to it end", "balancer b: stops listening on 192.0.2.1:80"},
	} {
		if got := consequences(parse(address+balancer), parse(after), members); !slices.Equal(got, want) {
			t.Errorf("for:\n%s\ngot  %q\nwant %q", after, got, want)
		}
	}
}
