package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"drover/internal/lab"
)

// writeFiles gives the host a zone, both servers' configs, and the queries: of
// ten, seven find an address, and one each a wildcard, no data and no name.
func writeFiles(host *lab.Host, records int) error {
	var zone, queries strings.Builder
	fmt.Fprintf(&zone, "$TTL 1h\n@ SOA ns root 1 1h 10m 1w 5m\n NS ns\nns A %s\n*.apps A 192.0.2.1\n", host.IP())
	for i := range records {
		fmt.Fprintf(&zone, "host-%d IN A 10.%d.%d.%d\n", i, i>>16, i>>8&255, i&255)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 200_000 {
		form := "host-%d.bench.example A\n"
		switch i % 10 {
		case 0:
			form = "app-%d.apps.bench.example A\n"
		case 1:
			form = "host-%d.bench.example AAAA\n"
		case 2:
			form = "absent-%d.bench.example A\n"
		}
		fmt.Fprintf(&queries, form, random.IntN(records))
	}
	var errs []error
	for name, text := range map[string]string{
		"zone": zone.String(), "queries": queries.String(), "secret": strings.Repeat("bench", 8),
		"drover.yaml": fmt.Sprintf(`cluster: bench
nodes: [%[1]s]
secret_file: secret
dns:
  listen: %[1]s:53
  zones: {bench.example: {file: zone}}
`, host.IP()),
		// With minimal responses, BIND sends the same records as drover.
		"named.conf": fmt.Sprintf(`controls {};
options { directory %q; pid-file none; session-keyfile none; listen-on { %s; }; listen-on-v6 { none; };
  recursion no; dnssec-validation no; notify no; minimal-responses yes; querylog no; };
zone "bench.example" { type primary; file "zone"; };
`, host.Dir(), host.IP()),
	} {
		errs = append(errs, os.WriteFile(filepath.Join(host.Dir(), name), []byte(text), 0o600))
	}
	return errors.Join(errs...)
}
