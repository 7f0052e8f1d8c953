package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

// Source turns a kubeconfig into an Access and a token, again and again, as the files that
// it names are renewed and the credentials from its command expire.
type Source struct {
	Dir     string // where relative paths start
	Context string // empty: the kubeconfig's current one
	NoExec  bool

	kubeconfig []byte
	cfg        *rest.Config // nil until kubeconfig has loaded
	access     *Access      // the last good one
	token      string
	plugin     plugin
}

// Get takes the kubeconfig of the moment. refused says that the server has lately turned
// the user away. A file that is missing or half renewed leaves things as they were.
func (s *Source) Get(ctx context.Context, now time.Time, kubeconfig []byte, refused bool) (_ Access, token string, err error) {
	if s.cfg == nil || !bytes.Equal(kubeconfig, s.kubeconfig) {
		*s = Source{Dir: s.Dir, Context: s.Context, NoExec: s.NoExec, kubeconfig: kubeconfig}
		if s.cfg, err = Load(kubeconfig, s.Dir, s.Context); err != nil {
			return Access{}, "", err
		}
	}
	if s.NoExec && s.cfg.ExecProvider != nil {
		return Access{}, "", errors.New("it gets its credentials from a command, and this node was started with --no-exec")
	}
	if err := s.readFiles(); err != nil && s.access == nil {
		return Access{}, "", err
	}
	access := *s.access
	// As for kubectl, credentials in the file go before those of a command.
	if s.cfg.ExecProvider == nil || s.token != "" || access.Username != "" || len(access.TLS.CertData) > 0 {
		return access, s.token, nil
	}
	issued, err := s.plugin.credentials(ctx, now, s.cfg, refused)
	access.TLS.CertData, access.TLS.KeyData = []byte(issued.ClientCertificateData), []byte(issued.ClientKeyData)
	return access, issued.Token, err
}

func (s *Source) readFiles() error {
	cfg := rest.CopyConfig(s.cfg)
	if cfg.AuthProvider != nil {
		return errors.New("its user has an auth-provider, which Kubernetes has given up; use exec, a token or a certificate")
	}
	if err := rest.LoadTLSFiles(cfg); err != nil {
		return err
	}
	if len(cfg.CertData) > 0 {
		if _, err := tls.X509KeyPair(cfg.CertData, cfg.KeyData); err != nil {
			return err
		}
	}
	if cfg.CAFile != "" && !bytes.HasSuffix(bytes.TrimSpace(cfg.CAData), []byte("-----")) && s.access != nil {
		cfg.CAData = s.access.TLS.CAData
	}
	if cfg.BearerTokenFile != "" {
		// If it is gone for the moment, the token is the last one, or the kubeconfig's own.
		text, _ := os.ReadFile(cfg.BearerTokenFile)
		if token := strings.TrimSpace(string(text)); token != "" {
			s.cfg.BearerToken = token
		}
	}
	access := &Access{
		Server: cfg.Host, TLS: cfg.TLSClientConfig, DisableCompression: cfg.DisableCompression,
		Username: cfg.Username, Password: cfg.Password, Impersonate: cfg.Impersonate,
	}
	access.TLS.CAFile, access.TLS.CertFile, access.TLS.KeyFile = "", "", ""
	if cfg.Proxy != nil {
		proxy, err := cfg.Proxy(&http.Request{}) // a kubeconfig's is the same for every request
		if err != nil {
			return err
		}
		access.Proxy = proxy.String()
	}
	s.access, s.token = access, s.cfg.BearerToken
	return nil
}
