package config

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

func TestACoveredRangeHoldsNoKeyOfOthers(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		text := func(least int, from string) *rapid.Generator[[]byte] {
			return rapid.SliceOfN(rapid.SampledFrom([]byte(from)), least, 3)
		}
		prefix := string(text(1, "/0a").Draw(t, "prefix"))
		const alphabet = "\x00/01ab\xff"
		key := prefix[:rapid.IntRange(0, len(prefix)).Draw(t, "shared")] + string(text(1, alphabet).Draw(t, "key"))
		end := prefix[:rapid.IntRange(0, len(prefix)).Draw(t, "shared")] + string(text(0, alphabet).Draw(t, "end"))
		if !(KeyPrefixes{prefix}).CoverRange([]byte(key), []byte(end)) {
			return
		}
		// The first key after the prefix's is the one that a range would reach first.
		next := prefix[:len(prefix)-1] + string(prefix[len(prefix)-1]+1)
		for _, other := range []string{key, next, "\xff\xff"} {
			inRange := other == key || other > key && (other < end || end == "\x00")
			if inRange && !strings.HasPrefix(other, prefix) {
				t.Fatalf("%q covers the range from %q to %q, which holds %q", prefix, key, end, other)
			}
		}
	})
}

func TestTheAPIServerIsConfinedToThePrefixThatItUses(t *testing.T) {
	for flags, want := range map[string]string{"{}": "/registry/", "{etcd-prefix: 'a, b//c/'}": "/a, b/c/", "{etcd-prefix: /}": "/"} {
		cfg, _, err := decodeCluster(t, clusterHead+"  apiserver: {flags: "+flags+"}\n")
		must(t, err)
		server, _ := cfg.Service(ServiceAPIServer)
		if server.StoreCredentials != "etcd" || !slices.Equal(server.StorePrefixes, KeyPrefixes{want, "compact_rev_key"}) {
			t.Errorf("with %s it has %s in %q", flags, server.StorePrefixes, server.StoreCredentials)
		}
	}
}
