package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/phrase"
)

// Starter is what a first config is made from, as the user typed it.
type Starter struct {
	Cluster    string
	SecretFile string
	Nodes      []string // hosts, or one count
	Witness    string   // a host that only votes; it joins two Nodes by itself
	Address    []string // the IPs of one floating address; may be empty
	Backends   []string // HOST:PORT, or :PORT for every node; may be empty
	Port       uint16   // the balancer's; 0: that of the first backend
}

// Text returns a short commented config that Parse accepts.
func (s Starter) Text() ([]byte, error) {
	if s.Port != 0 && len(s.Backends) == 0 {
		return nil, errors.New("a port to listen on needs at least one backend")
	}
	text := fmt.Appendf(nil, `# Every node gets this same file. After a change, run "drover check" on it.

cluster: %s

# The nodes' own IP addresses or DNS names, or a count of nodes that find each
# other on the LAN.
nodes: %s

# Whoever has the secret controls the cluster. Keep it out of version control.
secret_file: %s

# A floating address is a free IP in the nodes' subnet. One node holds it, and
# another takes over when that one fails.
%s
# A balancer spreads TCP connections over the backends that pass its check.
%s`, yamlText(s.Cluster), s.nodeList(), yamlText(s.SecretFile), s.addresses(), s.balancers())
	text = append(text, s.witness()...)
	if err := checkStarter(text); err != nil {
		return nil, err
	}
	return text, nil
}

func checkStarter(text []byte) error {
	d := newDecoder("", "/")
	d.unwritten = true
	d.read = func(string) ([]byte, error) { return nil, nil }
	d.decode(text)
	if d.errs.count == 0 {
		return nil
	}
	// Lines mean nothing in a file that is never written.
	var errs []error
	for _, e := range d.errs.sorted() {
		errs = append(errs, errors.New(escape.Printable(strings.TrimPrefix(e.Key+": "+e.Message, ": "))))
	}
	return errors.Join(errs...)
}

// Pair reports whether Nodes are two.
func (s Starter) Pair() bool { return len(s.Nodes) == 2 || slices.Equal(s.Nodes, []string{"2"}) }

func (s Starter) nodeList() string {
	counted := len(s.Nodes) == 1 && isDigits(s.Nodes[0])
	joins := s.Witness != "" && s.Pair()
	switch {
	case counted && joins:
		return "3"
	case counted:
		return s.Nodes[0]
	case joins:
		return yamlList(append(slices.Clone(s.Nodes), s.Witness))
	}
	return yamlList(s.Nodes)
}

// witness is the last lines of the config.
func (s Starter) witness() string {
	name := strings.TrimSpace(s.Witness)
	if name == "" {
		return ""
	}
	if _, isIP := parseIP(name); !isIP {
		name, _, _ = strings.Cut(name, ".")
	}
	return "\n# This node only votes: it holds no address, replica or traffic.\nwitness: " + yamlText(name) + "\n"
}

func (s Starter) addresses() string {
	if len(s.Address) == 0 {
		return "#addresses:\n#  front: 192.0.2.100\n"
	}
	return "addresses:\n  front: " + yamlOneOrList(s.Address) + "\n"
}

func (s Starter) balancers() string {
	if len(s.Backends) == 0 {
		return `#balancers:
#  main:
#    listen: front:80
#    backends: [192.0.2.21:80, 192.0.2.22:80]
#    check: {http: /healthz} # default: a TCP connect
`
	}
	port := s.Port
	var backends strings.Builder
	for _, backend := range s.Backends {
		backend = strings.TrimSpace(backend)
		digits := backend[strings.LastIndex(backend, ":")+1:]
		if n, err := strconv.ParseUint(digits, 10, 16); err == nil {
			port = cmp.Or(port, uint16(n))
		}
		if backend == ":"+digits {
			fmt.Fprintf(&backends, "      - {nodes: all, port: %s}\n", yamlText(digits))
		} else {
			fmt.Fprintf(&backends, "      - %s\n", yamlText(backend))
		}
	}
	// With no port, the backends are at fault, and the listener need not be too.
	listen := fmt.Sprintf(":%d", cmp.Or(port, 80))
	if len(s.Address) > 0 {
		listen = "front" + listen
	}
	return fmt.Sprintf(`balancers:
  main:
    listen: %s
    backends:
%s    #check: {http: /healthz} # default: a TCP connect
`, yamlText(listen), backends.String())
}

var plainYAML = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*(:[0-9]+)?$`)

// yamlText quotes text unless it is sure to be read back as it is.
func yamlText(text string) string {
	if text = strings.TrimSpace(text); plainYAML.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.QuoteToASCII(strings.ToValidUTF8(text, "\ufffd"))
}

func yamlOneOrList(items []string) string {
	if len(items) == 1 {
		return yamlText(items[0])
	}
	return yamlList(items)
}

func yamlList(items []string) string {
	return "[" + strings.Join(phrase.Each(items, yamlText), ", ") + "]"
}
