package haproxy

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"drover/internal/escape"
)

// sample is a fetch with its converters (section 7.3), in drover's terms.
type sample struct {
	fact    string
	method  string // of matching, unless the ACL names another
	lower   bool
	missing bool // HAProxy never has a value here

	// A sample with no fact is a flag. yes and no are the comparisons, as "METHOD
	// PATTERNS", that mean it holds and that it does not.
	holds   cond
	yes, no []string
}

func flag(holds cond) sample {
	return sample{method: "bool", holds: holds, yes: []string{"bool 1", "int 1"}, no: []string{"bool 0", "int 0"}}
}

// call is a fetch or a converter.
type call struct {
	name string
	args []string
}

func (c call) arg(i int) string {
	if i < len(c.args) {
		return c.args[i]
	}
	return ""
}

func (c call) String() string { return c.name + "(" + strings.Join(c.args, ",") + ")" }

// splitCalls reads NAME(ARG,...),NAME... with the second level of quoting.
func splitCalls(text string) (calls []call, err error) {
	for more := true; more; text, more = strings.CutPrefix(text, ",") {
		end := strings.IndexAny(text+",", "(,")
		c := call{name: text[:end]}
		if text = text[end:]; strings.HasPrefix(text, "(") {
			if c.args, text, err = splitArgs(text[1:]); err != nil {
				return nil, err
			}
		}
		calls = append(calls, c)
	}
	if text != "" {
		return nil, fmt.Errorf("%s follows a sample", escape.Quote(text))
	}
	return calls, nil
}

func splitArgs(text string) (args []string, rest string, err error) {
	var arg []byte
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case c == '\\' && quote != '\'' && i+1 < len(text) && strings.IndexByte(`\ '"`, text[i+1]) >= 0:
			i++
			arg = append(arg, text[i])
		case quote == 0 && c == ',':
			args, arg = append(args, string(arg)), nil
		case quote == 0 && c == ')':
			return append(args, string(arg)), text[i+1:], nil
		default:
			arg = append(arg, c)
		}
	}
	return nil, "", fmt.Errorf("a ( has no ) in %s", escape.Quote(text))
}

func (sc scope) sample(text string) (sample, error) {
	calls, err := splitCalls(text)
	if err != nil {
		return sample{}, err
	}
	return sc.convert(calls)
}

func (sc scope) convert(calls []call) (sample, error) {
	fetch, method := calls[0], ""
	if i := strings.LastIndexByte(fetch.name, '_'); i > 0 && among(fetch.name[i+1:], "beg end sub reg dir dom len") {
		fetch.name, method = fetch.name[:i], fetch.name[i+1:]
	}
	s, err := sc.fetch(fetch)
	if err != nil {
		return s, err
	}
	if sc.unknowable[subject(s.fact)] {
		return s, fmt.Errorf("it reads %s, which an unsupported rule changes", s.fact)
	}
	if len(calls) == 1 {
		s.method = cmp.Or(method, s.method)
	}
	for _, c := range calls[1:] {
		switch spelt := c.String(); {
		case c.name == "lower" && s.method == "str":
			s.lower = true
		case s.fact == "host" && among(spelt, `field(1,:) word(1,:) host_only() regsub(:[0-9]+$,) regsub(:\d+$,) regsub(:[0-9]*$,) regsub(:.*,)`):
			s.fact, s.lower = "hostname", s.lower || c.name == "host_only"
		case fetch.name == "ssl_fc" && spelt == "iif(https,http)":
			s = sample{fact: "scheme", method: "str"}
		default:
			return s, fmt.Errorf("drover has nothing like the converter %s", escape.Quote(c.name))
		}
	}
	return s, nil
}

func (sc scope) fetch(c call) (sample, error) {
	name := strings.NewReplacer("req_", "req.").Replace(c.name)
	switch name {
	case "always_true", "always_false":
		return flag(constant(name == "always_true")), nil
	case "src":
		return sample{fact: "client_ip", method: "ip"}, nil
	case "dst":
		return sample{fact: "server_ip", method: "ip"}, nil
	case "src_port":
		return sample{fact: "client_port", method: "int"}, nil
	case "dst_port":
		return sample{fact: "server_port", method: "int"}, nil
	case "nbsrv":
		return sc.countServers(cmp.Or(c.arg(0), sc.proxy.name()))
	case "var":
		return sc.variable(c.arg(0))
	}
	if s, ok := sc.fetchTLS(name, c); ok {
		return s, nil
	}
	if s, ok := sc.fetchHTTP(name, c); ok && !sc.http {
		return s, fmt.Errorf("in mode tcp, drover does not read HTTP for %s", c.name)
	} else if ok {
		return s, nil
	}
	return sample{}, fmt.Errorf("drover has nothing like the sample %s", escape.Quote(c.name))
}

// fetchTLS knows the samples of TLS and of a connection's first bytes.
func (sc scope) fetchTLS(name string, c call) (s sample, ok bool) {
	terminated, peeked := sc.tls != nil, !sc.http && sc.tls == nil
	if terminated && sc.plainPorts && !sc.http && name != "ssl_fc" {
		return s, false // on the plain ports drover would peek, where HAProxy sees nothing
	}
	switch name {
	case "ssl_fc":
		return flag(test("scheme", "is", "https")), true
	case "ssl_fc_sni":
		return sample{fact: "server_name", method: "str", missing: !terminated}, true
	case "ssl_fc_alpn":
		return sample{fact: "alpn", method: "str", missing: !terminated}, true
	case "ssl_fc_has_sni":
		return flag(and(constant(terminated), present("server_name"))), true
	case "ssl_c_used", "ssl_fc_has_crt":
		return flag(present("client_subject")), true
	case "ssl_c_verify": // a client with a bad certificate never gets this far
		return sample{method: "int", holds: test("scheme", "is", "https"), yes: []string{"int 0", "int eq 0"}}, true
	case "req.ssl_sni":
		return sample{fact: "server_name", method: "str", missing: !peeked}, true
	case "req.ssl_alpn":
		return sample{fact: "alpn", method: "str", missing: !peeked}, true
	case "req.ssl_hello_type":
		return sample{method: "int", holds: test("opening", "is", "tls"), yes: []string{"int 1", "int eq 1", "found "}, missing: !peeked}, true
	case "req.ssl_ver":
		return sample{method: "int", holds: test("opening", "is", "tls"), yes: []string{"int gt 0", "found "}, missing: !peeked}, true
	case "req.proto_http":
		return flag(or(constant(sc.http), test("opening", "is", "http"))), sc.http || peeked
	case "req.len":
		return sample{method: "int", holds: present("opening"), yes: []string{"int gt 0"}, no: []string{"int 0", "int eq 0"}}, peeked
	case "req.payload", "payload":
		banners := []string{"bin 5353482d322e30", "bin 5353482d", "bin 535348", "str ssh-2.0", "str ssh-"}
		return sample{method: "bin", holds: test("opening", "is", "ssh"), yes: banners}, peeked && c.arg(0) == "0"
	}
	return s, false
}

func (sc scope) fetchHTTP(name string, c call) (s sample, ok bool) {
	// The request's buffer is gone by the time of the response.
	s = sample{method: "str", missing: sc.response}
	switch name {
	case "method":
		s.fact, s.missing = "method", false
	case "capture.req.method":
		return sample{fact: "method", method: "str"}, true
	case "capture.req.uri":
		return sample{fact: "uri", method: "str"}, sc.writes["uri"] == 0
	case "capture.req.hdr":
		i, err := strconv.Atoi(c.arg(0))
		if err != nil || i < 0 || i >= len(sc.captures) {
			return s, false
		}
		s, err = sc.recall(sc.captures[i])
		return s, err == nil
	case "path", "query":
		s.fact = name
	case "url", "pathq":
		s.fact = "uri"
	case "req.ver":
		s.fact = "version"
	case "status":
		return sample{fact: "status", method: "int"}, sc.response
	case "url_param", "urlp":
		s.fact = "param." + c.arg(0)
		return s, len(c.args) == 1
	case "cook", "req.cook", "cookie":
		s.fact = "cookie." + c.arg(0)
		return s, httpguts.ValidHeaderFieldName(c.arg(0))
	default:
		return sc.fetchHeader(name, c)
	}
	return s, true
}

func (sc scope) fetchHeader(name string, c call) (s sample, ok bool) {
	name, kind, _ := strings.Cut(name, "_")
	header := strings.ToLower(c.arg(0))
	s.method = map[string]string{"": "str", "val": "int", "cnt": "int", "ip": "ip"}[kind]
	switch {
	case s.method == "" || len(c.args) != 1 || !httpguts.ValidHeaderFieldName(header):
		return s, false
	case among(name, "res.hdr res.fhdr shdr"), name == "hdr" && sc.response:
		s.fact, s.missing = "response_header."+header, !sc.response
	case !among(name, "hdr req.hdr req.fhdr"):
		return s, false
	case header == "host":
		s.fact, s.missing = "host", sc.response
	case name == "req.fhdr":
		s.fact, s.missing = "header."+header, sc.response
	default:
		s.fact, s.missing = "header_item."+header, sc.response
	}
	if kind == "cnt" {
		s.holds, s.fact, s.yes, s.no = present(s.fact), "", []string{"int gt 0", "int ge 1"}, []string{"int 0", "int eq 0", "int lt 1"}
	}
	return s, true
}

// subject is what a rule must change to change a fact.
func subject(fact string) string {
	variable, name, _ := strings.Cut(fact, ".")
	switch variable {
	case "path", "query", "param":
		return "uri"
	case "host", "hostname":
		return "header.host"
	case "cookie":
		return "header.cookie"
	case "header_item":
		return "header." + name
	}
	return fact
}

// memory is a sample that HAProxy has stored, and drover reads again when it is needed.
type memory struct {
	sample
	writes int   // of its subject, when it was stored
	err    error // why it cannot be read
}

func (sc scope) remember(expression string, conditional bool) memory {
	s, err := sc.sample(expression)
	if conditional && err == nil {
		err = fmt.Errorf("line %d stores it under a condition, and drover has no variables", sc.line.at.Line)
	}
	return memory{s, sc.writes[subject(s.fact)], err}
}

func (sc scope) recall(m memory) (sample, error) {
	if m.err == nil && sc.writes[subject(m.fact)] != m.writes {
		return m.sample, fmt.Errorf("%s has changed since it was stored, and drover has no variables", m.fact)
	}
	return m.sample, m.err
}

func (sc scope) variable(name string) (sample, error) {
	m, ok := sc.variables[name]
	if !ok {
		return sample{}, fmt.Errorf("no earlier rule sets the variable %s", escape.Quote(name))
	}
	return sc.recall(m)
}

// countServers is nbsrv, for a backend that the listener has a pool for.
func (sc scope) countServers(name string) (sample, error) {
	if back := sc.backend(sc.line, name); back != nil && len(back.servers) > 0 && sc.reaches(back) {
		if sc.single() {
			return sample{fact: "backends_up", method: "int"}, nil
		}
		sc.counted = append(sc.counted, back)
		return sample{fact: "backends_up." + sc.routeName(back), method: "int"}, nil
	}
	return sample{}, fmt.Errorf("drover counts only the backends of the same balancer, and %s is none", escape.Quote(name))
}
