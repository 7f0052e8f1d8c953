package node

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/util/cert"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/pki"
)

const (
	// certDir is the kubelet's. Each of the next two is a link to the newest certificate and its key.
	certDir           = "/var/lib/kubelet/pki"
	clientCertificate = "kubelet-client-current.pem"
	serverCertificate = "kubelet-server-current.pem"

	// firstTerm is the life of a member's first certificate. The kubelet asks for the next in good time.
	firstTerm = 365 * 24 * time.Hour
	// backdated allows for an API server whose clock is behind.
	backdated = time.Hour
)

// ensureCertificate sees that the kubelet can say who it is. A member has the authority's key,
// so it needs neither a token nor a running API for that, however long it has been off.
func (s Settings) ensureCertificate(dir string, now time.Time) error {
	err := s.checkCertificate(dir, now)
	if err == nil {
		return nil
	}
	if !s.Member {
		return fmt.Errorf("this worker's certificate is of no use: %w; if the clock is right, run `drover kube leave` and join again", err)
	}
	authority, err := tls.LoadX509KeyPair(s.path(config.KubeAuthorityFile), s.path(config.KubeAuthorityKeyFile))
	if err != nil {
		return fmt.Errorf("reading the cluster's authority: %w", err)
	}
	key, err := newKey()
	if err != nil {
		return err
	}
	issuer := pki.Identity{Cert: authority.Leaf, Key: authority.PrivateKey.(crypto.Signer)} // every kind that tls reads is one
	issued, err := issuer.Issue(&x509.Certificate{
		Subject: subject(s.Name), NotBefore: now.Add(-backdated), NotAfter: now.Add(firstTerm), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, key)
	if err != nil {
		return err
	}
	return installCertificate(dir, pki.CertPEM(issued.Cert), key)
}

func (s Settings) checkCertificate(dir string, now time.Time) error {
	roots, err := cert.NewPool(s.path(config.KubeAuthorityFile))
	if err != nil {
		return err
	}
	path := filepath.Join(dir, clientCertificate)
	pair, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return err
	}
	if name := pair.Leaf.Subject.CommonName; name != kube.NodeUser+s.Name {
		return fmt.Errorf("it is that of %q", name)
	}
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err
}

func newKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func subject(node string) pkix.Name {
	return pkix.Name{CommonName: kube.NodeUser + node, Organization: []string{kube.NodeGroup}}
}

// installCertificate gives the kubelet a new identity. It then asks for a serving certificate to match.
func installCertificate(dir string, certificate []byte, key crypto.Signer) error {
	keyPEM, err := pki.KeyPEM(key)
	if err != nil {
		return err
	}
	if err := remove(filepath.Join(dir, serverCertificate)); err != nil {
		return err
	}
	path := filepath.Join(dir, "kubelet-client-first.pem")
	if err := save(path, append(certificate, keyPEM...)); err != nil {
		return err
	}
	return renameio.Symlink(path, filepath.Join(dir, clientCertificate))
}
