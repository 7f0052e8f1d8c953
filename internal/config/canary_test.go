package config

import (
	"strings"
	"testing"
)

func TestCanaryKey(t *testing.T) {
	for keys, want := range map[string]string{
		"canary: {share: 10%}":                          "",
		"replicas: 3, data: true, canary: {share: 99%}": "",
		"canary: {share: 0.1}":                          "a whole percentage",
		"canary: {share: 10}":                           "a whole percentage",
		"canary: {share: 100%}":                         "a whole percentage",
		"canary: {replicas: 1}":                         `"share" is missing`,
		"canary: {share: 5%, replicas: 2}":              "more than the service's 1",
		"exclusive: true, canary: {share: 5%}":          "takes a replica's place",
	} {
		_, err := Parse(Bundle{Main: []byte("cluster: a\nnodes: 1\nsecret_file: s\nservices: {web: {command: [/bin/true], " + keys + "}}")}, "/")
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
