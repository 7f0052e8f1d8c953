package haproxy

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

func (l *listener) httpCheck(back *proxy, option *statement, pr *probe) {
	pr.kind = "http"
	method, target := "OPTIONS", cmp.Or(option.arg(2), "/")
	if len(option.words) > 3 {
		method, target = option.arg(2), option.arg(3)
	}
	// Before 2.2, headers were written behind the version.
	for _, line := range strings.Split(strings.Join(option.from(4), " "), "\r\n")[1:] {
		if name, value, ok := strings.Cut(line, ":"); ok {
			l.judge(option, pr.header(name, strings.TrimSpace(value)))
		}
	}
	// With no status, drover would let 401 and 403 pass.
	pr.keys.Set("status", draft.Texts("2xx", "3xx"))
	sent := false
	for i, s := range back.lists["http-check"] {
		var err error
		switch verb := s.arg(1); {
		case among(verb, "send connect") && sent:
			for _, rest := range back.lists["http-check"][i:] {
				l.Report.Unsupported(rest.at, "a check makes one request, and this is for another")
			}
			pr.request(l, option, method, target)
			return
		case verb == "comment":
		case verb == "connect":
			err = l.connect(s, pr)
		case verb == "send":
			sent, err = true, pr.send(s, &method, &target)
		case verb == "expect":
			err = pr.expect(l.readParams(s, s.from(2), expectValued))
		case verb == "send-state":
			l.Report.Changed(s.at, "checks do not tell a backend its state")
		case verb == "disable-on-404":
			l.Report.Changed(s.at, "a backend that answers 404 keeps its connections, but loses its sticky clients")
		default:
			err = fmt.Errorf("drover's checks have nothing like %s", escape.Quote(verb))
		}
		l.judge(s, err)
	}
	pr.request(l, option, method, target)
}

func (pr *probe) request(l *listener, option *statement, method, target string) {
	if method = strings.ToUpper(method); !among(method, "GET HEAD OPTIONS") {
		l.Report.Unsupported(option.at, "a check asks by GET, HEAD or OPTIONS, so this one asks by GET")
		method = "GET"
	}
	if u, err := url.Parse(target); err == nil && u.Host != "" {
		target, pr.host = u.RequestURI(), u.Host
	} else if !strings.HasPrefix(target, "/") {
		l.Report.Changed(option.at, "the check asks for /, and not for %s", escape.Quote(target))
		target = "/"
	}
	pr.target = draft.Text(target)
	pr.keys = draft.Map().Set("method", unless(method == "GET", text(method))).Merge(pr.keys)
}

func (pr *probe) header(name, value string) error {
	switch name = strings.ToLower(name); {
	case name == "host" && !strings.Contains(value, "%"):
		pr.host = value
	case name != "connection":
		return fmt.Errorf("a check sends no header of the config's but a fixed Host, so %s is left out", escape.Quote(name))
	}
	return nil
}

func (pr *probe) send(s *statement, method, target *string) (err error) {
	for i := 2; i < len(s.words); i += 2 {
		switch key, value := s.arg(i), s.arg(i+1); key {
		case "meth":
			*method = value
		case "uri":
			*target = value
		case "hdr":
			err = cmp.Or(err, pr.header(value, s.arg(i+2)))
			i++
		case "ver", "comment":
		default:
			err = fmt.Errorf("drover's checks have nothing like %s", escape.Quote(key))
		}
	}
	return err
}

func isLiteral(regex string) bool { return regexp.QuoteMeta(regex) == regex }

func (pr *probe) expect(p params) error {
	match := p.last("status rstatus string rstring")
	switch {
	case match.name == "status", match.name == "rstatus":
		statuses, err := statusRanges(match, p.has("!"))
		if err == nil {
			pr.keys.Set("status", draft.Texts(statuses...).Single())
		}
		return err
	case match.name == "", p.has("!"), match.name == "rstring" && !isLiteral(match.value), pr.keys.Get("body") != nil:
		return errors.New("a check expects a status, and one fixed text in the body")
	}
	if len(pr.keys.Get("status").Items()) == 2 && pr.keys.Get("status").Items()[0].Value() == "2xx" {
		pr.keys.Set("status", draft.Text("200-599")) // an expect replaces the default
	}
	pr.keys.Set("body", draft.Text(match.value))
	return nil
}

// statusRanges lists the statuses that pass.
func statusRanges(match param, negated bool) (ranges []string, err error) {
	passes := func(status string) bool {
		return slices.ContainsFunc(strings.Split(match.value, ","), func(item string) bool {
			low, high, _ := strings.Cut(item, "-")
			return low <= status && status <= cmp.Or(high, low)
		})
	}
	if match.name == "rstatus" {
		re, err := regexp.Compile(match.value)
		if err != nil {
			return nil, checkRegex(match.value)
		}
		passes = re.MatchString
	}
	start := 0
	for status := 200; status <= 600; status++ {
		switch in := status < 600 && passes(strconv.Itoa(status)) != negated; {
		case in && start == 0:
			start = status
		case !in && start == status-1:
			ranges, start = append(ranges, strconv.Itoa(start)), 0
		case !in && start != 0:
			ranges, start = append(ranges, fmt.Sprintf("%d-%d", start, status-1)), 0
		}
	}
	if ranges == nil {
		return nil, errors.New("no status from 200 to 599 would pass")
	}
	return ranges, nil
}
