package web

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/netip"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/pki"
)

// Describe says where the dashboard is on a node with this address.
func (s Settings) Describe(own netip.Addr) (d api.Dashboard, err error) {
	if s.Dashboard == nil {
		return d, errors.New("the dashboard is off; add `dashboard:` to the config, with listen and users")
	}
	cert, err := s.certificate()
	if err != nil {
		return d, err
	}
	scheme := "http://"
	if cert != nil {
		scheme, d.Fingerprint = "https://", api.Fingerprint(cert.Leaf)
		d.Certificate = string(pki.CertPEM(cert.Leaf))
	}
	for _, l := range s.Dashboard.Listen {
		at := l.Addr
		if at.Addr().IsUnspecified() && own.IsValid() {
			at = netip.AddrPortFrom(own, at.Port())
		}
		d.URLs = append(d.URLs, scheme+at.String())
	}
	return d, nil
}

// certificate returns the dashboard's, or nil if it speaks no TLS.
func (s Settings) certificate() (*tls.Certificate, error) {
	switch board := s.Dashboard; {
	case board == nil || board.Plain:
		return nil, nil
	case board.KeyPair.Cert != nil:
		cert, err := tls.X509KeyPair(board.KeyPair.Cert.Data, board.KeyPair.Key.Data)
		return &cert, err
	}
	hosts := []string{"localhost", "127.0.0.1"}
	for _, l := range s.Dashboard.Listen {
		if ip := l.Addr.Addr(); ip.IsUnspecified() {
			hosts = append(hosts, s.Hosts...)
		} else {
			hosts = append(hosts, ip.String())
		}
	}
	slices.Sort(hosts)
	return builtInCertificate(s.Cluster, s.KeySeed, slices.Compact(hosts))
}

// builtInCertificate is the same on every node, to the byte, so that a browser
// which has accepted it once goes on after a failover. It is no authority: to
// trust it is to trust nothing else.
func builtInCertificate(cluster string, seed []byte, hosts []string) (*tls.Certificate, error) {
	// Browsers do not take Ed25519. One seed in four billion is no key of P-256.
	var key *ecdsa.PrivateKey
	for scalar := sha256.Sum256(seed); key == nil; scalar = sha256.Sum256(scalar[:]) {
		key, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar[:])
	}
	// Firefox refuses two certificates with the same issuer and serial number.
	serial := sha256.Sum256(fmt.Appendf(nil, "serial %x %q", seed, hosts))
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:16]), Subject: pkix.Name{Organization: []string{"drover"}, CommonName: cluster},
		NotBefore: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: pki.NoExpiry,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	pki.AddHosts(template, hosts...)
	own, err := pki.SelfSign(template, repeatable{key})
	if err != nil {
		return nil, fmt.Errorf("making the dashboard's certificate: %w", err)
	}
	own.Key = key
	return own.TLS(), nil
}

// repeatable signs as RFC 6979 does.
type repeatable struct{ *ecdsa.PrivateKey }

func (r repeatable) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return r.PrivateKey.Sign(nil, digest, opts)
}
