// Package pki makes certificates.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"time"
)

// The bounds of a certificate that no clock can make invalid (RFC 5280, section 4.1.2.5).
var (
	Epoch    = time.Unix(0, 0)
	NoExpiry = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
)

// Identity is a certificate and its key.
type Identity struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// SelfSign makes an identity that vouches for itself.
func SelfSign(template *x509.Certificate, key crypto.Signer) (Identity, error) {
	return Identity{template, key}.Issue(template, key)
}

// Issue certifies a key. A template without a serial number gets a random one.
func (i Identity) Issue(template *x509.Certificate, key crypto.Signer) (Identity, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, i.Cert, key.Public(), i.Key)
	if err != nil {
		return Identity{}, err
	}
	cert, err := x509.ParseCertificate(der)
	return Identity{cert, key}, err
}

// TLS is the identity as one side of a connection shows it.
func (i Identity) TLS() *tls.Certificate {
	return &tls.Certificate{Certificate: [][]byte{i.Cert.Raw}, PrivateKey: i.Key, Leaf: i.Cert}
}

// AddHosts makes a template valid for names and IPs.
func AddHosts(template *x509.Certificate, hosts ...string) {
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
}

// CertPEM encodes a certificate.
func CertPEM(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

// KeyPEM encodes a private key, as PKCS #8.
func KeyPEM(key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
