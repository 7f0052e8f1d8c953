package mesh

import (
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/chacha20poly1305"

	"drover/internal/pki"
)

const (
	minSecret = 32
	keySize   = 32
	// peerName is the name in every node's certificate. A certificate proves
	// that its owner has the secret, not which node it is or where.
	peerName = "node.drover.invalid"
)

// clusterTag tells clusters apart without the secret. It is not authenticated,
// and serves only to word a warning.
type clusterTag [8]byte

func (t clusterTag) String() string { return hex.EncodeToString(t[:]) }

// Keys is everything that derives from the cluster's secret. It is safe for
// concurrent use.
type Keys struct {
	cluster string
	tag     clusterTag
	secrets atomic.Pointer[[]*secretKeys] // the one in use first; the others are only accepted
}

// secretKeys derive from one secret.
type secretKeys struct {
	tag       clusterTag
	root      []byte // HKDF's pseudorandom key
	datagrams cipher.AEAD
	authority *x509.Certificate
	leaf      tls.Certificate
}

// DeriveKeys derives a cluster's keys. Clusters with one secret and different
// names share none.
func DeriveKeys(cluster string, secrets ...[]byte) (*Keys, error) {
	k := &Keys{cluster: cluster}
	if err := k.Install(secrets...); err != nil {
		return nil, err
	}
	k.tag = k.inUse().tag
	return k, nil
}

// Install replaces the secrets, also for the TLS configs already handed out. The
// first is used, and all are accepted.
func (k *Keys) Install(secrets ...[]byte) error {
	if len(secrets) == 0 {
		return errors.New("there is no secret")
	}
	derived := make([]*secretKeys, len(secrets))
	for i, secret := range secrets {
		var err error
		if derived[i], err = deriveSecretKeys(k.cluster, secret); err != nil {
			return err
		}
	}
	k.secrets.Store(&derived)
	return nil
}

func (k *Keys) inUse() *secretKeys { return (*k.secrets.Load())[0] }

func deriveSecretKeys(cluster string, secret []byte) (*secretKeys, error) {
	if len(secret) < minSecret {
		return nil, fmt.Errorf("the secret has %d bytes; it needs at least %d", len(secret), minSecret)
	}
	salt := sha256.Sum256([]byte("drover cluster " + cluster))
	root, err := hkdf.Extract(sha256.New, secret, salt[:])
	if err != nil {
		return nil, err
	}
	k := &secretKeys{tag: clusterTag(salt[:]), root: root}
	// XChaCha's nonces are long enough to pick at random for ever.
	if k.datagrams, err = chacha20poly1305.NewX(k.derive("mesh datagrams")); err != nil {
		return nil, err
	}
	if err := k.issue(); err != nil {
		return nil, fmt.Errorf("cannot make this node's certificate: %w", err)
	}
	return k, nil
}

// Derive returns the 32-byte key for a purpose. It is the same on every node,
// and says nothing about the key for any other purpose.
func (k *Keys) Derive(purpose string) []byte { return k.inUse().derive(purpose) }

// DeriveAll is Derive for every installed secret, the one in use first.
func (k *Keys) DeriveAll(purpose string) (keys [][]byte) {
	for _, secret := range *k.secrets.Load() {
		keys = append(keys, secret.derive(purpose))
	}
	return keys
}

func (k *secretKeys) derive(purpose string) []byte {
	key, err := hkdf.Expand(sha256.New, k.root, "drover v1 "+purpose, keySize)
	if err != nil {
		panic(err) // only for a length that HKDF cannot give
	}
	return key
}

// ServerTLS accepts only clients that have the secret.
func (k *Keys) ServerTLS() *tls.Config {
	c := k.baseTLS()
	c.ClientAuth = tls.RequireAnyClientCert
	c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &k.inUse().leaf, nil }
	return c
}

// ClientTLS accepts only servers that have the secret, at any address.
func (k *Keys) ClientTLS() *tls.Config {
	c := k.baseTLS()
	c.ServerName, c.InsecureSkipVerify = peerName, true // verify does it
	c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &k.inUse().leaf, nil }
	return c
}

func (k *Keys) baseTLS() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		VerifyConnection:       k.verify,
		SessionTicketsDisabled: true, // they would outlive a retired secret
	}
}

// verify checks the other end against the secrets that are installed right now.
func (k *Keys) verify(state tls.ConnectionState) error {
	if len(state.PeerCertificates) == 0 {
		return errors.New("it showed no certificate")
	}
	authorities := x509.NewCertPool()
	for _, secret := range *k.secrets.Load() {
		authorities.AddCert(secret.authority)
	}
	_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: authorities, DNSName: peerName, CurrentTime: certificateTime()})
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}
	return nil
}

// certificateTime stands in for the clock, which on a machine without a
// battery may be decades off. Whoever has the secret can issue certificates at
// will, so their expiry would protect nothing.
func certificateTime() time.Time { return time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) }

// issue makes the authority, which is the same on every node, and a
// certificate for a key that never leaves this process.
func (k *secretKeys) issue() error {
	template := func(serial int64, name string) *x509.Certificate {
		return &x509.Certificate{
			SerialNumber:          big.NewInt(serial),
			Subject:               pkix.Name{CommonName: name, Organization: []string{k.tag.String()}},
			NotBefore:             pki.Epoch,
			NotAfter:              pki.NoExpiry,
			BasicConstraintsValid: true,
		}
	}
	signer := ed25519.NewKeyFromSeed(k.derive("mesh authority"))
	ca := template(1, "drover authority")
	ca.IsCA, ca.MaxPathLenZero, ca.KeyUsage = true, true, x509.KeyUsageCertSign
	authority, err := pki.SelfSign(ca, signer)
	if err != nil {
		return err
	}
	_, key, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return err
	}
	leaf := template(0, peerName)
	leaf.SerialNumber = nil // a random one
	leaf.DNSNames, leaf.KeyUsage = []string{peerName}, x509.KeyUsageDigitalSignature
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	issued, err := authority.Issue(leaf, key)
	if err != nil {
		return err
	}
	k.authority, k.leaf = authority.Cert, *issued.TLS()
	return nil
}

// Why a drover at some address is not one of us.
var (
	errOtherCluster = errors.New("it belongs to another cluster")
	errWrongSecret  = errors.New("it has another secret")
)

// blame turns the failed handshake of a client into errOtherCluster or
// errWrongSecret if the server was a drover. Other errors pass through.
func (k *Keys) blame(err error) error {
	var refused *tls.CertificateVerificationError
	if !errors.As(err, &refused) || len(refused.UnverifiedCertificates) == 0 {
		return err
	}
	switch subject := refused.UnverifiedCertificates[0].Subject; {
	case subject.CommonName != peerName:
		return err
	case slices.Contains(subject.Organization, k.tag.String()):
		return errWrongSecret
	default:
		return errOtherCluster
	}
}
