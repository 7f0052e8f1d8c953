package config

import (
	"net/netip"
	"testing"
)

func TestExclusiveRefusesWhatNoLeaseBinds(t *testing.T) {
	const db = "addresses: {db: {ip: 192.0.2.100, exclusive: true"
	kernel := func(listen string) string {
		return db + "}}\nbalancers: {b: {path: kernel, backends: 192.0.2.9:81, listen: '" + listen + "'}}\n"
	}
	expectError(t, nodes("3")+db+", vrrp: {id: 1, multicast: true}}}\n", "cannot go with `vrrp`")
	expectError(t, nodes("3")+db+", acquire: [/bin/true]}}\n", "cannot go with `acquire`")
	expectError(t, nodes("3")+kernel("db:80"), `the address "db" is exclusive`)
	expectError(t, nodes("3")+kernel(":80"), `the address "db" is exclusive`)
	if cfg := mustParse(t, nodes("3")+kernel("127.0.0.1:80")); !cfg.Addresses[0].Exclusive {
		t.Error("the address is not exclusive")
	}
	two := nodes("2") + db + "}}\n"
	expectOne(t, two, mustParse(t, two).Warnings, "add a third machine as a `witness`")
}

func TestOnlyTheStoreSelectsAWitness(t *testing.T) {
	third := netip.MustParseAddr("192.0.2.3")
	for _, witness := range []string{"n3", "192.0.2.3"} {
		cfg := mustParse(t, nodes("3")+"labels: {'n*': {role: a}, n1: {role: b}}\nstore: {where: {role: b}}\nwitness: "+witness)
		labels := cfg.Labels.For("n3", third)
		if !labels.Witness() || (Selector{}).Matches(labels) || (Selector{"role": "a"}).Matches(labels) || !cfg.Store.Admits(labels) {
			t.Errorf("%s: %v are not those of a witness", witness, labels)
		}
		if other := cfg.Labels.For("n2", third.Prev()); other.Witness() || cfg.Store.Admits(other) {
			t.Errorf("%s: another node has %v", witness, other)
		}
	}
}

func TestAWitnessIsOneOfThreeNodes(t *testing.T) {
	expectError(t, nodes("[192.0.2.1, 192.0.2.2]")+"witness: 192.0.2.3", "list it there too")
	expectError(t, nodes("3")+"witness: 'n*'", "one node's short host name")
	expectError(t, nodes("3")+"witness: [n2, n3]", "one node's short host name")
	stray := nodes("[192.0.2.1, 192.0.2.2, 192.0.2.3]") + "witness: 192.0.2.4"
	expectOne(t, stray, mustParse(t, stray).Warnings, "is not under `nodes`")
}
