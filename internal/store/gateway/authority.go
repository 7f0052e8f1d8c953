package gateway

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/pki"
	"drover/internal/store/seal"
	"drover/internal/store/transport"
)

// serverLifetime is how long the gateway's own certificate is valid, before and
// after its making. It is replaced when a quarter of that has passed.
const serverLifetime = 30 * 24 * time.Hour

var errNoAuthority = errors.New("no credentials have been issued")

// Authority issues and checks the certificates of the gateway and its clients.
// Peers do not trust it. The zero value admits nobody.
type Authority struct {
	mu      sync.Mutex
	seed    seal.Key
	root    pki.Identity
	servers map[serverName]*tls.Certificate
	conns   map[*trackedConn]bool
	fronts  []netip.Addr

	// confining issues the certificates that have prefixes. A release that would
	// not heed them does not know it, and so refuses those clients.
	confining pki.Identity
}

// serverName is how a client addressed the gateway.
type serverName struct{ ip, host string }

// Use derives the authority from a seed. Clients of an earlier one are cut off.
func (a *Authority) Use(seed seal.Key) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if bytes.Equal(seed, a.seed) {
		return nil
	}
	// P-256, because more clients speak it than Ed25519. Clearing the top bit
	// keeps the scalar below the curve's order.
	scalar := seed.Derive("authority")
	scalar[0] &= 0x7f
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: api.StoreAuthority + seed.ID()},
		NotBefore: pki.Epoch, NotAfter: pki.NoExpiry,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	root, err := pki.SelfSign(template, key)
	if err != nil {
		return err
	}
	template.Subject.CommonName += " with prefixes"
	confining, err := pki.SelfSign(template, key)
	if err != nil {
		return err
	}
	for conn := range a.conns {
		go conn.Conn.Close()
	}
	a.seed, a.root, a.confining = seed, root, confining
	a.servers, a.conns = map[serverName]*tls.Certificate{}, map[*trackedConn]bool{}
	return nil
}

// Issue makes a client's credentials, in PEM. With prefixes, they are for those keys only.
func (a *Authority) Issue(name string, prefixes config.KeyPrefixes, until time.Time) (ca, cert, key []byte, err error) {
	if err := prefixes.Check(); err != nil {
		return nil, nil, nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	issued, err := a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name, OrganizationalUnit: prefixes}, NotBefore: pki.Epoch, NotAfter: until,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, nil, nil, err
	}
	key, err = pki.KeyPEM(issued.PrivateKey)
	return pki.CertPEM(a.root.Cert), pki.CertPEM(issued.Leaf), key, err
}

func (a *Authority) sign(template *x509.Certificate) (*tls.Certificate, error) {
	if a.root.Cert == nil {
		return nil, errNoAuthority
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	issuer := a.root
	if len(template.Subject.OrganizationalUnit) > 0 {
		issuer = a.confining
	}
	issued, err := issuer.Issue(template, key)
	if err != nil {
		return nil, err
	}
	return issued.TLS(), nil
}

// SetFronts says at which IPs balancers lead to the gateway. A client that comes
// that way does not show which it used, so every certificate names them all.
func (a *Authority) SetFronts(fronts []netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Equal(fronts, a.fronts) {
		a.fronts = fronts
		clear(a.servers)
	}
}

func (a *Authority) secure(conn net.Conn) *tls.Conn {
	return tls.Server(conn, &tls.Config{GetConfigForClient: a.configFor})
}

// configFor answers with a certificate for the very address and name that the
// client used, so any node's address, a floating one and a DNS name all verify.
func (a *Authority) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	ip, _, _ := net.SplitHostPort(hello.Conn.LocalAddr().String())
	name := serverName{ip, hello.ServerName}
	a.mu.Lock()
	defer a.mu.Unlock()
	cert, now := a.servers[name], time.Now()
	if cert == nil || now.Add(serverLifetime).Sub(cert.Leaf.NotAfter).Abs() > serverLifetime/4 {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "drover store gateway"}, NotBefore: now.Add(-serverLifetime), NotAfter: now.Add(serverLifetime),
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		ip, _, _ = strings.Cut(ip, "%") // a zone is no part of a certificate
		pki.AddHosts(template, "localhost", "127.0.0.1", "::1", ip, name.host)
		for _, front := range a.fronts {
			template.IPAddresses = append(template.IPAddresses, front.AsSlice())
		}
		var err error
		if cert, err = a.sign(template); err != nil {
			return nil, err
		}
		if len(a.servers) >= 256 { // clients choose the names
			clear(a.servers)
		}
		a.servers[name] = cert
	}
	clients := x509.NewCertPool()
	clients.AddCert(a.root.Cert)
	clients.AddCert(a.confining.Cert)
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*cert},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients, SessionTicketsDisabled: true,
		NextProtos: []string{transport.HTTP, transport.GRPC}, // gRPC clients offer only the second
	}, nil
}

// trackedConn is a client's connection, which a new authority ends.
type trackedConn struct {
	net.Conn
	authority *Authority
}

func (a *Authority) track(conn net.Conn) net.Conn {
	a.mu.Lock()
	defer a.mu.Unlock()
	tracked := &trackedConn{conn, a}
	a.conns[tracked] = true
	return tracked
}

// ConnectionState is where net/http finds the client's certificate.
func (c *trackedConn) ConnectionState() tls.ConnectionState {
	return c.Conn.(*tls.Conn).ConnectionState()
}

func (c *trackedConn) Close() error {
	c.authority.mu.Lock()
	delete(c.authority.conns, c)
	c.authority.mu.Unlock()
	return c.Conn.Close()
}
