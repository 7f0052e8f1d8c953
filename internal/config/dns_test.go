package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// withDNS returns a config whose lines, from line 7, are more keys of dns.
func withDNS(keys ...string) string {
	return head + "addresses: {api: 192.0.2.100}\ndns:\n  listen: api:53\n  " + strings.Join(keys, "\n  ") + "\n"
}

func inZone(keys string) string { return withDNS("zones: {lab.example: {" + keys + "}}") }

func TestDNSKeys(t *testing.T) {
	cfg := mustParse(t, withDNS(
		"zones:",
		`  Lab.Example.: {names: {"@": api, www: [192.0.2.7, "2001:db8::7"]}, records: "@ MX 1 www", ttl: 5m, transfer: 192.0.2.9}`,
		"  bare.example:",
		`forward: {cluster.local: "api:8053", .: [192.0.2.53, "2001:db8::53", "[2001:db8::53]:54"]}`,
		"allow: [Local, 10.1.2.3/8]"))
	var records []string
	for _, rr := range cfg.DNS.Zones[0].Records {
		records = append(records, strings.Join(strings.Fields(rr.String()), " "))
	}
	if d := diff([]string{
		"lab.example. 300 IN MX 1 www.lab.example.", "lab.example. 300 IN A 192.0.2.100",
		"www.lab.example. 300 IN A 192.0.2.7", "www.lab.example. 300 IN AAAA 2001:db8::7",
	}, records); d != "" {
		t.Error(d)
	}
	cfg.DNS.Zones[0].Records = nil
	const want = "{[{{tcp 192.0.2.100:53} api false} {{udp 192.0.2.100:53} api false}] " +
		"[{lab.example. [] 300 true true [192.0.2.9/32] <nil>} {bare.example. [] 60 true true [] <nil>}] " +
		"[{cluster.local. [192.0.2.100:8053]} {. [192.0.2.53:53 [2001:db8::53]:53 [2001:db8::53]:54]}] {false true false false [10.0.0.0/8]} []}"
	if got := fmt.Sprint(*cfg.DNS); got != want || len(cfg.Warnings) > 0 || len(cfg.Listens()) != 2 {
		t.Errorf("got  %s\nwant %s\n%v", got, want, cfg.Warnings)
	}
	if !cfg.DNS.Serves(Endpoint{UDP, netip.MustParseAddrPort("192.0.2.100:53")}) || cfg.DNS.Serves(Endpoint{UDP, netip.MustParseAddrPort("192.0.2.101:53")}) {
		t.Error("Serves is wrong")
	}
}

func TestRefusedDNS(t *testing.T) {
	for text, want := range map[string]string{
		head + "dns: {zones: {a.example: }}":            `the key "listen" is missing`,
		head + "dns: {listen: apii:53}":                 `no address is named "apii"`,
		inZone("names: {a: apii}"):                      `did you mean "api"?`,
		inZone("names: {a: printer}"):                   "write the full name: printer.lab.example.",
		inZone("names: {a: 192.0.2.300}"):               "0 to 255",
		inZone("names: {a: }"):                          "has no value",
		inZone("names: {a: [api, b.example]}"):          "has a CNAME",
		inZone(`names: {"a.*": api}`):                   "expected a name",
		inZone("names: {a.example.: api}"):              "outside the zone",
		inZone("file: absent"):                          "absent is not in the bundle",
		inZone("transfer: all"):                         "expected the IP or subnet",
		withDNS("zones: {a..example: }"):                "expected the name of a zone",
		withDNS("zones: {a: }", "forward: {A.: ::1}"):   "already dns.zones.a on line 7",
		withDNS("forward: {.: dns.example}"):            "expected an IP or the name of a floating address",
		withDNS("forward: {.: []}"):                     "at least one server",
		withDNS("forward: [192.0.2.53]"):                "a map from zone names to servers",
		withDNS("forward: {.: ::1}", "allow: everyone"): "localnets or private",

		withDNS("zones:", " a:", "  records: |", "    a A 192.0.2.1", "", "    b A 1"):             "drover.yaml:12:1: dns.zones.a: ",
		withDNS("zones:", " a:", "  records:", "  - a A 192.0.2.1", "  - b A 1"):                   "drover.yaml:11:1: dns.zones.a: ",
		withDNS("forward: {.: ::1}") + "balancers: {b: {listen: ':53', backends: '192.0.2.9:53'}}": "clashes with",
	} {
		expectError(t, text, want)
	}
}

func TestDNSWarnings(t *testing.T) {
	for text, want := range map[string]string{
		withDNS():                                        "refuses every query",
		withDNS("forward: {.: api}"):                     "would loop",
		withDNS(`forward: {"*.corp": ::1}`):              "no wildcard",
		withDNS("forward: {.: ::1}", "allow: 0.0.0.0/0"): "open resolver",
		inZone(`names: {"*": api}`):                      "search list",
		inZone("names: {a.lab.example: api}"):            "final dot",

		inZone(`records: "@ SOA a b 1 2 3 4 5", transfer: "::1"`): "keeps its serial",
		head + "dns: {listen: '192.0.2.9:53', forward: {.: ::1}}": "does not move",
	} {
		expectOne(t, text, mustParse(t, text).Warnings, want)
	}
}

func TestZoneFilesTravelInTheBundle(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "zones"), 0o755))
	path := write(t, dir, "drover.yaml", inZone("file: zones/db"))
	write(t, dir, "zones/db", bom+"a A 192.0.2.1\r\n$INCLUDE top\r\n$INCLUDE beside\r\n")
	write(t, dir, "top", "b A 192.0.2.2")
	write(t, dir, "zones/beside", "c A 192.0.2.3\n;"+strings.Repeat(" ", MaxFileSize))
	_, bundle, err := Load(path, "")
	must(t, err)
	cfg, err := Parse(bundle, "/elsewhere")
	must(t, err)
	if z := cfg.DNS.Zones[0]; len(z.Records) != 3 || z.Live || len(bundle.Files) != 3 {
		t.Errorf("%d files give %+v", len(bundle.Files), z)
	}

	write(t, dir, "secret", strings.Repeat("s", MinSecretSize))
	for content, want := range map[string]string{
		"\nb A 192.0.2":                    filepath.Join(dir, "top") + ":2:1: dns.zones.",
		"$INCLUDE secret":                  "is the cluster's secret",
		strings.Repeat(" ", MaxBundleSize): "the config and its files pass the limit",
	} {
		write(t, dir, "top", content)
		_, _, err := Load(path, "")
		errs, _ := errors.AsType[Errors](err)
		expectOne(t, content, errs, want)
	}
	write(t, dir, "zones/db", "; a copy that failed\n")
	if _, _, err := Load(path, ""); err == nil || !strings.Contains(err.Error(), "has no record") {
		t.Errorf("an empty file: %v", err)
	}
}
