package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"

	"drover/internal/config"
)

// Client makes the configs for reaching backends.
type Client struct {
	settings    *config.BackendTLS
	authorities *x509.CertPool
	pair        *tls.Certificate
}

// NewClient returns nil if settings is.
func NewClient(settings *config.BackendTLS) *Client {
	if settings == nil {
		return nil
	}
	c := &Client{settings: settings}
	if settings.CA != nil {
		c.authorities = authorities(settings.CA)
	} else if settings.Verify {
		_, _ = x509.SystemCertPool() // read now and not on a loop; a failure shows in each handshake
	}
	if settings.Cert != nil {
		c.pair = keyPair(settings.KeyPair)
	}
	return c
}

// Config is for one connection to the backend with this name or IP.
func (c *Client) Config(host string, alpn []string) *tls.Config {
	client := &tls.Config{
		ServerName: cmp.Or(c.settings.ServerName, host), InsecureSkipVerify: !c.settings.Verify, NextProtos: alpn,
		RootCAs: c.authorities,
	}
	if c.pair != nil {
		client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.pair, nil }
	}
	return client
}
