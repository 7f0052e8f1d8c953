package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

func TestStopWaitsForEveryKindOfListener(t *testing.T) {
	h := kernelHerd(t, plan{size: 1, config: `
drain_timeout: 10m
balancers:
  proxied: {listen: [":80", "127.0.0.1:81"], backends: ["$WEB"]}
  forwarded: {listen: ":82", path: kernel, backends: ["$WEB"]}
  pages: {listen: ":83", mode: http, backends: ["198.51.100.12:8083"]}
  names: {listen: ":5353", mode: udp, backends: ["198.51.100.12:53"]}
`})
	h.nameServer(h.web)
	asked, mayAnswer := make(chan struct{}), make(chan struct{})
	slow := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		close(asked)
		<-mayAnswer
	})}
	listener := h.web.Listen("tcp", ":8083")
	go func() { _ = slow.Serve(listener) }() // it ends with its socket
	n := h.nodes[0]
	h.start()
	n.awaitPath("forwarded", "kernel", "")
	h.awaitBackends("names", "up", 1)
	dial := func(network string, port uint16) (net.Conn, error) {
		return h.client.Dial(patiently(t), network, netip.AddrPortFrom(n.IP(), port).String())
	}

	local := h.fromTo(n.Host, netip.MustParseAddr("127.0.0.1"), 81)
	forwarded := h.inKernel(h.fromTo(h.client, n.IP(), 82))
	streams := []*traffic.Stream{h.stream(h.from(h.client, n.IP())), h.stream(local)}
	page, err := dial("tcp", 83)
	must(t, err)
	defer page.Close()
	fmt.Fprint(page, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	<-asked
	session, err := dial("udp", 5353)
	must(t, err)
	defer session.Close()

	must(t, n.drover.Keeper.Signal(syscall.SIGTERM))
	for _, port := range []uint16{80, 82, 83} {
		labtest.Eventually(t, fmt.Sprint("new clients to be refused on port ", port), func() bool {
			conn, err := dial("tcp", port)
			if err == nil {
				conn.Close()
			}
			return err != nil
		})
	}
	time.Sleep(2 * time.Second)
	for _, s := range streams {
		must(t, s.Ping())
		s.Close()
	}
	h.served(local)
	_, _, err = (&dns.Client{Timeout: labtest.Patience}).ExchangeWithConn(new(dns.Msg).SetQuestion("who.", dns.TypeTXT), &dns.Conn{Conn: session})
	must(t, err)
	close(mayAnswer)
	must(t, page.SetDeadline(time.Now().Add(labtest.Patience)))
	response, err := http.ReadResponse(bufio.NewReader(page), nil)
	must(t, err)
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK || !response.Close {
		t.Errorf("got %+v, %v", response, err)
	}
	page.Close()
	must(t, forwarded.Ping())
	forwarded.Close()
	must(t, n.drover.Keeper.Wait(patiently(t)))
}

func TestStopWaitsNoLongerThanItMay(t *testing.T) {
	for name, timeout := range map[string]string{"drain_timeout": "1s", "a second signal": "10m"} {
		t.Run(name, func(t *testing.T) {
			h := prepare(t, plan{size: 1, config: "drain_timeout: " + timeout + `
balancers: {web: {listen: ":80", backends: ["$WEB"]}}`})
			n := h.nodes[0]
			h.start()
			h.awaitBackends("web", "up", 1)
			client := h.from(h.client, n.IP())
			h.stream(client)
			must(t, n.drover.Keeper.Signal(syscall.SIGTERM))
			if timeout != "1s" {
				labtest.Eventually(t, "new clients to be refused", func() bool {
					_, err := client.Get()
					return err != nil
				})
				must(t, n.drover.Keeper.Signal(syscall.SIGTERM))
			}
			must(t, n.drover.Keeper.Wait(patiently(t)))
		})
	}
}
