package importer

import (
	"testing"

	"drover/internal/config"
	"drover/internal/importer/source"
)

func TestLocalnetsKeepsItsPublicSubnets(t *testing.T) {
	for _, list := range []string{"", "allow-recursion { localnets; };", "allow-query { localhost; localnets; };"} {
		file, err := source.New("named.conf", []byte("options { forward only; forwarders { 192.0.2.1; }; "+list+" };"))
		must(t, err)
		result, err := Convert(&source.Loader{Confined: true}, []*source.File{file}, Options{Nodes: []string{"1"}})
		must(t, err)
		cfg, err := config.Parse(config.Bundle{Main: result.YAML}, "/")
		must(t, err)
		if allow := cfg.DNS.Allow; !allow.Localnets || allow.Private || len(allow.Subnets) > 0 {
			t.Errorf("%q allows %+v", list, allow)
		}
	}
}
