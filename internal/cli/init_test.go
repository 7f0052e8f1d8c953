package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"drover/internal/config"
)

func readWritten(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestInitWithoutFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	if stdout, _ := runOffline(t, 0, "init"); !strings.Contains(stdout, "drover check drover.yaml") {
		t.Errorf("no next step in %q", stdout)
	}
	if info, err := os.Stat("secret"); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("secret: %v, %v", info, err)
	}
	runOffline(t, 0, "check", "drover.yaml")

	uncommented := regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(readWritten(t, "drover.yaml"), "$1")
	writePrivate(t, "drover.yaml", uncommented)
	if stdout, _ := runOffline(t, 0, "check", "drover.yaml"); !strings.HasSuffix(stdout, "3 nodes, 1 address, 1 balancer\n") {
		t.Errorf("with the suggestions taken: %q", stdout)
	}

	runOffline(t, 0, "init", "other")
	if readWritten(t, "secret") == readWritten(t, "other/secret") {
		t.Error("two clusters got one secret")
	}
}

func TestInitWithFlags(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	runOffline(t, 0, "init", dir, "--cluster", "null", "--nodes", "192.0.2.1, 2001:db8::2", "--address", "192.0.2.100,2001:db8::100",
		"--backend", ":6443", "--backend", "[2001:db8::9]:8443")
	cfg, errs, warnings := config.Verify(filepath.Join(dir, "drover.yaml"), "")
	if len(errs)+len(warnings) > 0 {
		t.Fatal(errs, warnings)
	}
	b := cfg.Balancers[0]
	if cfg.Cluster != "null" || cfg.Nodes.Seeds[1] != "2001:db8::2" || b.Listen[1].Addr.String() != "[2001:db8::100]:6443" ||
		b.Backends[0].Kind != config.BackendNodes || b.Backends[1].Port != 8443 {
		t.Errorf("got %+v", cfg)
	}
}

func TestInitNeverOverwrites(t *testing.T) {
	t.Chdir(t.TempDir())
	writePrivate(t, "secret", "short")
	if _, stderr := runOffline(t, 1, "init"); !strings.Contains(stderr, "too short") || readWritten(t, "secret") != "short" {
		t.Errorf("stderr %q", stderr)
	}
	secret := strings.Repeat("s", 32)
	writePrivate(t, "secret", secret)
	if stdout, _ := runOffline(t, 0, "init"); !strings.Contains(stdout, "kept the existing") || readWritten(t, "secret") != secret {
		t.Errorf("stdout %q", stdout)
	}
	first := readWritten(t, "drover.yaml")
	if _, stderr := runOffline(t, 1, "init", "--cluster", "other"); !strings.Contains(stderr, "already exists") || readWritten(t, "drover.yaml") != first {
		t.Errorf("stderr %q", stderr)
	}
}

func TestInitWritesNothingForBadFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	for flag, want := range map[string]string{
		"--address=192.0.2.100/33": "prefix length from 1 to 32",
		"--backend=192.0.2.9":      "the port is missing",
		"--backend=:80":            "drover's own listener",
		"--cluster=a\nport: 1":     "expected a name",
		"--listen-port=80":         "needs at least one backend",
		"--nodes=":                 "at least one node",
	} {
		if _, stderr := runOffline(t, 2, "init", "new", flag); !strings.Contains(stderr, want) {
			t.Errorf("%q: got %q, want %q", flag, stderr, want)
		}
	}
	if entries, err := os.ReadDir("."); err != nil || len(entries) > 0 {
		t.Errorf("left %v (%v)", entries, err)
	}
}

func TestInitLeadsTwoNodesToAWitness(t *testing.T) {
	const pair = "--nodes=192.0.2.1,192.0.2.2"
	for _, flag := range []string{pair, "--nodes=2"} {
		if stdout, _ := runOffline(t, 0, "init", t.TempDir(), flag); !strings.Contains(stdout, "--witness") {
			t.Errorf("%s: got %q", flag, stdout)
		}
	}
	for witness, flags := range map[string][]string{
		"192.0.2.3": {pair, "--witness=192.0.2.3"},
		"pi":        {"--nodes=2", "--witness=pi"},
		"w":         {pair, "--witness=w.lab.example", "--preset=kubeadm"},
	} {
		dir := t.TempDir()
		stdout, _ := runOffline(t, 0, append([]string{"init", dir}, flags...)...)
		cfg, errs, warnings := config.Verify(filepath.Join(dir, "drover.yaml"), "")
		if len(errs)+len(warnings) > 0 {
			t.Fatal(errs, warnings)
		}
		if cfg.Witness != witness || cfg.Nodes.Count != 3 || strings.Contains(stdout, "--witness") {
			t.Errorf("%v: the witness is %q of %+v, and it says %q", flags, cfg.Witness, cfg.Nodes, stdout)
		}
	}
}
