package config

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
)

// checkFields is a check whose target is still to be read: that part differs
// between a backend's check and an address's.
type checkFields struct {
	Check
	target value // of the key that gave the kind
	portAt value
	roleAt value
	sound  bool // no key was unknown or mistaken
}

// defaultUDPTimeout outlasts the 3 s in which Linux gives up on a neighbour, which
// is all that tells a dead host from a silent server.
const defaultUDPTimeout = 4 * time.Second

// defaultCheck is a check for which only the kind is written.
func defaultCheck(kind CheckKind) Check {
	c := Check{Kind: kind, Interval: time.Second, Timeout: 2 * time.Second, Rise: 2, Fall: 2}
	if kind == CheckUDP {
		c.Timeout = defaultUDPTimeout
	}
	return c
}

func (v value) checkFields(want string) checkFields {
	f := v.fields(want)
	before := v.d.errs.count
	c := checkFields{Check: defaultCheck(CheckTCP)}
	for _, kind := range []value{
		f.get("tcp"), f.get("tls"), f.get("http"), f.get("https"), f.get("command"), f.get("udp"), f.get("dns"), f.get("mysql"),
	} {
		if kind.given() && c.target.given() {
			kind.errorf("a check has one kind, and this one is already %s", c.Kind)
		} else if kind.given() {
			c.Check, c.target = defaultCheck(CheckKind(kind.key)), kind
		}
	}
	// only returns a key's value if the key applies to this kind of check.
	only := func(key value, kinds ...string) value {
		return key.only(slices.Contains(kinds, string(c.Kind)), "applies only to a check by %s, and this one is by %s", oneOf(kinds), c.Kind)
	}
	c.portAt = only(f.get("port"), "tcp", "tls", "http", "https", "udp", "dns", "mysql")
	c.Port = c.portAt.port()
	c.Host = only(f.get("host"), "tls", "http", "https").hostHeader()
	caAt := only(f.get("ca"), "tls", "https")
	if c.CA = caAt.certificates(); c.CA == nil && caAt.given() {
		c.CA = &File{} // a stand-in, so that a bad file is not also reported as no ca
	}
	c.Cert, c.Key = keyPair(only(f.get("cert"), "tls", "https"), only(f.get("key"), "tls", "https"))
	c.readNodeCert(only(f.get("node_cert"), "https"), only(f.get("node_key"), "https"))
	c.Token = only(f.get("token_file"), "http", "https").token()
	c.expectations(f, only)
	c.roleAt = only(f.get("other_role"), "http", "https")
	c.Interval = f.get("interval").duration(c.Interval, 10*time.Millisecond, time.Hour)
	c.Timeout = f.get("timeout").duration(c.Timeout, 10*time.Millisecond, time.Hour)
	c.Rise = f.get("rise").integer(c.Rise, 1, 100)
	c.Fall = f.get("fall").integer(c.Fall, 1, 100)
	c.sound = f.done() && v.d.errs.count == before
	return c
}

// readNodeCert takes only the paths: the files stay out of the bundle.
func (c *checkFields) readNodeCert(certAt, keyAt value) {
	switch {
	case !certAt.given() && !keyAt.given():
	case !keyAt.given():
		certAt.errorf("a certificate needs its private key; add node_key, which may name the same file")
	case !certAt.given():
		keyAt.errorf("a private key needs its certificate; add node_cert")
	case c.Cert != nil:
		certAt.errorf("a check has one certificate; keep either cert or node_cert")
	default:
		c.Cert, c.Key, c.NodeCert = certAt.nodeFile(), keyAt.nodeFile(), true
	}
}

func (v value) nodeFile() *File {
	name, ok := v.filePath()
	path := v.d.resolve(name)
	if ok && path == v.d.cfg.SecretFile {
		v.errorf("%s %v", path, errIsSecret)
	}
	return &File{Path: path}
}

// setPort takes a port that was written in the target.
func (c *checkFields) setPort(port uint16) {
	if c.Port != 0 && port != 0 && c.Port != port {
		c.portAt.errorf("is %d, but %s says port %d; keep one", c.Port, c.Kind, port)
	}
	c.Port = cmp.Or(port, c.Port)
}

// poolCheck reads the check of a balancer or a route.
func (v value) poolCheck() Check {
	if v.isWord("none") {
		return defaultCheck(CheckNone)
	}
	return v.backendCheck()
}

// backendCheck reads a check that is aimed at each backend in turn.
func (v value) backendCheck() Check {
	if slices.ContainsFunc([]string{"tcp", "tls", "udp", "dns"}, v.isWord) {
		return defaultCheck(choice(v, CheckTCP, CheckTLS, CheckUDP, CheckDNS))
	}
	c := v.checkFields("tcp, tls, udp, dns or a map such as {http: /healthz}")
	switch t := c.target; {
	case c.Kind == CheckCommand:
		c.Command = t.command()
	case c.Kind == CheckDNS:
		c.readQuestion()
	case c.Kind == CheckMySQL:
		c.readUser()
	case c.Kind == CheckHTTP || c.Kind == CheckHTTPS:
		c.Path = t.backendPath()
		c.OtherRole = c.roleAt.backendPath()
	case !t.given(), t.is(nullNode), t.isWord("true"), t.isWord("yes"), t.isWord("on"), t.is(mapNode) && len(t.node.entries) == 0:
	case t.is(scalarNode) && isDigits(t.node.text):
		c.setPort(t.port())
	default:
		t.mismatch("true, or the port to check on each backend")
	}
	c.guard(v)
	return c.Check
}

// backendPath reads the path that a check asks of each backend.
func (v value) backendPath() string {
	const want = "a path such as /healthz"
	text, ok := v.scalar(want)
	if !ok {
		return ""
	}
	if !strings.HasPrefix(text, "/") {
		v.errorf("expected %s, not %s; the check goes to each backend, and `port` and `host` set the rest", want, escape.Quote(text))
		return ""
	}
	return v.requestPath(text)
}

// addressCheck reads a check that each node runs to learn if it may hold a.
func (v value) addressCheck(a Address) *Check {
	if !v.given() {
		return nil
	}
	c := v.checkFields(`a map such as {http: "http://127.0.0.1:8080/healthz"}`)
	c.roleAt.only(false, "applies only to a balancer's check")
	name, ok := "", false
	switch {
	case !c.target.given():
		if c.sound {
			v.errorf("needs one of the keys tcp, tls, http, https or command")
		}
	case c.Kind == CheckCommand:
		c.Command = c.target.command()
	case c.Kind == CheckDNS || c.Kind == CheckMySQL:
		c.target.errorf("is a check of backends; an address's check is by tcp, tls, udp, http, https or command")
	case c.Kind == CheckHTTP || c.Kind == CheckHTTPS:
		name, ok = c.readURL()
	default:
		name, ok = c.readHostPort()
	}
	c.guard(v)
	if !ok {
		return &c.Check
	}
	if hosts := c.target.hosts(cmp.Or(name, "127.0.0.1")); len(hosts) > 0 {
		c.Target = net.JoinHostPort(hosts[0].String(), strconv.Itoa(int(c.Port)))
		if name == a.Name || slices.Contains(a.IPs, hosts[0].ip) {
			c.target.warnf("asks the floating address itself, so it says nothing about this node; ask 127.0.0.1")
		}
	}
	c.Port = 0 // it is in Target
	return &c.Check
}

func (c *checkFields) readHostPort() (name string, ok bool) {
	t := c.target
	if c.portAt.given() && (t.is(nullNode) || t.isWord("true")) {
		return "", true
	}
	if t.is(scalarNode) && isDigits(t.node.text) {
		c.setPort(t.port())
		return "", true
	}
	if t.is(scalarNode) && c.portAt.given() && !strings.Contains(t.node.text, ":") {
		return t.scalar("a host")
	}
	name, port, ok := t.hostPort("HOST:PORT, or a port on 127.0.0.1")
	c.setPort(port)
	return name, ok
}

func (c *checkFields) readURL() (name string, ok bool) {
	t, scheme := c.target, string(c.Kind)
	want := "a URL such as " + scheme + "://127.0.0.1:8080/healthz"
	text, ok := t.scalar(want)
	if !ok {
		return "", false
	}
	if before, _, _ := strings.Cut(text, "/"); !strings.HasSuffix(before, ":") {
		text = scheme + "://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Opaque != "":
		t.mismatch(want)
		return "", false
	case u.User != nil:
		t.errorf("a URL cannot have a user or password here; use token_file with a ca, or cert and key")
		return "", false
	case u.Scheme != scheme:
		t.errorf("the key says %s, but the URL starts with %s; make them agree", scheme, escape.Quote(u.Scheme+"://"))
		return "", false
	}
	if u.Port() != "" {
		port, _ := t.portIn(u.Port())
		c.setPort(port)
	}
	if c.Kind == CheckHTTPS {
		c.Port = cmp.Or(c.Port, 443)
	}
	c.Port = cmp.Or(c.Port, 80)
	c.Path = t.requestPath(u.RequestURI())
	return u.Hostname(), true
}

// requestPath checks text, which is all or part of v, as a path and query.
func (v value) requestPath(text string) string {
	_, err := url.ParseRequestURI(text)
	if err != nil || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }) {
		v.errorf("%s is not a valid path; write spaces and other special characters as in %%20", escape.Quote(text))
	}
	return text
}

func (v value) hostHeader() string {
	return v.text("a host name, such as app.example.com", func(name string) bool {
		if bare, port, err := net.SplitHostPort(name); err == nil && isDigits(port) {
			name = bare
		}
		ip, isIP := parseIP(name)
		return ip.Zone() == "" && (isIP || isHostName(name))
	})
}
