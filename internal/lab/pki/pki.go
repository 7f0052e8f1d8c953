// Package pki makes throwaway certificates for tests and benchmarks. It panics on
// an error, which only a broken source of randomness can cause.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Identity is a certificate and its key.
type Identity struct{ tls.Certificate }

// NewAuthority returns an identity that signs itself, and can Issue others.
func NewAuthority(name string) Identity {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, Identity{})
}

// Issue returns an identity for names and IPs, of which the first is its subject.
func (i Identity) Issue(names ...string) Identity {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: names[0]}, KeyUsage: x509.KeyUsageDigitalSignature}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return sign(template, i)
}

// Pool trusts only this identity.
func (i Identity) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(i.Leaf)
	return pool
}

// CertPEM is the certificate alone.
func (i Identity) CertPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Leaf.Raw})
}

// PEM is the certificate and then the key.
func (i Identity) PEM() []byte {
	key := &pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(i.PrivateKey))}
	return append(i.CertPEM(), pem.EncodeToMemory(key)...)
}

func sign(template *x509.Certificate, issuer Identity) Identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if issuer.Leaf == nil {
		issuer.Leaf, issuer.PrivateKey = template, key
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	return Identity{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
