package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestTooManyReplicasRefuseAFileAndOpenAsARevision(t *testing.T) {
	var many strings.Builder
	for i := range maxServices + 1 {
		fmt.Fprintf(&many, "s%d: {command: [a]}, ", i)
	}
	for services, want := range map[string]string{
		"a: {command: [a], replicas: 3000}, b: {command: [a], replicas: 2001}": "5001 replicas together, and a cluster may have 5000",
		"a: {command: [a], replicas: 4971}, b: {command: [a], replicas: all}":  "5001 replicas together",
		many.String(): "1001 services",
	} {
		text := nodes("30") + "services: {" + services + "}"
		_, _, err := Load(write(t, t.TempDir(), "drover.yaml", text), "")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the file gives %v, want %q", err, want)
		}
		if _, err := Parse(Bundle{Main: []byte(text)}, "/etc/drover"); err != nil {
			t.Errorf("the revision gives %v", err)
		}
	}
}
