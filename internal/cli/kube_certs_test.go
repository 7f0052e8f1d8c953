package cli

import (
	"os"
	"strings"
	"testing"
)

func TestKubeCertsGoesOnFromThePreset(t *testing.T) {
	t.Chdir(t.TempDir())
	runOffline(t, 0, "init", "--preset=kubernetes", "--cluster=k8s", "--address=192.0.2.100")
	for _, step := range []struct {
		status      int
		flags, want string
	}{
		{0, "--address=192.0.2.100", "nothing was written"},
		{0, "--address=192.0.2.100,k8s.example", "Wrote apiserver.key, apiserver.crt into pki"},
		{0, "--address=192.0.2.100 --renew", "Wrote 20 files"},
		{0, "", "nothing was written"},
		{2, "--address=192.0.2.100:6443", "leave out any scheme, port"},
		{2, "--address=192.0.2.100 --days=0", "--days is from 1"},
		{2, "--address=192.0.2.100 --service-range=10.96.0.0", "service-range"},
	} {
		stdout, stderr := runOffline(t, step.status, append([]string{"kube", "certs", "pki"}, strings.Fields(step.flags)...)...)
		if !strings.Contains(stdout+stderr, step.want) {
			t.Errorf("%q: got %q, want %q", step.flags, stdout+stderr, step.want)
		}
	}
	runOffline(t, 2, "kube", "certs", "empty")
	runOffline(t, 0, "check", "drover.yaml")
}

func TestCheckNamesTheCommandThatFitsTheCertificatesToARange(t *testing.T) {
	t.Chdir(t.TempDir())
	runOffline(t, 0, "init", "--preset=kubernetes", "--address=192.0.2.100")
	edited := strings.Replace(readWritten(t, "drover.yaml"), "  api: api\n", "  api: api\n  services: 172.20.0.0/16\n", 1)
	if err := os.WriteFile("drover.yaml", []byte(edited), 0o644); err != nil {
		t.Fatal(err)
	}
	_, stderr := runOffline(t, 1, "check", "drover.yaml")
	_, advice, _ := strings.Cut(stderr, "run `drover ")
	runOffline(t, 0, strings.Fields(strings.Trim(advice, "`\n"))...)
	runOffline(t, 0, "check", "drover.yaml")
}
