package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// runOffline runs a command that needs no node.
func runOffline(t *testing.T, wantStatus int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	if status := Main(t.Context(), args, &out, &errOut); status != wantStatus {
		t.Fatalf("%q: exit status %d, want %d\n%s%s", args, status, wantStatus, &out, &errOut)
	}
	return out.String(), errOut.String()
}

func writePrivate(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

const checkedConfig = "cluster: lab\nnodes: 3\nsecret_file: secret\naddresses: {a: {ip: 192.0.2.100, prefer: n1.example}}\n"

func TestCheckAcceptsWithAWarning(t *testing.T) {
	base := t.TempDir()
	writePrivate(t, filepath.Join(base, "secret"), strings.Repeat("s", 32))
	t.Chdir(t.TempDir())
	writePrivate(t, "copy", checkedConfig)

	stdout, stderr := runOffline(t, 0, "check", "--base", base, "copy")
	if want := "copy: ok: cluster lab, 3 nodes, 1 address, 0 balancers, 1 warning\n"; stdout != want {
		t.Errorf("got %q, want %q", stdout, want)
	}
	if !strings.HasPrefix(stderr, "copy:4:34: addresses.a.prefer: warning: ") {
		t.Errorf("stderr: %q", stderr)
	}
	stdout, _ = runOffline(t, 0, "check", "--json", "--base", base, "copy")
	for _, want := range []string{`"ok": true`, `"errors": []`, `"key": "addresses.a.prefer"`, `"nodes": 3`} {
		if !strings.Contains(stdout, want) {
			t.Errorf("no %s in %s", want, stdout)
		}
	}
	for _, dir := range []string{".", base} {
		if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 {
			t.Errorf("check left %v in %s (%v)", entries, dir, err)
		}
	}
}

func TestCheckReportsTheSecretWithOtherErrors(t *testing.T) {
	t.Chdir(t.TempDir())
	writePrivate(t, "drover.yaml", checkedConfig+"port: x\n")

	stdout, stderr := runOffline(t, 1, "check", "drover.yaml")
	if stdout != "" || !strings.Contains(stderr, "drover.yaml:3:1: secret_file: the secret ") || !strings.Contains(stderr, "drover.yaml:5:1: port: ") {
		t.Errorf("stdout %q, stderr %q", stdout, stderr)
	}
	stdout, stderr = runOffline(t, 1, "check", "--json", "drover.yaml")
	var result checkResult
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || stderr != "" {
		t.Fatalf("%v, stderr %q", err, stderr)
	}
	if result.OK || result.Summary != nil || len(result.Errors) != 2 || result.Errors[1].Line != 5 || len(result.Warnings) != 1 {
		t.Errorf("got %+v", result)
	}
	if _, stderr := runOffline(t, 1, "check", "absent.yaml"); stderr != "absent.yaml: is missing\n" {
		t.Errorf("stderr %q", stderr)
	}
	runOffline(t, 2, "check")
}
