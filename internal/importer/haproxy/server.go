package haproxy

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// server is a line server or server-template.
type server struct {
	line          *statement
	name, address string
	params        params // after those of default-server
}

const (
	serverValued = `addr agent-send agent-inter agent-addr agent-port alpn ca-file check-alpn check-proto check-sni ciphers ciphersuites
		cookie crl-file crt error-limit fall id init-addr inter fastinter downinter log-proto maxconn maxqueue max-reuse minconn namespace
		npn observe on-error on-marked-down on-marked-up pool-low-conn pool-max-conn pool-purge-delay port proto redir rise resolve-opts
		resolve-prefer resolve-net resolvers proxy-v2-options slowstart sni source usesrc interface ssl-max-ver ssl-min-ver socks4 tcp-ut
		track verify verifyhost weight ws guid init-state`
	// serverHarmless change nothing that clients see, or are read elsewhere.
	serverHarmless = `backup ca-file check check-sni check-ssl check-send-proxy cookie crt disabled enabled error-limit fall id inter maxconn
		max-reuse observe on-error on-marked-down pool-low-conn pool-max-conn pool-purge-delay port rise send-proxy send-proxy-v2 slowstart
		sni ssl ssl-reuse tfo tls-tickets verify verifyhost weight alpn guid init-addr resolvers resolve-opts stick log-proto
		no-agent-check no-backup no-check no-check-ssl no-send-proxy no-send-proxy-v2 no-ssl no-ssl-reuse no-sslv3 no-tls-tickets
		no-tlsv10 no-tlsv11 no-tfo agent-send agent-inter agent-addr agent-port`
	// maxParams bounds those of one server, with all that it inherits.
	maxParams = 256
)

func (c *converter) serverParams(s *statement, words []string) params {
	return c.readParams(s, words, serverValued)
}

func (c *converter) readServer(p *proxy, s *statement) {
	at := 2
	if s.words[0] == "server-template" {
		at = 3
	}
	if s.arg(at) == "" {
		c.fail(s, "needs a name and an address")
	}
	if len(p.serverDefaults)+len(s.words) > maxParams {
		c.fail(s, "with those of default-server, it passes the limit of %d keywords", maxParams)
	}
	if c.spend(s, len(p.serverDefaults)) {
		p.servers = append(p.servers, server{s, s.arg(1), c.overLoopback(s, s.arg(at)), slices.Concat(p.serverDefaults, c.serverParams(s, s.from(at+1)))})
	}
}

func (s server) isSRV() bool { return strings.HasPrefix(s.address, "_") }

// followsPort reports whether the server's port depends on the one that the client asked for.
func (s server) followsPort() bool {
	_, _, port := splitAddress(s.address)
	return !s.isSRV() && (port == "" || port[0] == '+' || port[0] == '-')
}

func (s server) sendProxy() string {
	switch name := s.params.last("send-proxy send-proxy-v2 send-proxy-v2-ssl send-proxy-v2-ssl-cn no-send-proxy no-send-proxy-v2").name; {
	case name == "send-proxy":
		return "v1"
	case strings.HasPrefix(name, "send-"):
		return "v2"
	}
	return ""
}

func (l *listener) judgeServer(s server) {
	l.Report.Converted(s.line.at)
	l.spend(s.line, len(s.params))
	for _, p := range s.params {
		switch at := p.in.at; {
		case among(p.name, serverHarmless), p.name == "proto" && among(p.value, "h1 h2"):
			l.Report.Converted(at)
		case among(p.name, "fastinter downinter"):
			if p.value != s.params.value("inter") {
				l.Report.Changed(at, "checks come at one interval, whatever a backend's state")
			}
		case p.name == "maxqueue":
			l.Report.Changed(at, "clients wait in one queue for all backends, of limits.queue places")
		case among(p.name, "resolve-prefer resolve-net"):
			l.Report.Changed(at, "every address of the name is a backend")
		case among(p.name, "minconn non-stick tcp-ut npn ws check-alpn check-proto on-marked-up init-state"):
			l.Report.Changed(at, "drover does without %s", p.name)
		case among(p.name, "ciphers ciphersuites ssl-min-ver ssl-max-ver no-tlsv12 no-tlsv13"), strings.HasPrefix(p.name, "force-"):
			l.Report.Changed(at, "to backends, drover offers TLS 1.2 and 1.3 with Go's secure ciphers")
		case p.name == "track":
			l.Report.Changed(at, "the backend is not tied to another's health")
		case among(p.name, "send-proxy-v2-ssl send-proxy-v2-ssl-cn proxy-v2-options"):
			l.Report.Unsupported(at, "drover's PROXY header has no extensions")
		case among(p.name, "agent-check addr source usesrc interface"):
			l.Report.Unsupported(at, "drover has nothing like %s", p.name)
		default:
			l.guard(p.in, "drover has nothing like %s", escape.Quote(p.name))
		}
	}
}

// backendEntry is an entry of backends, or nil.
func (l *listener) backendEntry(s server, names map[string]bool) *draft.Node {
	l.judgeServer(s)
	n := draft.Map()
	family, host, _ := splitAddress(s.address)
	switch ip, err := netip.ParseAddr(host); {
	case !isTCP(family), ip.IsUnspecified(), host == "", host == "*":
		l.Report.Unsupported(s.line.at, "a backend is a host and a TCP port, and %s is none", escape.Quote(s.address))
		return nil
	case s.isSRV():
		return n.Set("srv", draft.Text(host)).From(s.line.at)
	case err != nil && host != "localhost":
		l.once(s.line, "every address of a name is a backend, and the name is looked up again as it changes")
	case host == "localhost":
		host = "127.0.0.1"
	}
	n.Set("address", draft.Text(net.JoinHostPort(host, strconv.Itoa(l.serverPort(s)))))
	if s.line.words[0] == "server" {
		name := draft.FreeName(s.name, func(name string) bool { return names[name] })
		names[name] = true
		n.Set("name", draft.Text(name))
	}
	if weight := s.params.last("weight"); weight.name != "" && weight.value != "1" {
		n.Set("weight", draft.Int(l.number(weight.in, weight.value)))
	}
	if off := s.params.last("disabled enabled"); off.name == "disabled" {
		n.Set("weight", draft.Int(0))
		l.Report.Changed(off.in.at, "a disabled server has weight 0, and is put to work by giving it one")
	}
	if limit := s.params.last("maxconn"); limit.name != "" && limit.value != "0" {
		n.Set("max_connections", draft.Int(l.number(limit.in, limit.value)))
	}
	return n.Set("backup", unless(!s.params.on("backup"), draft.Bool(true))).From(s.line.at)
}

func (l *listener) serverPort(s server) int {
	_, _, port := splitAddress(s.address)
	switch {
	case s.isSRV():
		return 0
	case port == "":
		return int(l.binds[0].Port)
	case port[0] == '+':
		return int(l.binds[0].Port) + l.number(s.line, port[1:])
	case port[0] == '-':
		return int(l.binds[0].Port) - l.number(s.line, port[1:])
	}
	return l.port(s.line, port)
}

// greeting has the keys that say how a server is spoken to.
func (l *listener) greeting(s server) *draft.Node {
	n := draft.Map().Set("send_proxy", text(s.sendProxy())).Set("backend_tls", l.backendTLS(s))
	switch alpn := s.params.last("alpn"); {
	case l.http && (s.params.value("proto") == "h2" || alpn.value == "h2" && s.params.on("ssl")):
		n.Set("backend_protocol", draft.Text("http2"))
	case alpn.name != "" && alpn.value != "http/1.1":
		l.Report.Changed(alpn.in.at, "backends are asked in HTTP/1.1, and for gRPC in HTTP/2; in mode tcp, for the client's protocol")
	}
	return n
}
