package health

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"drover/internal/config"
)

// credentials follows a check's files as they are rotated. A file that does not
// parse, or a certificate whose key has not been written yet, leaves the last
// good one in use.
type credentials struct {
	ca, cert, key, token *followed
	certOptional         bool

	roots *x509.CertPool
	pair  *tls.Certificate
}

// followed is a file and the content that was last taken from it.
type followed struct {
	read func() []byte
	data []byte
}

func follow(file *config.File, delegate config.Delegate) *followed {
	switch {
	case file == nil:
		return nil
	case delegate == nil:
		return &followed{read: file.Watch().Bytes}
	}
	delegate.Read(file) // the first may take long, and no check's time runs yet
	return &followed{read: func() []byte { return delegate.Read(file) }}
}

// refresh reports whether the content is new.
func (f *followed) refresh() bool {
	before := f.data
	f.data = f.read()
	return !bytes.Equal(before, f.data)
}

func newCredentials(check config.Check) *credentials {
	return &credentials{
		ca: follow(check.CA, check.Delegate), token: follow(check.Token, check.Delegate),
		cert: follow(check.Cert, check.Delegate), key: follow(check.Key, check.Delegate), certOptional: check.NodeCert,
	}
}

func (c *credentials) tlsConfig(serverName string) (*tls.Config, error) {
	if c.ca == nil {
		return &tls.Config{ServerName: serverName, InsecureSkipVerify: true}, nil
	}
	if c.ca.refresh() {
		if roots := x509.NewCertPool(); roots.AppendCertsFromPEM(c.ca.data) {
			c.roots = roots
		}
	}
	if c.roots == nil {
		return nil, errors.New("the check's CA file holds no certificate")
	}
	return &tls.Config{ServerName: serverName, RootCAs: c.roots}, nil
}

// certificate is the client certificate, or an empty one if there is none.
func (c *credentials) certificate() (*tls.Certificate, error) {
	if c.cert == nil || c.key == nil {
		return &tls.Certificate{}, nil
	}
	newCert, newKey := c.cert.refresh(), c.key.refresh()
	if newCert || newKey || c.pair == nil {
		pair, err := tls.X509KeyPair(c.cert.data, c.key.data)
		switch {
		case err == nil:
			c.pair = &pair
		case c.pair != nil:
		case c.certOptional:
			return &tls.Certificate{}, nil
		default:
			return nil, fmt.Errorf("the check's client certificate: %w", err)
		}
	}
	return c.pair, nil
}

func (c *credentials) bearerToken() string {
	if c.token == nil {
		return ""
	}
	c.token.refresh()
	return strings.TrimSpace(strings.TrimPrefix(string(c.token.data), "\uFEFF"))
}
