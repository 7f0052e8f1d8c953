package kubepki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"drover/internal/pki"
)

// backdated allows for a node whose clock is behind.
const backdated = 24 * time.Hour

// identity is a certificate and its key, parsed and as they are in their files.
type identity struct {
	cert            *x509.Certificate
	key             crypto.Signer
	certPEM, keyPEM []byte
}

func newKey() (crypto.Signer, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, encode("EC PRIVATE KEY", der), err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// sign makes a new key and its certificate. With a zero issuer, that signs itself.
func sign(template *x509.Certificate, issuer identity) (id identity, err error) {
	if id.key, id.keyPEM, err = newKey(); err != nil {
		return id, err
	}
	if issuer.cert == nil {
		issuer.cert, issuer.key = template, id.key
	}
	issued, err := pki.Identity{Cert: issuer.cert, Key: issuer.key}.Issue(template, id.key)
	if err != nil {
		return id, err
	}
	id.cert, id.certPEM = issued.Cert, pki.CertPEM(issued.Cert)
	return id, nil
}

// newAuthority has no end (RFC 5280, 4.1.2.5): every kubelet and pod would have to
// be given its successor.
func newAuthority(name string, now time.Time) (identity, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes " + name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: now.Add(-backdated), NotAfter: pki.NoExpiry,
	}, identity{})
}

func (l leaf) issue(authority identity, now time.Time, valid time.Duration) (identity, error) {
	template := &x509.Certificate{
		Subject: l.subject, NotBefore: now.Add(-backdated), NotAfter: now.Add(valid), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(l.hosts) > 0 {
		template.ExtKeyUsage[0] = x509.ExtKeyUsageServerAuth
	}
	pki.AddHosts(template, l.hosts...)
	return sign(template, authority)
}

// fits reports whether a certificate will do for this leaf, and has a third of its
// time left.
func (l leaf) fits(cert, authority *x509.Certificate, now time.Time) bool {
	return cert.CheckSignatureFrom(authority) == nil && cert.Subject.String() == l.subject.String() &&
		!now.Before(cert.NotBefore) && cert.NotAfter.Sub(now) > (cert.NotAfter.Sub(cert.NotBefore)-backdated)/3 &&
		!slices.ContainsFunc(l.hosts, func(host string) bool { return cert.VerifyHostname(host) != nil })
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// kubeconfig names no other file. Go's quoting of ASCII is also YAML's.
func kubeconfig(cluster, server string, authority, user identity) []byte {
	data := base64.StdEncoding.EncodeToString
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: %+[1]q
contexts:
  - name: %+[1]q
    context: {cluster: %+[1]q, user: %+[2]q}
clusters:
  - name: %+[1]q
    cluster:
      server: %+[3]q
      certificate-authority-data: %[4]s
users:
  - name: %+[2]q
    user:
      client-certificate-data: %[5]s
      client-key-data: %[6]s
`, cluster, user.cert.Subject.CommonName+"@"+cluster, "https://"+server, data(authority.certPEM), data(user.certPEM), data(user.keyPEM))
}
