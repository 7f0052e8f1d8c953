package keepalived

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"drover/internal/importer/draft"
	"drover/internal/importer/shell"
)

// checkSettings pass from a virtual server to its real servers, and on to their checkers.
type checkSettings struct {
	interval, timeout time.Duration
	retries           int // negative: the checker's default
	host              string
}

func checkDefaults() checkSettings {
	return checkSettings{interval: time.Minute, timeout: 5 * time.Second, retries: -1}
}

func (c *checkSettings) read(s *statement) {
	switch s.keyword() {
	case "delay_loop":
		c.interval = s.seconds(c.interval)
	case "connect_timeout", "misc_timeout":
		c.timeout = s.seconds(c.timeout)
	case "retry", "nb_get_retry":
		c.retries = s.number(s.arg(1), 0, 99, c.retries)
	case "delay_before_retry":
		s.changed("drover repeats a failed check at the usual interval")
	case "virtualhost":
		c.host = s.arg(1)
		s.converted()
	}
}

// check returns the balancer's one check, which is the first server's.
func (n *node) check(v *virtualServer, servers []*realServer) (check *draft.Node) {
	var from *statement
	var unchecked []*realServer
	for _, r := range servers {
		// A connect adds nothing to a check that connects too.
		slices.SortStableFunc(r.checkers, func(a, b *statement) int {
			return cmp.Compare(strings.Count(a.keyword(), "TCP"), strings.Count(b.keyword(), "TCP"))
		})
		var own *draft.Node
		for _, s := range r.checkers {
			switch next := n.checker(s, r, v.udp); {
			case next == nil:
			case own == nil && check == nil:
				own, check, from = next, next, s
			case own == nil:
				own = next
				compareChecks(s, next, from, check)
			case s.keyword() == "TCP_CHECK" && own.Get("command") == nil && own.Get("dns") == nil && own.Get("port").Equal(next.Get("port")):
				s.verdicts = nil
				s.notNeeded("the server's other check connects to the same port")
			default:
				s.unsupported("a balancer has one check")
			}
		}
		if len(r.checkers) == 0 && r.from.keyword() == "real_server" {
			unchecked = append(unchecked, r)
		}
	}
	for _, r := range unchecked {
		r.from.changed("keepalived does not check this server, but drover checks every backend")
	}
	return check
}

func compareChecks(s *statement, check *draft.Node, first *statement, used *draft.Node) {
	timing := []string{"interval", "timeout", "fall"}
	for _, key := range slices.Concat(check.Keys(), used.Keys()) {
		if !check.Get(key).Equal(used.Get(key)) && !slices.Contains(timing, key) {
			s.unsupported("a balancer has one check, and this differs from that of %s, which is used", first.at)
			return
		}
	}
	if !check.Equal(used) {
		s.changed("it gets the timing of %s", first.at)
	}
}

// checker converts one block, or returns nil.
func (n *node) checker(block *statement, r *realServer, udp bool) *draft.Node {
	settings, port, retries := r.settings, int(r.statedPort), 1
	if block.keyword() == "MISC_CHECK" {
		settings.timeout = 0
	}
	for _, s := range block.block {
		switch s.keyword() {
		case "connect_port":
			port = s.number(s.arg(1), 1, 65535, port)
		case "connect_ip":
			if ip, ok := s.ip(s.arg(1)); ok && ip != r.addr.Addr() {
				s.unsupported("drover checks a backend at its own address")
			}
		case "bindto", "bind_if", "bind_port", "fwmark":
			s.changed("the kernel chooses how a check leaves the node")
		default:
			settings.read(s)
		}
	}
	keys := draft.Map()
	block.converted()
	switch block.keyword() {
	case "TCP_CHECK":
		if udp {
			keys.Set("tcp", draft.Bool(true))
		}
	case "HTTP_GET", "SSL_GET":
		readHTTP(block, settings.host, keys)
	case "SMTP_CHECK":
		readSMTP(block, keys)
	case "UDP_CHECK":
		readUDP(block, keys)
	case "DNS_CHECK":
		keys.Set("dns", draft.Bool(true))
		retries = 3
		block.changed("drover asks its own question, and any answer passes")
		block.covered()
	case "MISC_CHECK":
		retries = 0
		if !n.readMisc(block, r, keys) {
			return nil
		}
	case "PING_CHECK":
		block.changed("it runs the program ping")
		keys.Set("command", draft.Texts(shell.Script(`exec ping -c 1 "$DROVER_BACKEND_IP"`)...))
	default:
		block.unsupported("drover has no such check")
		block.covered()
		return nil
	}
	if port != int(r.addr.Port()) && keys.Get("command") == nil {
		keys.Set("port", draft.Int(port))
	}
	if settings.retries >= 0 {
		retries = settings.retries
	}
	return keys.Set("interval", draft.Duration(settings.interval)).Set("timeout", draft.Duration(cmp.Or(settings.timeout, settings.interval))).
		Set("rise", draft.Int(1)).Set("fall", draft.Int(retries+1)).From(block.at)
}

func readHTTP(block *statement, host string, keys *draft.Node) {
	kind := map[string]string{"HTTP_GET": "http", "SSL_GET": "https"}[block.keyword()]
	keys.Set(kind, draft.Text("/")).Set("status", draft.Text("2xx"))
	urls := 0
	for _, s := range block.block {
		switch s.keyword() {
		case "http_protocol":
			s.changed("drover's checks use HTTP/1.1")
		case "enable_sni", "tls_compliant":
			s.notNeeded("drover does so by default")
		case "url":
			urls++
			if urls > 1 {
				s.unsupported("a balancer's check asks for one URL")
				s.covered()
			} else {
				host = cmp.Or(readURL(s, kind, keys), host)
			}
		}
	}
	if host != "" {
		keys.Set("host", draft.Text(host))
	}
}

func readURL(block *statement, kind string, keys *draft.Node) (host string) {
	block.converted()
	has := func(keyword string) bool {
		return slices.ContainsFunc(block.block, func(s *statement) bool { return s.keyword() == keyword })
	}
	negated, digested := has("regex_no_match"), has("digest")
	for _, s := range block.block {
		switch s.keyword() {
		case "path":
			keys.Set(kind, draft.Text(s.arg(1)))
		case "status_code":
			keys.Set("status", draft.Texts(s.words[1:]...).Single())
		case "digest":
			keys.Set("body_md5", draft.Text(s.arg(1)))
		case "virtualhost":
			host = s.arg(1)
		case "regex":
			if negated || digested || regexp.QuoteMeta(s.arg(1)) != s.arg(1) {
				s.unsupported("drover looks only for a fixed text in a body, and not beside a digest")
				continue
			}
			keys.Set("body", draft.Text(s.arg(1)))
		default:
			continue
		}
		s.converted()
	}
	return host
}

func readSMTP(block *statement, keys *draft.Node) {
	name := "smtpchecker.keepalived.org"
	for _, s := range block.block {
		if s.keyword() == "helo_name" {
			name = s.arg(1)
			s.converted()
		}
	}
	keys.Set("tcp", draft.Bool(true)).Set("steps", draft.List(
		draft.Map().Set("expect", draft.Text("220")),
		draft.Map().Set("send", draft.Text("HELO "+name+"\r\n")).Set("expect", draft.Text("250")),
		draft.Map().Set("send", draft.Text("QUIT\r\n")),
	))
}

func readUDP(block *statement, keys *draft.Node) {
	step := draft.Map()
	for _, s := range block.block {
		key := map[string]string{"payload": "send_hex", "require_reply": "expect_hex"}[s.keyword()]
		switch digits := strings.Join(s.words[1:], ""); {
		case key == "":
		case !wholeBytes.MatchString(strings.Join(s.words[1:], " ")) || key == "expect_hex" && step.Get("send_hex") == nil:
			s.unsupported("drover needs whole bytes in hexadecimal, and a payload before it can expect a reply")
		default:
			step.Set(key, draft.Text(digits))
			s.converted()
		}
	}
	keys.Set("udp", draft.Bool(true))
	if len(step.Items()) > 0 {
		keys.Set("steps", draft.List(step))
	}
}

var wholeBytes = regexp.MustCompile(`^([0-9A-Fa-f]{2} ?)+$`)

// readMisc puts drover's variables in place of the server's address, so that the
// commands of all servers become one.
func (n *node) readMisc(block *statement, r *realServer, keys *draft.Node) bool {
	var (
		c     command
		found bool
		user  []string
	)
	for _, s := range block.block {
		switch s.keyword() {
		case "misc_path":
			c, found = n.command(s)
		case "user":
			user = s.words[1:]
			s.converted()
		case "misc_dynamic":
			s.unsupported("a check's exit status cannot set a weight, and any but 0 fails")
		}
	}
	if !found {
		block.unsupported("it has no misc_path")
		return false
	}
	if user != nil {
		c.user = user
	}
	argv := c.argv(false)
	own := regexp.MustCompile(`(^|[^\w.])` + regexp.QuoteMeta(r.addr.Addr().String()) + `\b`)
	if slices.ContainsFunc(argv, own.MatchString) {
		words := make([]string, len(argv))
		for i, word := range argv {
			parts := strings.Split(own.ReplaceAllString(word, "${1}\x00"), "\x00")
			for j, part := range parts {
				if part != "" || len(parts) == 1 {
					parts[j] = shell.Quote(part)
				}
			}
			words[i] = strings.Join(parts, `"$DROVER_BACKEND_IP"`)
		}
		argv = shell.Script("exec " + strings.Join(words, " "))
	}
	keys.Set("command", draft.Texts(argv...))
	return true
}
