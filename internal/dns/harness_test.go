package dns

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
)

const patience = 20 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a server on a loopback port, for UDP and TCP.
type rig struct {
	*Server
	t       testing.TB
	addr    netip.AddrPort
	sockets map[config.Endpoint]*os.File
	from    string // the client's IP
}

// listenTwice finds a port that is free in both protocols.
func listenTwice(t testing.TB) (*net.UDPConn, *net.TCPListener) {
	t.Helper()
	for {
		tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		t.Cleanup(func() { tcp.Close() })
		if udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(tcp.Addr().(*net.TCPAddr).AddrPort())); err == nil {
			t.Cleanup(func() { udp.Close() })
			return udp, tcp
		}
	}
}

func newRig(t testing.TB) *rig {
	t.Helper()
	udp, tcp := listenTwice(t)
	r := &rig{t: t, addr: netip.MustParseAddrPort(tcp.Addr().String()), sockets: map[config.Endpoint]*os.File{}, from: "127.0.0.1"}
	for protocol, dup := range map[config.Protocol]func() (*os.File, error){config.UDP: udp.File, config.TCP: tcp.File} {
		file, err := dup()
		must(t, err)
		t.Cleanup(func() { file.Close() })
		r.sockets[config.Endpoint{Protocol: protocol, Addr: r.addr}] = file
	}
	return r.successor()
}

// failOnLog makes any log line, such as that of a survived panic, fail the test.
type failOnLog struct{ testing.TB }

func (f failOnLog) Write(line []byte) (int, error) {
	f.Errorf("the server logs: %s", line)
	return len(line), nil
}

// successor is another server for the same sockets.
func (r *rig) successor() *rig {
	next := *r
	next.Server = New(Options{
		Log: slog.New(slog.NewTextHandler(failOnLog{r.t}, nil)), Event: func(_ notice.Kind, _, _ string) {},
		SelfCheck: health.SelfCheck{Token: []byte("token")},
	})
	r.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		next.Drain(ctx)
		if ctx.Err() != nil {
			r.t.Error("the server does not stop")
		}
	})
	return &next
}

// serving starts a server. keys are those of the dns section, but for listen.
func serving(t testing.TB, keys string) *rig {
	t.Helper()
	r := newRig(t)
	r.apply(keys, nil)
	return r
}

func (r *rig) apply(keys string, files map[string][]byte) {
	r.t.Helper()
	text := fmt.Sprintf(`cluster: lab
nodes: 3
secret_file: secret
addresses: {api: 192.0.2.100, apps: [192.0.2.101, "2001:db8::101"]}
dns:
  listen: [%s, "api:53"]
  %s`, r.addr, strings.ReplaceAll(keys, "\n", "\n  "))
	cfg, err := config.Parse(config.Bundle{Main: []byte(text), Files: files}, "/etc/drover")
	must(r.t, err)
	must(r.t, r.Apply(cfg, r.sockets))
}

// question reads "NAME TYPE", and asks for recursion.
func question(text string) *dns.Msg {
	name, kind, _ := strings.Cut(text, " ")
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[kind])
}

func (r *rig) try(network string, query *dns.Msg) (*dns.Msg, error) {
	var local net.Addr = &net.UDPAddr{IP: net.ParseIP(r.from)}
	if network == "tcp" {
		local = &net.TCPAddr{IP: net.ParseIP(r.from)}
	}
	client := dns.Client{Net: network, Timeout: patience, Dialer: &net.Dialer{LocalAddr: local}}
	reply, _, err := client.Exchange(query, r.addr.String())
	return reply, err
}

func (r *rig) exchange(network string, query *dns.Msg) *dns.Msg {
	r.t.Helper()
	reply, err := r.try(network, query)
	must(r.t, err)
	return reply
}

// expect asks each question, and compares the reply in brief: its code, "aa" if it
// is authoritative, the answers' data, and the type of any authority.
func (r *rig) expect(cases map[string]string) {
	r.t.Helper()
	for text, want := range cases {
		if got := brief(r.exchange("udp", question(text))); got != want {
			r.t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func brief(reply *dns.Msg) string {
	words := []string{dns.RcodeToString[reply.Rcode]}
	if reply.Authoritative {
		words = append(words, "aa")
	}
	var data []string
	for _, rr := range reply.Answer {
		data = append(data, strings.Join(strings.Fields(rr.String())[4:], " "))
	}
	slices.Sort(data)
	words = append(words, data...)
	if len(reply.Ns) > 0 {
		words = append(words, "+"+dns.TypeToString[reply.Ns[0].Header().Rrtype])
	}
	return strings.Join(words, " ")
}

// lines writes records in a form and order that can be compared.
func lines(records []dns.RR) (texts []string) {
	for _, rr := range records {
		words := strings.Fields(rr.String())
		words[0] = strings.ToLower(words[0])
		text := strings.Join(words, " ")
		if words[3] == "TXT" {
			texts = append(texts, text)
		} else if rr.Header().Rrtype != dns.TypeOPT {
			texts = append(texts, strings.ToLower(text))
		}
	}
	slices.Sort(texts)
	return texts
}

// corpus finds a folder of other people's files, which are not in the repository.
func corpus(t *testing.T, name string) string {
	t.Helper()
	dir, err := filepath.Abs(filepath.Join(cmp.Or(os.Getenv("DROVER_CORPUS"), "../../../shared/corpus"), name))
	must(t, err)
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("SKIPPED: %v; set DROVER_CORPUS to the folder that holds %s", err, name)
	}
	return dir
}
