package kubepki

import (
	"crypto/x509"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

const day = 24 * time.Hour

func request(hosts ...string) Request {
	return Request{Cluster: `a: "b" #é`, Hosts: hosts, Services: netip.MustParsePrefix("10.96.0.0/16"), Valid: 90 * day}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func contents(dir string) map[string]string {
	files := map[string]string{}
	for _, entry := range must(os.ReadDir(dir)) {
		files[entry.Name()] = string(must(os.ReadFile(filepath.Join(dir, entry.Name()))))
	}
	return files
}

func folderOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestANewFolder(t *testing.T) {
	dir, r := filepath.Join(t.TempDir(), "pki"), request("2001:db8::100", "API.lab.example")
	for _, name := range must(Ensure(dir, r, time.Now())) {
		secret := strings.Contains(contents(dir)[name], "PRIVATE KEY") || filepath.Ext(name) == ".conf" || name == encryptionFile
		if mode := must(os.Stat(filepath.Join(dir, name))).Mode(); secret != (mode == 0o600) {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
	f := folder{dir: dir}
	verifies := func(name, authority, host string, usage x509.ExtKeyUsage) bool {
		roots := x509.NewCertPool()
		roots.AddCert(must(f.identity(authority)).cert)
		_, err := must(f.identity(name)).cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}})
		return err == nil
	}
	for _, host := range []string{"2001:db8::100", "api.lab.example", "10.96.0.1", "127.0.0.1", "kubernetes.default.svc"} {
		if !verifies("apiserver", "ca", host, x509.ExtKeyUsageServerAuth) {
			t.Errorf("the server's certificate is not good for %s", host)
		}
	}
	const client = x509.ExtKeyUsageClientAuth
	if !verifies("front-proxy-client", "front-proxy-ca", "", client) || verifies("check", "front-proxy-ca", "", client) || verifies("apiserver", "ca", "", client) {
		t.Error("a certificate has the wrong authority or use")
	}
	kubeconfig := must(clientcmd.LoadFromFile(filepath.Join(dir, "admin.conf")))
	if cluster := kubeconfig.Clusters[r.Cluster]; clientcmd.Validate(*kubeconfig) != nil || cluster.Server != "https://[2001:db8::100]:6443" {
		t.Errorf("admin.conf is %+v", kubeconfig)
	}
}

func TestOnlyWhatNoLongerFitsIsReplaced(t *testing.T) {
	dir, now, r := t.TempDir(), time.Now(), request("192.0.2.100")
	must(Ensure(dir, r, now))
	made := contents(dir)
	leaves := slices.DeleteFunc(slices.Sorted(maps.Keys(made)), func(name string) bool {
		return strings.Contains(name, "ca.") || strings.HasPrefix(name, "sa.") || name == encryptionFile
	})
	edited, holed := map[string]string{}, maps.Clone(made)
	for name, text := range made {
		edited[name] = text
		if filepath.Ext(name) != ".conf" {
			edited[name] = "\ufeff" + strings.TrimSpace(strings.ReplaceAll(text, "\n", "\r\n"))
		}
	}
	delete(holed, "sa.pub")
	holed["check.key"] = made["admin.key"]
	renew := r
	renew.Renew = true
	for name, c := range map[string]struct {
		files map[string]string
		r     Request
		later time.Duration
		want  []string
	}{
		"again":            {made, r, 59 * day, nil},
		"near the end":     {made, r, 61 * day, leaves},
		"renew":            {made, renew, 0, leaves},
		"one more name":    {made, request("192.0.2.100", "api.example"), 0, []string{"apiserver.crt", "apiserver.key"}},
		"another address":  {made, request("192.0.2.101"), 0, []string{"admin.conf", "apiserver.crt", "apiserver.key"}},
		"damaged":          {holed, r, 0, []string{"check.crt", "check.key", "sa.pub"}},
		"saved on Windows": {edited, r, 0, []string{"admin.conf", "controller-manager.conf", "drover.conf", "scheduler.conf"}},
	} {
		if written := must(Ensure(folderOf(t, c.files), c.r, now.Add(c.later))); !slices.Equal(slices.Sorted(slices.Values(written)), c.want) {
			t.Errorf("%s: wrote %v, want %v", name, written, c.want)
		}
	}

	for want, damage := range map[string]func(map[string]string){
		"ca.key: no such file":     func(f map[string]string) { delete(f, "ca.key") },
		"ca.crt: no such file":     func(f map[string]string) { delete(f, "front-proxy-ca.crt"); delete(f, "front-proxy-ca.key") },
		"does not match":           func(f map[string]string) { f["ca.key"] = f["admin.key"] },
		"not an authority's":       func(f map[string]string) { f["ca.crt"], f["ca.key"] = f["admin.crt"], f["admin.key"] },
		"no Secret can be read":    func(f map[string]string) { delete(f, encryptionFile) },
		"sa.key: no such file":     func(f map[string]string) { delete(f, "sa.key") },
		"tokens of all service ac": func(f map[string]string) { f["sa.key"] = "" },
	} {
		files := maps.Clone(made)
		damage(files)
		dir := folderOf(t, files)
		if _, err := Ensure(dir, renew, now); err == nil || !strings.Contains(err.Error(), want) || !maps.Equal(contents(dir), files) {
			t.Errorf("got %v, want %q and no change", err, want)
		}
	}
}

func TestBadRequests(t *testing.T) {
	narrow := request("192.0.2.100")
	narrow.Services = netip.MustParsePrefix("10.96.0.0/32")
	bad := []Request{request(), narrow}
	for _, host := range []string{"", "192.0.2.300", "192.0.2.100:6443", "https://api", "192.0.2.100/24", "0.0.0.0", "fe80::1%eth0", "a\nb", "bücher.example"} {
		bad = append(bad, request(host))
	}
	for _, r := range bad {
		if r.Check() == nil {
			t.Errorf("%+v passes", r)
		}
	}
}
