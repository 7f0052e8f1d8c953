package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/store/seal"
)

// connect shakes hands over a pipe, and returns the gateway's certificate.
func connect(a *Authority, client *tls.Config) (*x509.Certificate, error) {
	near, far := net.Pipe()
	defer near.Close()
	served := make(chan error, 1)
	go func() {
		defer far.Close()
		served <- a.secure(far).Handshake()
	}()
	conn := tls.Client(near, client)
	err := conn.Handshake()
	if err == nil {
		_, _ = conn.Read(make([]byte, 1)) // lets the gateway send its refusal
	}
	if err := errors.Join(err, <-served); err != nil {
		return nil, err
	}
	return conn.ConnectionState().PeerCertificates[0], nil
}

func TestTheGatewayRenewsItsCertificateAsItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issuer, gateway Authority // on two nodes
		seed := seal.NewKey()
		if err := errors.Join(issuer.Use(seed), gateway.Use(seed)); err != nil {
			t.Fatal(err)
		}
		ca, cert, key, err := issuer.Issue("client", nil, time.Now().Add(10*serverLifetime))
		pair, pairErr := tls.X509KeyPair(cert, key)
		if err := errors.Join(err, pairErr); err != nil {
			t.Fatal(err)
		}
		client := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}, ServerName: "etcd.lab.example"}
		client.RootCAs.AppendCertsFromPEM(ca)

		// The last pause outlasts any certificate.
		for _, pause := range []time.Duration{0, serverLifetime / 2, serverLifetime / 2, serverLifetime / 2, 5 * serverLifetime} {
			time.Sleep(pause)
			if shown, err := connect(&gateway, client); err != nil || time.Until(shown.NotAfter) < serverLifetime/2 {
				t.Fatalf("after a pause of %s: %v", pause, err)
			}
		}
		time.Sleep(5 * serverLifetime)
		if _, err := connect(&gateway, client); err == nil {
			t.Error("a client's certificate works after its end")
		}
	})
}
