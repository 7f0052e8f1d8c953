// Package certs makes TLS configs from a checked config's files.
package certs

import (
	"crypto/tls"
	"crypto/x509"

	"drover/internal/config"
)

func keyPair(pair config.KeyPair) *tls.Certificate {
	certificate, _ := tls.X509KeyPair(pair.Cert.Data, pair.Key.Data) // the config has been checked
	return &certificate
}

func authorities(file *config.File) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(file.Data)
	return pool
}
