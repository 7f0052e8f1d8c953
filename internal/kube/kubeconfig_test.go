package kube

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const kubeconfig = `apiVersion: v1
kind: Config
current-context: one
clusters:
- {name: one, cluster: {server: "https://192.0.2.1:6443", certificate-authority: ca.crt}}
- {name: two, cluster: {server: "https://192.0.2.2:6443"}}
users:
- name: me
  user:
    token: word
contexts:
- {name: one, context: {cluster: one, user: me}}
- {name: two, context: {cluster: two, user: me}}
- {name: lost, context: {cluster: three, user: me}}
- {name: nobody, context: {cluster: two, user: you}}
`

func TestKubeconfigAsPeopleSaveIt(t *testing.T) {
	dir := t.TempDir()
	ca := filepath.Join(dir, "ca.crt")
	if err := os.WriteFile(ca, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	utf16 := []byte{0xff, 0xfe} // what PowerShell's > writes
	for _, b := range []byte(kubeconfig) {
		utf16 = append(utf16, b, 0)
	}
	for _, text := range []string{kubeconfig, "\ufeff" + kubeconfig, strings.ReplaceAll(kubeconfig, "\n", "\r\n"), strings.TrimSpace(kubeconfig), string(utf16)} {
		cfg, err := Load([]byte(text), dir, "")
		if err != nil || cfg.Host != "https://192.0.2.1:6443" || cfg.CAFile != ca || cfg.BearerToken != "word" {
			t.Errorf("%.30q gives %v, %v", text, cfg, err)
		}
	}
	if cfg, err := Load([]byte(kubeconfig), dir, "two"); err != nil || cfg.Host != "https://192.0.2.2:6443" {
		t.Errorf("another context gives %v, %v", cfg, err)
	}
}

func TestKubeconfigMistakes(t *testing.T) {
	for _, c := range []struct{ text, context, want string }{
		{"", "", "not a kubeconfig"},
		{"[", "", "not a kubeconfig"},
		{"cluster: lab", "", "not a kubeconfig"},
		{strings.Replace(kubeconfig, "current-context: one", "", 1), "", "no current-context"},
		{kubeconfig, "four", `no context "four"`},
		{kubeconfig, "lost", `no cluster "three"`},
		{kubeconfig, "nobody", `no user "you"`},
		{kubeconfig, "", "ca.crt"},
	} {
		if _, err := Load([]byte(c.text), t.TempDir(), c.context); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.30q, context %q: got %v, want %q", c.text, c.context, err, c.want)
		}
	}
}
