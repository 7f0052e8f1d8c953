package certs

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"drover/internal/config"
)

// Server returns the config for terminating TLS.
func (f Follower) Server(settings *config.TLS) *tls.Config {
	var pairs []*atomic.Pointer[tls.Certificate]
	for _, pair := range settings.Certificates {
		pairs = append(pairs, f.keyPair(pair))
	}
	server := &tls.Config{
		MinVersion: settings.MinVersion, MaxVersion: settings.MaxVersion,
		CipherSuites: settings.Ciphers, NextProtos: settings.ALPN,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return choose(pairs, hello, settings.StrictSNI)
		},
	}
	if settings.ClientCA == nil {
		return server
	}
	server.ClientAuth = tls.RequireAndVerifyClientCert
	if settings.ClientCertOptional {
		server.ClientAuth = tls.VerifyClientCertIfGiven
	}
	authorities, base := f.authorities(settings.ClientCA), server.Clone()
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := base.Clone()
		current.ClientCAs = authorities.Load()
		return current, nil
	}
	return server
}

// choose prefers an exact name to a wildcard, and then the first certificate whose
// key the client can use.
func choose(pairs []*atomic.Pointer[tls.Certificate], hello *tls.ClientHelloInfo, strict bool) (*tls.Certificate, error) {
	_, parent, _ := strings.Cut(hello.ServerName, ".")
	for _, wanted := range []string{hello.ServerName, "*." + parent} {
		var named []*tls.Certificate
		for _, pair := range pairs {
			if c := pair.Load(); hasName(c, wanted) {
				named = append(named, c)
			}
		}
		for i, c := range named {
			if i == len(named)-1 || hello.SupportsCertificate(c) == nil {
				return c, nil
			}
		}
	}
	if strict {
		return nil, errors.New("no certificate has the name that the client asked for")
	}
	return pairs[0].Load(), nil
}

func hasName(c *tls.Certificate, wanted string) bool {
	names := c.Leaf.DNSNames
	if len(names) == 0 {
		names = []string{c.Leaf.Subject.CommonName}
	}
	return wanted != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
}
