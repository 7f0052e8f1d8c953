package haproxy

import (
	"path/filepath"
	"slices"
	"strings"

	"drover/internal/config"
	"drover/internal/importer/draft"
	"drover/internal/importer/source"
)

// serverTLS is the key tls, or nil.
func (l *listener) serverTLS() *draft.Node {
	var p params
	var line *statement
	var ports []*draft.Node
	for _, b := range l.binds {
		port := draft.Int(int(b.Port))
		if !b.params.has("ssl") {
			l.plainPorts = true
			continue
		}
		p, line = b.params, b.line
		if !slices.ContainsFunc(ports, port.Equal) {
			ports = append(ports, port)
		}
	}
	if line == nil {
		return nil
	}
	var certificates []*draft.Node
	for _, option := range p {
		switch option.name {
		case "crt":
			certificates = append(certificates, l.certificate(line, option.value))
		case "default-crt":
			certificates = slices.Insert(certificates, 0, l.certificate(line, option.value))
		case "crt-list":
			certificates = append(certificates, l.certificateList(line, option.value)...)
		}
	}
	n := draft.Map().Set("certificates", draft.List(certificates...)).Set("ports", unless(!l.plainPorts, list(ports).Single()))
	n.Set("strict_sni", unless(!p.has("strict-sni"), draft.Bool(true))).Set("alpn", l.protocols(p)).Merge(versions(p))
	if ciphers := p.last("ciphers"); ciphers.name != "" && n.Get("min_version").Value() != "1.3" {
		n.Set("ciphers", l.ciphers(ciphers))
	}
	if verify := p.value("verify"); verify != "" && verify != "none" {
		if ca := p.value("ca-file"); ca == "" || strings.HasPrefix(ca, "@") {
			l.guard(line, "drover verifies clients by a file of authorities, and there is none")
		}
		n.Set("client_ca", l.fileUnder(l.global.caBase, line, p.value("ca-file"))).Set("client_cert", unless(verify != "optional", text(verify)))
	}
	return n.From(line.at)
}

func under(base *statement, name string) string {
	if base == nil || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(base.arg(1), name)
}

func (c *converter) fileUnder(base, s *statement, name string) *draft.Node {
	path, _ := c.locate(s, under(base, name))
	return draft.File(path).From(s.at)
}

// certificate is an entry of certificates: a file, a folder, or a file with its key beside it.
func (c *converter) certificate(s *statement, name string) *draft.Node {
	name = under(c.global.crtBase, name)
	if _, isFile := c.locate(s, name); !isFile {
		if inside := c.Loader.Glob(s.at.File, filepath.Join(name, "*")); len(inside) > 0 && filepath.Base(filepath.Dir(inside[0])) == filepath.Base(name) {
			return draft.Text(source.Abs(filepath.Dir(inside[0]))).From(s.at)
		}
	}
	cert, key := c.keyPair(s, name)
	if cert.Equal(key) {
		return cert
	}
	return draft.Map().Set("cert", cert).Set("key", key)
}

func (c *converter) keyPair(s *statement, name string) (cert, key *draft.Node) {
	cert = c.fileUnder(nil, s, name)
	if data, err := c.Loader.Read(cert.Value(), config.MaxFileSize); err == nil && !strings.Contains(string(data), "PRIVATE KEY") {
		for _, beside := range []string{cert.Value(), strings.TrimSuffix(cert.Value(), filepath.Ext(name))} {
			if path, found := c.locate(s, beside+".key"); found {
				return cert, draft.File(path).From(s.at)
			}
		}
	}
	return cert, c.fileUnder(nil, s, name)
}

func (l *listener) certificateList(s *statement, name string) (certificates []*draft.Node) {
	lines, err := l.lines(s, name)
	if err != nil {
		// The config cannot be loaded with this in it, so nothing is served in the list's place.
		l.Report.ToDo(s.at, "%v: it names the certificates, and may demand those of clients", err)
		return []*draft.Node{draft.File(name + ".missing").From(s.at)}
	}
	l.spend(s, 16*len(lines))
	for _, line := range lines {
		words := strings.Fields(strings.NewReplacer("[", " ", "]", " ").Replace(line))
		if len(words) == 0 || words[0][0] == '#' || l.err != nil {
			continue
		}
		if i := slices.Index(words, "verify"); i >= 0 && !slices.Equal(words[i+1:min(i+2, len(words))], []string{"none"}) {
			l.guard(s, "%s verifies clients for some names, and drover does so for all or none", name)
		} else if slices.ContainsFunc(words, func(word string) bool { return among(word, "ca-file ca-verify-file crl-file") }) {
			l.guard(s, "%s has authorities or revocations for some names, and drover has one file of authorities for all", name)
		} else if len(words) > 1 {
			l.Report.Changed(s.at, "the options and filters in %s are dropped: a certificate serves the names that it has", name)
		}
		certificates = append(certificates, l.certificate(s, words[0]))
	}
	return certificates
}

func (l *listener) protocols(p params) *draft.Node {
	names := strings.FieldsFunc(p.value("alpn no-alpn"), func(r rune) bool { return r == ',' })
	if !l.http {
		return draft.Texts(names...).Single()
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return !among(name, "h2 http/1.1") }); len(names) == 0 {
		return draft.Text("http/1.1")
	}
	return draft.Texts(names...).Single()
}

// versions has min_version and max_version where they are not the defaults.
func versions(p params) *draft.Node {
	low, high := "1.2", "1.3"
	for _, option := range p {
		version := strings.Replace(strings.TrimPrefix(option.value, "TLSv"), "SSLv3", "1.0", 1)
		switch option.name {
		case "ssl-min-ver":
			low = version
		case "ssl-max-ver":
			low, high = min(low, version), version
		case "no-tlsv12":
			low = "1.3"
		case "no-tlsv13":
			high = "1.2"
		case "force-tlsv10", "force-tlsv11", "force-tlsv12", "force-tlsv13":
			low = "1." + option.name[len(option.name)-1:]
			high = low
		}
	}
	return draft.Map().Set("min_version", unless(low == "1.2", text(low))).Set("max_version", unless(high == "1.3", text(high)))
}

func (l *listener) ciphers(p param) *draft.Node {
	names := strings.FieldsFunc(p.value, func(r rune) bool { return r == ':' || r == ',' || r == ' ' })
	known := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !config.IsCipher(name) })
	switch {
	case len(known) == 0:
		l.Report.Changed(p.in.at, "drover takes no patterns of ciphers, and offers Go's secure ones")
	case len(known) < len(names):
		l.Report.Changed(p.in.at, "only the %d ciphers that are named exactly, and that drover has, are kept", len(known))
	}
	return draft.Texts(known...)
}

// trust has the keys that backend_tls and a check share, and reports whether the server is verified.
func (l *listener) trust(p params) (keys *draft.Node, verified bool) {
	keys = draft.Map()
	verify := slices.Concat(l.global.server, p).last("verify")
	if verify.name != "" {
		l.Report.Converted(verify.in.at)
	}
	verified = verify.value != "none"
	if ca := p.last("ca-file"); verified && ca.name != "" && ca.value != "@system-ca" {
		keys.Set("ca", l.fileUnder(l.global.caBase, ca.in, ca.value))
	}
	if crt := p.last("crt"); crt.name != "" {
		cert, key := l.keyPair(crt.in, under(l.global.crtBase, crt.value))
		keys.Set("cert", cert).Set("key", key)
	}
	for _, option := range l.global.server {
		if option.name != "verify" {
			l.Report.Changed(option.in.at, "to backends, drover offers TLS 1.2 and 1.3 with Go's secure ciphers")
		}
	}
	return keys, verified
}

func (l *listener) backendTLS(s server) *draft.Node {
	if !s.params.on("ssl") {
		return nil
	}
	keys, verified := l.trust(s.params)
	name := s.params.value("verifyhost")
	if sni := s.params.last("sni"); strings.HasPrefix(sni.value, "str(") && name == "" {
		name = strings.TrimSuffix(strings.TrimPrefix(sni.value, "str("), ")")
	} else if sni.name != "" && sni.value != "str("+name+")" {
		l.Report.Unsupported(sni.in.at, "drover asks a backend for one fixed server name, which is also the one that it verifies")
	}
	if verified && name == "" {
		l.Report.Changed(s.line.at, "a backend's certificate must also have its name or IP; else set backend_tls.server_name")
	}
	keys.Set("server_name", text(name)).Set("verify", unless(verified, draft.Bool(false)))
	if len(keys.Items()) == 0 {
		return draft.Bool(true)
	}
	return keys
}
