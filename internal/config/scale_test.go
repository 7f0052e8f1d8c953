package config

import (
	"strings"
	"testing"
)

func TestScaleOverridesTheFile(t *testing.T) {
	written := Bundle{Main: []byte(`{cluster: lab, nodes: 3, secret_file: s, services: {
  web: {command: [a]}, db: {command: [a], replicas: 3, majority: node}, agent: {command: [a], replicas: all}}}`)}
	for _, c := range []struct {
		service string
		count   int
		refusal string
	}{
		{"web", 0, ""}, {"db", 5, ""}, {"web", -1, "0 to 10000"}, {"db", 2, "3 replicas or more"},
		{"agent", 2, "`replicas: all`"}, {"other", 1, "no service is named"},
	} {
		scaled := written
		scaled.Scale = map[string]int{c.service: c.count}
		cfg, err := Parse(scaled, "/etc/drover")
		if c.refusal != "" {
			if err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%+v: %v", c, err)
			}
			continue
		}
		must(t, err)
		if s, _ := cfg.Service(c.service); s.Replicas != c.count || scaled.Digest() == written.Digest() {
			t.Errorf("%+v: %d replicas, digest %s", c, s.Replicas, scaled.Digest())
		}
	}
}
