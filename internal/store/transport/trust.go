package transport

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"

	"drover/internal/phrase"
	"drover/internal/pki"
	"drover/internal/store/seal"
)

// trust is this node's certificate and the authorities that it accepts.
//
// No date is checked. Whoever has the secret can issue any certificate, so an
// expiry would lock out nobody but a node with a wrong clock.
type trust struct {
	ids         []string
	authorities []ed25519.PublicKey
	certificate tls.Certificate
}

func newTrust(self string, keys []seal.Key) (*trust, error) {
	if len(keys) == 0 {
		return nil, errors.New("the store has no key")
	}
	authority := func(key seal.Key) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(key.Derive("peer authority")) }
	t := &trust{ids: phrase.Each(keys, seal.Key.ID)}
	for _, key := range keys {
		t.authorities = append(t.authorities, ed25519.PublicKey(authority(key)[ed25519.SeedSize:]))
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: self}, NotBefore: pki.Epoch, NotAfter: pki.NoExpiry}
	issuer := pki.Identity{Cert: &x509.Certificate{Subject: pkix.Name{CommonName: "drover store peers"}}, Key: authority(keys[0])}
	issued, err := issuer.Issue(leaf, key)
	if err != nil {
		return nil, err
	}
	t.certificate = *issued.TLS()
	return t, nil
}

// config serves both ends. admit has the last word on a node that has the secret.
func (t *trust) config(admit func(node, keyID string) error) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{t.certificate},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection does it, by node ID
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0] // TLS 1.3 and ClientAuth both demand one
			for i, authority := range t.authorities {
				if ed25519.Verify(authority, leaf.RawTBSCertificate, leaf.Signature) {
					return admit(leaf.Subject.CommonName, t.ids[i])
				}
			}
			return errors.New("the other end does not have the cluster's secret")
		},
	}
}
