package gateway

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/store/link"
	"drover/internal/store/seal"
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
	key     *ecdsa.PrivateKey
	root    *x509.Certificate
	servers map[serverName]*tls.Certificate
	conns   map[*trackedConn]bool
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
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	root, err := x509.ParseCertificate(der)
	if err != nil {
		return err
	}
	for conn := range a.conns {
		go conn.Conn.Close()
	}
	a.seed, a.key, a.root = seed, key, root
	a.servers, a.conns = map[serverName]*tls.Certificate{}, map[*trackedConn]bool{}
	return nil
}

// Issue makes a client's credentials, in PEM.
func (a *Authority) Issue(name string, until time.Time) (ca, cert, key []byte, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	issued, err := a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Unix(0, 0), NotAfter: until,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, nil, nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(issued.PrivateKey)
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	return encode("CERTIFICATE", a.root.Raw), encode("CERTIFICATE", issued.Certificate[0]), encode("PRIVATE KEY", private), err
}

func (a *Authority) sign(template *x509.Certificate) (*tls.Certificate, error) {
	if a.root == nil {
		return nil, errNoAuthority
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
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
			DNSNames:    []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		}
		if parsed := net.ParseIP(ip); parsed != nil {
			template.IPAddresses = append(template.IPAddresses, parsed)
		}
		if name.host != "" {
			template.DNSNames = append(template.DNSNames, name.host)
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
	clients.AddCert(a.root)
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*cert},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients, SessionTicketsDisabled: true,
		NextProtos: []string{link.HTTP, link.GRPC}, // gRPC clients offer only the second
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

func (c *trackedConn) Close() error {
	c.authority.mu.Lock()
	delete(c.authority.conns, c)
	c.authority.mu.Unlock()
	return c.Conn.Close()
}
