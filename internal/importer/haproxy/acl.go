package haproxy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"drover/internal/escape"
)

// scope is where a condition or a format stands.
type scope struct {
	*listener
	proxy    *proxy
	line     *statement
	response bool
}

// predefined are the ACLs of section 7.4.
var predefined = map[string]string{
	"TRUE": "always_true", "FALSE": "always_false", "HTTP": "req.proto_http", "LOCALHOST": "src 127.0.0.1/8 ::1",
	"HTTP_1.0": "req.ver 1.0", "HTTP_1.1": "req.ver 1.1", "HTTP_2.0": "req.ver 2.0",
	"HTTP_CONTENT": "req.hdr_val(content-length) gt 0", "HTTP_URL_SLASH": "url_beg /",
	"METH_CONNECT": "method CONNECT", "METH_DELETE": "method DELETE", "METH_GET": "method GET HEAD", "METH_HEAD": "method HEAD",
	"METH_OPTIONS": "method OPTIONS", "METH_POST": "method POST", "METH_PUT": "method PUT", "METH_TRACE": "method TRACE",
}

// cutCondition splits a rule's words at its if or unless, which is not among the first few.
func cutCondition(words []string, fixed int) (action, condition []string) {
	for i := fixed; i < len(words); i++ {
		if among(words[i], "if unless") {
			return words[:i], words[i:]
		}
	}
	return words, nil
}

// condition reads "if ..." or "unless ..." (section 7.2). No words always hold.
func (sc scope) condition(words []string) (cond, error) {
	if len(words) == 0 {
		return always(), nil
	}
	var alternatives, terms []cond
	negated := false
	for i := 1; i < len(words); i++ {
		word := strings.TrimLeft(words[i], "!")
		negated = negated != ((len(words[i])-len(word))%2 == 1)
		var term cond
		var err error
		switch {
		case word == "":
			continue
		case word == "||" || strings.EqualFold(word, "or"):
			if len(terms) > 0 {
				alternatives, terms = append(alternatives, and(terms...)), nil
			}
			continue
		case word == "{":
			size := slices.Index(words[i:], "}")
			if size < 0 {
				return cond{}, errors.New("a { has no }")
			}
			term, err = sc.match(words[i+1 : i+size])
			i += size
		default:
			term, err = sc.acl(word)
		}
		if err != nil {
			return cond{}, err
		}
		if !sc.spend(sc.line, term.size()) {
			return cond{}, sc.err
		}
		if negated {
			term = not(term)
		}
		terms, negated = append(terms, term), false
	}
	if len(terms) > 0 {
		alternatives = append(alternatives, and(terms...))
	}
	if len(alternatives) == 0 {
		return cond{}, fmt.Errorf("%s has no condition", words[0])
	}
	if words[0] == "unless" {
		return not(or(alternatives...)), nil
	}
	return or(alternatives...), nil
}

// acl holds if any line with its name does, wherever that line stands.
func (sc scope) acl(name string) (cond, error) {
	var lines []cond
	sc.spend(sc.line, len(sc.proxy.lists["acl"])/16)
	for _, s := range sc.proxy.lists["acl"] {
		if s.arg(1) != name {
			continue
		}
		inner := sc
		inner.line = s
		c, err := inner.match(s.from(2))
		if err != nil {
			sc.Report.Unsupported(s.at, "%v", err)
			return cond{}, fmt.Errorf("its ACL %s on line %d is unsupported", escape.Quote(name), s.at.Line)
		}
		sc.Report.Converted(s.at)
		lines = append(lines, c)
	}
	if lines != nil {
		return or(lines...), nil
	}
	if words, ok := predefined[name]; ok {
		return sc.match(strings.Fields(words))
	}
	return cond{}, fmt.Errorf("no ACL that drover can test is named %s", escape.Quote(name))
}

// match reads a sample, its flags and its patterns (section 7.1).
func (sc scope) match(words []string) (cond, error) {
	if len(words) == 0 {
		return cond{}, errors.New("an ACL has nothing to test")
	}
	s, err := sc.sample(words[0])
	if err != nil {
		return cond{}, err
	}
	var groups []cond
	fold := false
	add := func(patterns []string) error {
		if !sc.spend(sc.line, len(patterns)) {
			return sc.err
		}
		c, err := s.compare(patterns, fold)
		groups = append(groups, c)
		return err
	}
	for words = words[1:]; len(words) > 0 && strings.HasPrefix(words[0], "-"); words = words[1:] {
		flag := words[0]
		if flag == "--" {
			words = words[1:]
			break
		}
		if among(flag, "-m -f -u") {
			if words = words[1:]; len(words) == 0 {
				return cond{}, fmt.Errorf("%s needs a value", flag)
			}
		}
		switch flag {
		case "-i":
			fold = true
		case "-m":
			s.method = words[0]
		case "-f":
			patterns, err := sc.lines(sc.line, words[0])
			if err == nil {
				err = add(patterns)
			}
			if err != nil {
				return cond{}, err
			}
			sc.Report.Changed(sc.line.at, "the patterns of %s are copied into the config, and the file is no longer read", words[0])
		case "-n", "-u":
		default:
			return cond{}, fmt.Errorf("drover has nothing like the flag %s", escape.Quote(flag))
		}
	}
	err = add(words)
	return or(groups...), err
}
