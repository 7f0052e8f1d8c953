package certs

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"sync"

	"drover/internal/config"
)

// Server returns the config for terminating TLS.
func Server(settings *config.TLS) *tls.Config {
	var pairs []*tls.Certificate
	for _, pair := range settings.Certificates {
		pairs = append(pairs, keyPair(pair))
	}
	server := &tls.Config{
		MinVersion: settings.MinVersion, MaxVersion: settings.MaxVersion,
		CipherSuites: settings.Ciphers, NextProtos: settings.ALPN,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return choose(pairs, hello, settings.StrictSNI)
		},
	}
	if settings.ByName != nil {
		server.GetCertificate = byName(settings.ByName)
	}
	if settings.ClientCA == nil {
		return server
	}
	server.ClientAuth = tls.RequireAndVerifyClientCert
	if settings.ClientCertOptional {
		server.ClientAuth = tls.VerifyClientCertIfGiven
	}
	server.ClientCAs = authorities(settings.ClientCA)
	return server
}

// byName parses a pair when it is first asked for, as these change with every pod.
func byName(pairs map[string]config.KeyPair) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	parsed := map[string]func() *tls.Certificate{}
	for name, pair := range pairs {
		parsed[name] = sync.OnceValue(func() *tls.Certificate { return keyPair(pair) })
	}
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		asked := strings.ToLower(hello.ServerName)
		for _, name := range []string{asked, config.WildcardFor(asked), ""} {
			if pair, listed := pairs[name]; pair.Cert != nil {
				return parsed[name](), nil
			} else if listed {
				break
			}
		}
		return nil, errNoCertificate
	}
}

var errNoCertificate = errors.New("no certificate has the name that the client asked for")

// choose prefers an exact name to a wildcard, and then the first certificate whose
// key the client can use.
func choose(pairs []*tls.Certificate, hello *tls.ClientHelloInfo, strict bool) (*tls.Certificate, error) {
	_, parent, _ := strings.Cut(hello.ServerName, ".")
	for _, wanted := range []string{hello.ServerName, "*." + parent} {
		var named []*tls.Certificate
		for _, pair := range pairs {
			if hasName(pair, wanted) {
				named = append(named, pair)
			}
		}
		for i, c := range named {
			if i == len(named)-1 || hello.SupportsCertificate(c) == nil {
				return c, nil
			}
		}
	}
	if strict {
		return nil, errNoCertificate
	}
	return pairs[0], nil
}

func hasName(c *tls.Certificate, wanted string) bool {
	names := c.Leaf.DNSNames
	if len(names) == 0 {
		names = []string{c.Leaf.Subject.CommonName}
	}
	return wanted != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
}
