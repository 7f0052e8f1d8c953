package haproxy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"drover/internal/escape"
)

var formatItem = regexp.MustCompile(`%(?:%|(\{[^}]*\})?(?:\[((?:[^\](]|\((?:"[^"]*"|'[^']*'|[^)])*\))*)\]|([A-Za-z]+)))`)

// template turns a log format (section 8.2.4) into text with drover's variables.
func (sc scope) template(format string) (string, error) {
	if err := checkLiteral(format); err != nil {
		return "", err
	}
	var errs []error
	converted := formatItem.ReplaceAllStringFunc(format, func(item string) string {
		m := formatItem.FindStringSubmatch(item)
		value, err := "%", error(nil)
		switch {
		case m[1] != "":
			err = fmt.Errorf("drover has nothing like the flags %s", escape.Quote(m[1]))
		case m[3] != "":
			value, err = sc.formatVariable(m[3])
		case item != "%%":
			value, err = sc.formatSample(m[2])
		}
		if err != nil {
			errs = append(errs, err)
		}
		return value
	})
	if errs != nil {
		return "", errs[0]
	}
	return converted, nil
}

func checkLiteral(text string) error {
	if strings.Contains(text, "${") || !utf8.ValidString(text) {
		return errors.New("drover cannot send ${, or bytes that are not UTF-8, as text")
	}
	return nil
}

func (sc scope) formatVariable(name string) (string, error) {
	fetch, ok := map[string]string{
		"ci": "src", "cp": "src_port", "fi": "dst", "fp": "dst_port", "HM": "method", "HU": "capture.req.uri", "HP": "path", "HPO": "path",
	}[name]
	switch {
	case name == "f":
		return sc.front.name(), checkLiteral(sc.front.name())
	case !ok:
		return "", fmt.Errorf("drover has nothing like %%%s", name)
	}
	return sc.formatSample(fetch)
}

func (sc scope) formatSample(expression string) (string, error) {
	calls, err := splitCalls(expression)
	if err != nil {
		return "", err
	}
	if len(calls) == 1 && calls[0].name == "str" {
		return calls[0].arg(0), nil
	}
	switch s, err := sc.convert(calls); {
	case err != nil:
		return "", err
	case s.missing:
		return "", nil
	case s.fact == "" || s.lower && !strings.HasPrefix(s.fact, "host"):
		return "", fmt.Errorf("drover cannot write %s", escape.Quote(expression))
	case s.lower:
		sc.Report.Changed(sc.line.at, "the host keeps its letter case")
		fallthrough
	default:
		sc.reads[subject(s.fact)]++
		return "${" + s.fact + "}", nil
	}
}

var backReference = regexp.MustCompile(`\\[0-9]`)

// withGroups writes \1 as drover does, for a regex that has shift groups put in front.
func withGroups(replacement string, shift int) string {
	return backReference.ReplaceAllStringFunc(replacement, func(reference string) string {
		return "${" + strconv.Itoa(int(reference[1]-'0')+shift) + "}"
	})
}

// substitution reads "%[FETCH,regsub(REGEX,TEXT)]", which replaces a part of a value,
// as a rewrite of the whole.
func substitution(format, fetch string) (regex, to string, ok bool) {
	inner, _ := strings.CutPrefix(format, "%[")
	calls, err := splitCalls(strings.TrimSuffix(inner, "]"))
	if err != nil || len(calls) != 2 || calls[0].name != fetch || calls[1].name != "regsub" {
		return "", "", false
	}
	part, replacement, flags := calls[1].arg(0), calls[1].arg(1), calls[1].arg(2)
	re, err := regexp.Compile(part)
	once := !strings.Contains(flags, "g") || strings.HasPrefix(part, "^") && !strings.Contains(part, "|")
	if err != nil || !once || re.NumSubexp() > 6 || checkLiteral(replacement) != nil {
		return "", "", false
	}
	if strings.Contains(flags, "i") {
		part = "(?i)" + part
	}
	return "^(.*?)(" + part + ")(.*)", fmt.Sprintf("${1}%s${%d}", withGroups(replacement, 2), re.NumSubexp()+3), true
}
