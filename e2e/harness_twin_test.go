package e2e

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/proxyproto"
)

// twin is one of two like labs: a balancer, and a world that has every address that
// the balancer's config names, and those of its clients.
type twin struct {
	balancer, world *labtest.Host
}

func newTwin(t *testing.T, site *layout, cert tls.Certificate) *twin {
	l := labtest.New(t)
	w := &twin{l.AddHost("balancer"), l.AddHost("world")}
	w.balancer.Run("ip", "route", "replace", "default", "via", w.world.IP().String())
	w.world.Run("ip", "route", "replace", "default", "via", w.balancer.IP().String())
	w.world.Run("ip", "route", "add", "local", "10.8.0.0/15", "dev", "lo")
	w.world.Run("ip", "route", "add", "local", "10.66.0.0/16", "dev", "lo")
	must(t, os.WriteFile(w.balancer.Etc("hosts"), []byte(site.hosts), 0o644))
	for _, ip := range site.ips(site.binds) {
		w.balancer.Run("ip", "address", "add", ip.String(), "dev", "lo")
	}
	for _, ip := range site.ips(site.servers) {
		w.world.Run("ip", "address", "add", ip.String(), "dev", "lo")
	}
	for _, at := range site.servers {
		host := w.world
		if at.Addr().IsLoopback() {
			host = w.balancer
		}
		witness(t, host.Listen("tcp", at.String()), cert)
	}
	return w
}

// sniffed is a connection whose first bytes have been looked at.
type sniffed struct {
	net.Conn
	in *bufio.Reader
	// note is the backend's address, and what came before HTTP.
	note noteAddr
}

type noteAddr string

func (noteAddr) Network() string  { return "tcp" }
func (a noteAddr) String() string { return string(a) }

func (s *sniffed) Read(p []byte) (int, error) { return s.in.Read(p) }
func (s *sniffed) RemoteAddr() net.Addr       { return s.note }

// handOver is a listener whose connections come from a channel.
type handOver struct {
	net.Listener
	conns chan net.Conn
	done  <-chan struct{}
}

func (h handOver) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.done:
		return nil, net.ErrClosed
	}
}

// witness serves HTTP, with or without a PROXY header and TLS, and answers with all that it has seen.
func witness(t *testing.T, listener net.Listener, cert tls.Certificate) {
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Server", "witness")
		w.Header().Set("X-Served", "yes")
		w.Header().Set("X-Whole", "yes")
		w.Header().Set("Content-Type", "text/plain")
		r.Header.Del("Connection")
		fmt.Fprintf(w, "%s, tls %t: %s %s %s %v", r.RemoteAddr, r.TLS != nil, r.Method, r.Host, r.URL.RequestURI(), r.Header)
	})}
	next := handOver{listener, make(chan net.Conn), t.Context().Done()}
	t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(next) }()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				select {
				case next.conns <- sniff(conn, cert):
				case <-next.done:
					conn.Close()
				}
			}()
		}
	}()
}

func sniff(conn net.Conn, cert tls.Certificate) net.Conn {
	s := &sniffed{conn, bufio.NewReader(conn), noteAddr(conn.LocalAddr().String())}
	first, _ := s.in.Peek(1) // the server meets any error again
	data, _ := s.in.Peek(s.in.Buffered())
	if header, size, err := proxyproto.Parse(data); err == nil {
		s.note += noteAddr(fmt.Sprintf(", PROXY %q from %s to port %d", first, header.Source.Addr(), header.Destination.Port()))
		_, _ = s.in.Discard(size)
		first, _ = s.in.Peek(1)
	}
	if string(first) == "\x16" {
		return tls.Server(s, &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}})
	}
	return s
}

// incidental are the headers that two proxies may well write differently.
var incidental = regexp.MustCompile(`(?m)^(Date|Content-Length|Connection|Cache-Control|Vary):.*\n`)

// ask sends a request, "[from=IP] METHOD URL [HEADER:VALUE...]", from the n-th
// address of its range, and tells what came of it.
func (w *twin) ask(to netip.AddrPort, request string, n int) string {
	words, from := strings.Fields(request), netip.MustParseAddr("10.8.0.0")
	if ip, ok := strings.CutPrefix(words[0], "from="); ok {
		words, from = words[1:], netip.MustParseAddr(ip)
	}
	for range n + 1 {
		from = from.Next()
	}
	if to.Addr().IsUnspecified() {
		to = netip.AddrPortFrom(w.balancer.IP(), to.Port())
	}
	rest, multiplex := strings.CutPrefix(words[1], "h2://")
	if multiplex {
		words[1] = "https://" + rest
	}
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}}, // the lab has one certificate for all names
		DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
			err = w.world.Host.Do(func() error { conn, err = dialer.DialContext(ctx, "tcp", to.String()); return err })
			return conn, err
		},
	}
	transport.Protocols.SetHTTP1(true)
	transport.Protocols.SetHTTP2(multiplex)
	defer transport.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, words[0], words[1], nil)
	if err != nil {
		panic(err)
	}
	r.Header.Set("User-Agent", "twin")
	for _, header := range words[2:] {
		name, value, _ := strings.Cut(header, ":")
		r.Header.Set(name, strings.ReplaceAll(value, "+", " "))
	}
	response, err := transport.RoundTrip(r)
	if err != nil {
		return "no answer"
	}
	defer response.Body.Close()
	return strings.ReplaceAll(outcome(response), from.String(), "CLIENT")
}

// outcome leaves out the pages that a proxy writes itself, unless the config gives their text.
func outcome(response *http.Response) string {
	var all strings.Builder
	fmt.Fprintf(&all, "%s %d %s\n", response.Proto, response.StatusCode, response.Header.Get("Location"))
	if response.Header.Get("X-Whole") == "" {
		return all.String()[len("HTTP/1.1 "):]
	}
	for i, cookie := range response.Header["Set-Cookie"] {
		response.Header["Set-Cookie"][i], _, _ = strings.Cut(cookie, "=")
	}
	_ = response.Header.Write(&all)
	var body io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return err.Error()
		}
	}
	if _, err := io.Copy(&all, body); err != nil {
		return err.Error()
	}
	return incidental.ReplaceAllString(all.String(), "")
}
