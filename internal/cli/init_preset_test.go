package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drover/internal/config"
)

func TestEachPresetPassesTheCheck(t *testing.T) {
	const api, local = "192.0.2.100:6443", "127.0.0.1:7443"
	for flags, want := range map[string][]string{
		"kubeadm": {api, local},
		"K3s --machine=192.0.2.21,s2.example,s3=2001:db8::23 --forward=192.0.2.1": {api, local},
		"kubernetes --address=2001:db8::100,192.0.2.100 --domain=Lab.Example.":    {"[2001:db8::100]:6443", api, local},
		"okd --address=192.0.2.100,2001:db8::100 --machine=192.0.2.9": {
			api, "192.0.2.100:22623", "192.0.2.100:443", "192.0.2.100:80", "[2001:db8::100]:6443", "[2001:db8::100]:443", "[2001:db8::100]:80",
		},
		"okd": {api, "192.0.2.100:22623", "192.0.2.100:443", "192.0.2.100:80"},
		"okd --scan=192.0.2.128/25 --unverified --machine=192.0.2.9 --apps-address=192.0.2.101": {api, "192.0.2.100:22623", "192.0.2.101:443", "192.0.2.101:80"},
	} {
		dir := t.TempDir()
		stdout, _ := runOffline(t, 0, append([]string{"init", dir, "--preset"}, strings.Fields(flags)...)...)
		cfg, errs, warnings := config.Verify(filepath.Join(dir, "drover.yaml"), "")
		if len(errs)+len(warnings) > 0 {
			t.Fatal(flags, errs, warnings)
		}
		var listens []string
		for _, b := range cfg.Balancers {
			for _, l := range b.Listen {
				listens = append(listens, l.Addr.String())
			}
		}
		if !slices.Equal(slices.Sorted(slices.Values(listens)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s listens on %v, want %v", flags, listens, want)
		}
		if strings.Contains(stdout, "Put your own addresses") == strings.Contains(flags, "--address") {
			t.Errorf("%s: the next steps are %s", flags, stdout)
		}
		_, guide, _ := strings.Cut(stdout, "The guide is ")
		readWritten(t, "../../"+strings.TrimSuffix(guide, ".\n"))
	}
}

func TestPresetLetsMachinesWithPublicAddressesForward(t *testing.T) {
	dir := t.TempDir()
	runOffline(t, 0, "init", dir, "--preset=okd", "--forward=192.0.2.1", "--machine=10.0.0.1,cp0=192.88.99.21,2002::22")
	cfg, errs, _ := config.Verify(filepath.Join(dir, "drover.yaml"), "")
	if len(errs) > 0 {
		t.Fatal(errs)
	}
	if allow := cfg.DNS.Allow; !allow.Private || fmt.Sprint(allow.Subnets) != "[192.88.99.21/32 2002::22/128]" {
		t.Errorf("the forward is for %+v", allow)
	}
}

func TestTheKubernetesExampleIsThePreset(t *testing.T) {
	dir := t.TempDir()
	args := []string{"init", dir, "--preset=kubernetes", "--cluster=k8s", "--nodes=198.51.100.11,198.51.100.12,198.51.100.13", "--address=198.51.100.100", "--pool=198.51.100.110-198.51.100.119"}
	runOffline(t, 0, args...)
	if readWritten(t, filepath.Join(dir, "drover.yaml")) != readWritten(t, "../../examples/kubernetes/drover.yaml") {
		t.Errorf("examples/kubernetes/drover.yaml is not what this writes: drover %s", strings.Join(args, " "))
	}
}

func TestPresetsWriteNothingForBadFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	for flags, want := range map[string]string{
		"--preset=kubadm":                                                  `did you mean "kubeadm"`,
		"--preset=":                                                        "no preset is named",
		"--preset=parts":                                                   "no preset is named",
		"--scan=192.0.2.0/25":                                              "needs --preset",
		"--preset=k3s --scan=192.0.2.0/25":                                 "only the preset okd",
		"--preset=k3s --backend=:6443":                                     "--machine",
		"--preset=k3s --address=192.0.2.100/33":                            "prefix length from 1 to 32",
		"--preset=k3s --machine=192.0.2.9:8443":                            "port",
		"--preset=k3s --domain=a..b":                                       "dns.zones",
		"--preset=okd --machine=api=192.0.2.9":                             "api",
		"--preset=okd --scan=192.0.2.0/25":                                 "add --unverified",
		"--preset=okd --unverified":                                        "needs --scan",
		"--preset=okd --machine=cp0.example":                               "not IP or NAME=IP",
		"--preset=okd --scan=nonsense --unverified":                        "expected a subnet",
		"--preset=okd --scan=10.0.0.0/8 --unverified":                      "1024",
		"--preset=okd --forward=x}":                                        "dns.forward",
		"--preset=k3s --pool=192.0.2.110":                                  "only the preset kubernetes",
		"--preset=kubernetes --address=192.0.2.100 --pool=192.0.2.110-119": "expected an IP, a range",
		"--preset=kubernetes --address=10.244.0.9":                         "overlaps the address api",
		"--preset=kubernetes --address=2001:db8::100":                      "needs an IPv4 address",
		"--preset=kubernetes":                                              "needs --address",
		"--preset=kubernetes --address=192.0.2.100 --machine=m":            "takes no --machine",
		"--preset=kubernetes --address=192.0.2.100 --cluster=my_k":         "DNS name",
	} {
		if _, stderr := runOffline(t, 2, append([]string{"init", "new"}, strings.Fields(flags)...)...); !strings.Contains(stderr, want) {
			t.Errorf("%q: got %q, want %q", flags, stderr, want)
		}
	}
	if entries, err := os.ReadDir("."); err != nil || len(entries) > 0 {
		t.Errorf("left %v (%v)", entries, err)
	}
}

func TestPresetKeepsAPrefixLengthOutOfItsCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	stdout, _ := runOffline(t, 0, "init", "--preset=k3s", "--address=192.0.2.100/24")
	if !strings.Contains(stdout, "--tls-san 192.0.2.100 ") || !strings.Contains(readWritten(t, "drover.yaml"), "192.0.2.100/24") {
		t.Errorf("it says:\n%s", stdout)
	}
}
