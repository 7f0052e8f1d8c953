package haproxy

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// probe is a check in the making.
type probe struct {
	keys   *draft.Node // beside its kind
	kind   string
	target *draft.Node
	secure bool
	port   int
	host   string
	steps  []*draft.Node
}

// check is the check of a pool. It may give entries, those of servers, a check_port.
func (l *listener) check(back *proxy, servers []server, entries []*draft.Node) *draft.Node {
	i := slices.IndexFunc(servers, func(s server) bool { return s.params.on("check") })
	if i < 0 {
		return draft.Text("none")
	}
	first := servers[i]
	p := first.params
	pr := &probe{keys: draft.Map(), kind: "tcp", host: cmp.Or(p.value("check-sni"), p.value("verifyhost"))}
	pr.secure = p.on("check-ssl") || p.on("ssl") && !p.has("port addr no-check-ssl")
	if !pr.secure {
		pr.host = ""
	}
	l.checkKind(back, pr)
	l.checkPorts(pr, servers, entries)
	for _, s := range servers {
		differs := func(name string) bool { return s.params.value(name) != p.value(name) }
		if !s.params.on("check") || s.params.on("check-ssl") != p.on("check-ssl") || slices.ContainsFunc([]string{"inter", "rise", "fall"}, differs) {
			l.Report.Changed(s.line.at, "it gets the check of line %d, as a pool has one", first.line.at.Line)
		}
	}
	if p.value("on-marked-down") == "" {
		const lastResort = "when no backend is up, drover still tries those that the check cannot ask; `when_down: cut` prevents that"
		if pr.port != 0 || pr.steps != nil { // such a check may ask for a database's role
			l.Report.Changed(first.line.at, lastResort)
		} else {
			l.once(first.line, lastResort)
		}
	}
	return pr.node(l, p).Merge(l.checkTiming(back, first)).From(first.line.at)
}

func (pr *probe) node(l *listener, p params) *draft.Node {
	n := draft.Map()
	switch {
	case pr.secure && among(pr.kind, "tcp http"):
		keys, _ := l.trust(p)
		n.Set(map[string]string{"tcp": "tls", "http": "https"}[pr.kind], cmp.Or(pr.target, draft.Bool(true))).Merge(keys)
	case pr.kind == "tls":
		n.Set("tls", draft.Bool(true))
	default:
		n.Set(pr.kind, pr.target)
	}
	n.Set("port", unless(pr.port == 0 || pr.kind == "command", draft.Int(pr.port)))
	if pr.kind == "http" || pr.kind == "tls" || pr.kind == "tcp" && pr.secure {
		n.Set("host", text(pr.host))
	}
	return n.Merge(pr.keys).Set("steps", list(pr.steps))
}

func (l *listener) checkPorts(pr *probe, servers []server, entries []*draft.Node) {
	ports := make([]int, len(servers))
	for i, s := range servers {
		if p := s.params.last("port"); p.name != "" && pr.port == 0 {
			ports[i] = l.port(p.in, p.value)
		} else {
			ports[i] = pr.port
		}
		switch greeted := s.params.has("check-send-proxy"); {
		case ports[i] == l.serverPort(s) && (s.sendProxy() == "" || greeted):
			ports[i] = 0
		case greeted && (ports[i] != 0 || s.sendProxy() == ""):
			l.Report.Unsupported(s.line.at, "a check sends a PROXY header only on the traffic's port, and only if the traffic does")
		}
	}
	pr.port = ports[0]
	if slices.Min(ports) != slices.Max(ports) {
		pr.port = 0
		for i, port := range ports {
			entries[i].Set("check_port", unless(port == 0, draft.Int(port)))
		}
	}
}

func (l *listener) checkTiming(back *proxy, s server) *draft.Node {
	given := func(name, fallback string) param {
		return cmp.Or(s.params.last(name), param{name, fallback, s.line})
	}
	inter, rise, fall := given("inter", "2s"), given("rise", "2"), given("fall", "3")
	interval := l.duration(inter.in, inter.value)
	n := draft.Map().Set("interval", l.within(inter.in, interval, 10*time.Millisecond, time.Hour))
	timeout := n.Get("interval")
	if line, d := l.timeout(back, "check"); d > 0 {
		timeout = l.within(line, d, 10*time.Millisecond, time.Hour)
	}
	n.Set("timeout", unless(timeout.Value() == "2s", draft.Text(timeout.Value())))
	for _, p := range []param{rise, fall} {
		count := l.number(p.in, p.value)
		if count > 100 {
			l.Report.Changed(p.in.at, "drover's %s is at most 100", p.name)
		}
		n.Set(p.name, unless(count == 2, draft.Int(min(count, 100))))
	}
	return n
}

func (l *listener) checkKind(back *proxy, pr *probe) {
	s := l.use(back, "check")
	exchange := func(send, expect string) {
		pr.steps = append(pr.steps, step("send", send).Merge(step("expect", expect)))
	}
	user := s.arg(3)
	switch s.arg(1) {
	case "httpchk":
		l.httpCheck(back, s, pr)
	case "tcp-check":
		l.tcpCheck(back, pr)
	case "ssl-hello-chk":
		pr.kind = "tls"
		l.Report.Changed(s.at, "the check makes a whole TLS handshake, and not just a greeting of SSLv3")
	case "mysql-check":
		if user != "" {
			pr.kind, pr.target = "mysql", draft.Text(user)
		} else {
			exchange("", "\x00\x00\x00\x0a") // the end of a greeting's header, and its version
		}
	case "redis-check":
		exchange("*1\r\n$4\r\nPING\r\n", "+PONG")
	case "pgsql-check":
		body := "\x00\x03\x00\x00user\x00" + user + "\x00\x00"
		exchange(string(binary.BigEndian.AppendUint32(nil, uint32(len(body)+4)))+body, "R\x00\x00\x00")
	case "smtpchk":
		exchange("", "220")
		exchange(cmp.Or(s.arg(2), "HELO")+" "+cmp.Or(s.arg(3), "localhost")+"\r\n", "250")
		exchange("QUIT\r\n", "")
	case "ldap-check": // an anonymous bind, and a result of success
		exchange("\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00", "\x0a\x01\x00")
	case "external-check":
		command := l.use(back, "external-check command").arg(2)
		if command == "" {
			l.fail(s, "needs an external-check command")
		}
		const script = `export HAPROXY_SERVER_ADDR="$DROVER_BACKEND_IP" HAPROXY_SERVER_PORT="$DROVER_BACKEND_PORT"; ` +
			`exec "$0" NOT_USED NOT_USED "$DROVER_BACKEND_IP" "$DROVER_BACKEND_PORT"`
		pr.kind, pr.target = "command", draft.Texts("/bin/sh", "-c", script, command)
		l.Report.Changed(s.at, "the command runs as drover's user, with no chroot, and is told only the server's address and port")
	case "spop-check":
		l.Report.Unsupported(s.at, "drover does not speak SPOP")
	}
}

// step writes text as it is, and other bytes in hexadecimal.
func step(key, data string) *draft.Node {
	if strings.ContainsFunc(data, func(r rune) bool { return r > '~' || r < ' ' && r != '\r' && r != '\n' }) {
		return draft.Map().Set(key+"_hex", draft.Text(hex.EncodeToString([]byte(data))))
	}
	return draft.Map().Set(key, text(data))
}

const expectValued = "comment min-recv ok-status error-status tout-status on-success on-error status-code string rstring binary rbinary status rstatus"

func (l *listener) tcpCheck(back *proxy, pr *probe) {
	for i, s := range back.lists["tcp-check"] {
		var err error
		switch verb := s.arg(1); verb {
		case "comment":
		case "connect":
			if pr.steps != nil || slices.ContainsFunc(back.lists["tcp-check"][:i], func(o *statement) bool { return o.arg(1) == verb }) {
				for _, rest := range back.lists["tcp-check"][i:] {
					l.Report.Unsupported(rest.at, "a check makes one connection, and this is for another")
				}
				return
			}
			err = l.connect(s, pr)
		case "send":
			pr.steps = append(pr.steps, step("send", s.arg(2)))
		case "send-binary":
			pr.steps = append(pr.steps, draft.Map().Set("send_hex", text(s.arg(2))))
		case "expect":
			p := l.readParams(s, s.from(2), expectValued)
			match := p.last("string binary rstring")
			switch {
			case p.has("!"), match.name == "", match.name == "rstring" && !isLiteral(match.value):
				err = fmt.Errorf("a step expects fixed text or bytes")
			case match.name == "binary":
				pr.steps = append(pr.steps, draft.Map().Set("expect_hex", text(match.value)))
			default:
				pr.steps = append(pr.steps, step("expect", match.value))
			}
		default:
			err = fmt.Errorf("drover's checks have nothing like %s", escape.Quote(verb))
		}
		l.judge(s, err)
	}
}

func (l *listener) connect(s *statement, pr *probe) error {
	p := l.readParams(s, s.from(2), "port addr sni alpn proto comment")
	if !p.has("default") {
		pr.secure = false
	}
	pr.secure, pr.host = pr.secure || p.has("ssl"), cmp.Or(p.value("sni"), pr.host)
	if p.has("port") {
		pr.port = l.port(s, p.value("port"))
	}
	if odd := p.last("addr via-socks4 proto"); odd.name != "" {
		return fmt.Errorf("drover's checks have nothing like %s", odd.name)
	}
	return nil
}

// judge gives a line that does not guard access its verdict.
func (c *converter) judge(s *statement, err error) {
	if err != nil {
		c.Report.Unsupported(s.at, "%v", err)
	} else {
		c.Report.Converted(s.at)
	}
}
