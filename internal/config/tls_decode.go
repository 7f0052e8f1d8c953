package config

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/escape"
)

func (v value) serverTLS(b *Balancer) *TLS {
	if !v.given() {
		return nil
	}
	f := v.fields("a map such as {cert: site.crt, key: site.key}")
	t := &TLS{
		MinVersion: f.get("min_version").tlsVersion(tls.VersionTLS12),
		MaxVersion: f.get("max_version").tlsVersion(tls.VersionTLS13),
		StrictSNI:  f.get("strict_sni").boolean(false),
		ALPN:       f.get("alpn").protocolNames(b.Mode == ModeHTTP),
	}
	if pair, given := f.serverKeyPair(); given {
		t.Certificates = append(t.Certificates, pair)
	}
	for _, item := range f.get("certificates").list() {
		t.Certificates = append(t.Certificates, item.listedKeyPairs()...)
	}
	for _, item := range f.get("ports").atLeastOne("port") {
		port := item.port()
		t.Ports = append(t.Ports, port)
		if port != 0 && len(b.Listen) > 0 &&
			!slices.ContainsFunc(b.Listen, func(l Listen) bool { return l.Addr.Port() == port }) {
			item.errorf("this balancer does not listen on port %d", port)
		}
	}
	ciphersAt, caAt, demandAt := f.get("ciphers"), f.get("client_ca"), f.get("client_cert")
	t.Ciphers, t.ClientCA = ciphersAt.ciphers(), caAt.certificates()
	t.ClientCertOptional = choice(demandAt, "required", "optional") == "optional"
	switch {
	case !f.done():
	case len(t.Certificates) == 0:
		v.errorf("needs the keys cert and key, or certificates")
	case demandAt.given() && !caAt.given():
		demandAt.errorf("needs client_ca, the authorities that sign clients' certificates")
	case t.MinVersion > t.MaxVersion:
		v.errorf("min_version is above max_version")
	case ciphersAt.given() && t.MinVersion == tls.VersionTLS13:
		ciphersAt.warnf("has no effect: the ciphers of TLS 1.3 are fixed")
	}
	if t.ALPN == nil && b.Mode == ModeHTTP {
		t.ALPN = []string{"h2", "http/1.1"}
	}
	return t
}

// serverKeyPair reads cert and key. Without key, the key is in the certificate's
// file, as HAProxy has it.
func (f *fields) serverKeyPair() (pair KeyPair, given bool) {
	certAt, keyAt := f.get("cert"), f.get("key")
	given = certAt.given() || keyAt.given()
	if !keyAt.given() {
		if cert := certAt.certificates(); cert == nil {
			return pair, given
		} else if strings.Contains(string(cert.Data), "PRIVATE KEY-----") {
			keyAt = certAt
		}
	}
	pair.Cert, pair.Key = keyPair(certAt, keyAt)
	return pair, given
}

func (v value) listedKeyPair() KeyPair {
	if v.is(scalarNode) {
		v.node = &node{kind: mapNode, entries: []entry{{key: "cert", at: v.at, node: v.node}}}
	}
	f := v.fields("a file, or a map with cert and key")
	pair, given := f.serverKeyPair()
	if f.done() && !given {
		v.errorf("needs the keys cert and key")
	}
	return pair
}

func (v value) tlsVersion(fallback uint16) uint16 {
	const want = "1.0, 1.1, 1.2 or 1.3"
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	minor := slices.Index([]string{"1.0", "1.1", "1.2", "1.3"}, strings.TrimPrefix(strings.ToLower(text), "tlsv"))
	if minor < 0 {
		v.mismatch(want)
		return fallback
	}
	return tls.VersionTLS10 + uint16(minor)
}

// ciphers reads a list of cipher suites, by IANA's names or OpenSSL's.
func (v value) ciphers() (ids []uint16) {
	var names []string
	byName := map[string]uint16{}
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(suite.SupportedVersions, tls.VersionTLS12) {
			names = append(names, suite.Name)
			byName[suite.Name], byName[opensslName(suite.Name)] = suite.ID, suite.ID
		}
	}
	for _, item := range v.atLeastOne("cipher") {
		text, ok := item.scalar("the name of a cipher suite")
		if !ok {
			continue
		}
		for name := range strings.SplitSeq(strings.ToUpper(text), ":") {
			if id, known := byName[name]; known {
				ids = append(ids, id)
			} else {
				item.errorf("%s is not a secure cipher suite of TLS 1.2, and those of 1.3 are fixed; expected %s", escape.Quote(name), oneOf(names))
			}
		}
	}
	return ids
}

// IsCipher reports whether the key ciphers takes a name.
func IsCipher(name string) bool {
	return slices.ContainsFunc(tls.CipherSuites(), func(suite *tls.CipherSuite) bool {
		return slices.Contains(suite.SupportedVersions, tls.VersionTLS12) && (name == suite.Name || name == opensslName(suite.Name))
	})
}

func opensslName(iana string) string {
	return strings.NewReplacer(
		"TLS_", "", "WITH_", "", "AES_", "AES", "CBC_", "", "POLY1305_SHA256", "POLY1305", "_", "-",
	).Replace(iana)
}

// protocolNames reads a list of ALPN names.
func (v value) protocolNames(httpOnly bool) (names []string) {
	for _, item := range v.atLeastOne("protocol") {
		const want = "the name of a protocol, such as h2"
		if httpOnly {
			names = append(names, choice(item, "h2", "http/1.1"))
		} else if name, ok := item.scalar(want); len(name) > 255 {
			item.mismatch(want)
		} else if ok {
			names = append(names, name)
		}
	}
	return names
}

func (v value) backendTLS() *BackendTLS {
	if v.is(scalarNode) {
		if !v.boolean(false) {
			return nil
		}
		return &BackendTLS{Verify: true}
	}
	f := v.fields("true, or a map such as {ca: backends.crt}")
	caAt, nameAt := f.get("ca"), f.get("server_name")
	t := &BackendTLS{CA: caAt.certificates(), Verify: f.get("verify").boolean(true)}
	t.ServerName = nameAt.text("a host name, such as app.example.com", func(name string) bool {
		_, isIP := parseIP(name)
		return isIP || isHostName(name)
	})
	t.Cert, t.Key = keyPair(f.get("cert"), f.get("key"))
	if f.done() && caAt.given() && !t.Verify {
		caAt.errorf("has no effect with `verify: false`; keep one")
	}
	return t
}

// proxySenders reads who must begin with a PROXY header.
func (v value) proxySenders() Subnets {
	if v.is(scalarNode) && !strings.ContainsAny(v.node.text, ".:") {
		if !v.boolean(false) {
			return nil
		}
		return Subnets{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	return v.addressSet()
}

// addressSet reads a list of IPs and subnets.
func (v value) addressSet() (set Subnets) {
	for _, item := range v.atLeastOne("IP or subnet") {
		text, ok := item.scalar("an IP or a subnet")
		if ip, isIP := parseIP(text); isIP {
			set = append(set, netip.PrefixFrom(ip, ip.BitLen()))
		} else if ok {
			subnet, _ := item.subnet(text)
			set = append(set, subnet)
		}
	}
	return set
}
