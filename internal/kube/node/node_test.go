package node

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testSettings(t *testing.T) Settings {
	return Settings{KubeNode: config.KubeNode{DNS: netip.MustParseAddr("10.96.0.10")}, Name: "n1", Address: netip.MustParseAddr("192.0.2.11"), Dir: t.TempDir()}
}

func TestPodsGetNoResolverThatLoops(t *testing.T) {
	for _, c := range []struct{ own, behind, want string }{
		{"nameserver 192.0.2.1\n", "nameserver 192.0.2.2\n", "nameserver 192.0.2.1\n"},
		{"nameserver 127.0.0.53\nsearch a\n", "nameserver 192.0.2.2\n", "nameserver 192.0.2.2\n"},
		{"nameserver ::1\n nameserver\t10.96.0.10\nnameserver 192.0.2.1", "", "nameserver 192.0.2.1"},
		{"nameserver 127.0.0.1\nsearch a", "nameserver 0.0.0.0\n", "nameserver 192.0.2.11\nsearch a"},
		{"", "", "nameserver 192.0.2.11\n"},
	} {
		s := testSettings(t)
		must(t, errors.Join(save(s.path("own"), []byte(c.own)), save(s.path("behind"), []byte(c.behind))))
		path, err := s.resolvConf([]string{s.path("own"), s.path("missing"), s.path("behind")})
		must(t, err)
		if got, _ := os.ReadFile(path); string(got) != c.want {
			t.Errorf("%q and %q give %q", c.own, c.behind, got)
		}
	}
}

func TestTheRuntimeSaysHowItRuns(t *testing.T) {
	const runtimes = `"runtimes": {"runc": {"options": {"SystemdCgroup": true}}, "crun": {"options": null}}`
	for said, want := range map[string]runtimeSettings{
		``: {"cgroupfs", "/etc/cni/net.d", []string{"/opt/cni/bin"}},
		`{"containerd": {"defaultRuntimeName": "runc", ` + runtimes + `}, "cni": {"binDir": "/b", "confDir": "/c"}}`:       {"systemd", "/c", []string{"/b"}},
		`{"containerd": {"defaultRuntimeName": "crun", ` + runtimes + `}, "cni": {"binDir": "", "binDirs": ["/a", "/b"]}}`: {"cgroupfs", "/etc/cni/net.d", []string{"/a", "/b"}},
	} {
		if got := parseRuntimeSettings(said); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v", said, got)
		}
	}
}

func TestTheUsersFieldsAndFlagsWin(t *testing.T) {
	s := testSettings(t)
	s.Config = json.RawMessage(`{"evictionHard": {"nodefs.available": "1Gi"}, "clusterDomain": null, "address": "${ADDRESS}", "containerRuntimeEndpoint": "/s"}`)
	text, err := s.kubeletConfig("systemd", "/r")
	must(t, err)
	for part, want := range map[string]bool{`"nodefs.available":"1Gi"`: true, `"memory.available"`: true, `"address":"192.0.2.11"`: true, `"failSwapOn":false`: true, "clusterDomain": false} {
		if strings.Contains(string(text), part) != want {
			t.Errorf("%s in %s is not %v", part, text, want)
		}
	}
	if got := s.runtimeEndpoint(); got != "/s" {
		t.Errorf("the agent asks %s", got)
	}

	only := func(programs ...string) func(string) bool {
		return func(name string) bool { return slices.Contains(programs, name) }
	}
	s.Flags = config.Flags{"conntrack-max-per-core": {}}
	flags, err := s.proxyFlags(only("nft"))
	if err != nil || flags.Last("proxy-mode") != "nftables" || flags.Last("conntrack-max-per-core") != "" {
		t.Errorf("with nft alone: %v, %v", flags, err)
	}
	if _, err := s.proxyFlags(only()); err == nil {
		t.Error("kube-proxy starts with neither iptables nor nft")
	}
}

func giveAuthority(t *testing.T, s Settings) {
	key, err := newKey()
	must(t, err)
	authority, err := pki.SelfSign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "ca"}, IsCA: true, BasicConstraintsValid: true, NotBefore: pki.Epoch, NotAfter: pki.NoExpiry,
	}, key)
	must(t, err)
	keyPEM, err := pki.KeyPEM(key)
	must(t, errors.Join(err, save(s.path(config.KubeAuthorityFile), pki.CertPEM(authority.Cert)), save(s.path(config.KubeAuthorityKeyFile), keyPEM)))
}

func TestOnlyAMemberMakesItsOwnCertificate(t *testing.T) {
	s, dir, now := testSettings(t), t.TempDir(), time.Now()
	giveAuthority(t, s)
	if err := s.ensureCertificate(dir, now); err == nil || !strings.Contains(err.Error(), "join again") {
		t.Errorf("a worker without a certificate: %v", err)
	}
	s.Member = true
	var last []byte
	replaced := func(why string, want bool) {
		t.Helper()
		must(t, errors.Join(s.ensureCertificate(dir, now), s.checkCertificate(dir, now)))
		next, _ := os.ReadFile(filepath.Join(dir, clientCertificate))
		if slices.Equal(next, last) == want {
			t.Errorf("%s: replaced is not %v", why, want)
		}
		last = next
	}
	replaced("at first", true)
	replaced("at a restart", false)
	now = now.Add(2 * firstTerm)
	replaced("after years without power", true)
	s.Name = "n2"
	replaced("under another name", true)
	giveAuthority(t, s)
	replaced("in another cluster", true)
}

func TestAHeldKubeletIsDeadUntilTheLastRelease(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pids")
	k := &Kubelet{command: []string{"sh", "-c", `trap "" TERM; echo $$ >>"$0"; exec sleep 600`, file}, released: make(chan struct{}, 1)}
	pids := func() []string {
		text, _ := os.ReadFile(file)
		return strings.Fields(string(text))
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- k.run(ctx) }()
	labtest.Eventually(t, "a start", func() bool { return len(pids()) == 1 })
	first, second := k.Hold(), k.Hold()
	if _, err := os.Stat("/proc/" + pids()[0]); err == nil {
		t.Error("it outlives Hold")
	}
	first()
	first()
	labtest.Consistently(t, 200*time.Millisecond, "no start", func() bool { return len(pids()) == 1 })
	second()
	labtest.Eventually(t, "another start", func() bool { return len(pids()) == 2 })
	k.Hold()
	cancel()
	if err := <-ended; err != nil {
		t.Errorf("a stop while it is held gives %v", err)
	}

	k = &Kubelet{command: []string{"false"}}
	if err := k.run(t.Context()); !errors.Is(err, ErrExited) {
		t.Errorf("a kubelet that exits gives %v", err)
	}
}
