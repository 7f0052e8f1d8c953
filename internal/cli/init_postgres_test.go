package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/config"
)

func TestPostgresPresetMakesItsSecretsOnce(t *testing.T) {
	initIn := func(dir string) (passwords string) {
		runOffline(t, 0, "init", dir, "--preset=postgres", "--address=192.0.2.100,2001:db8::100")
		if _, errs, warnings := config.Verify(filepath.Join(dir, "drover.yaml"), ""); len(errs)+len(warnings) > 0 {
			t.Fatal(errs, warnings)
		}
		return readWritten(t, filepath.Join(dir, "patroni", "passwords.yml"))
	}
	dir := t.TempDir()
	first := initIn(dir)
	if first == initIn(t.TempDir()) {
		t.Error("two clusters get the same passwords")
	}
	for _, name := range []string{"passwords.yml", "server.key"} {
		if info, err := os.Stat(filepath.Join(dir, "patroni", name)); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s is open to others: %v, %v", name, info, err)
		}
	}
	if err := os.Remove(filepath.Join(dir, "drover.yaml")); err != nil {
		t.Fatal(err)
	}
	if initIn(dir) != first {
		t.Error("a second init replaces the passwords")
	}
}

func TestPostgresPresetWritesNothingForBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                "needs --address",
		"--address=db":                    "addresses.db",
		"--address=192.0.2.100 --nodes=2": "3 nodes or more, not 2",
		"--address=192.0.2.100 --nodes=192.0.2.11": "3 nodes or more, not 1",
		"--address=192.0.2.100 --backend=:5432":    "takes no --backend",
		"--address=192.0.2.100 --pool=192.0.2.110": "only the preset kubernetes",
	} {
		dir := t.TempDir()
		_, stderr := runOffline(t, 2, append([]string{"init", dir, "--preset=postgres"}, strings.Fields(flags)...)...)
		if written, _ := os.ReadDir(dir); !strings.Contains(stderr, want) || len(written) > 0 {
			t.Errorf("%s: it writes %v and says %s", flags, written, stderr)
		}
	}
}
