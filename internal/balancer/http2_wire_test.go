package balancer

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// frames is a connection on which HTTP/2 is written by hand.
type frames struct{ *http2.Framer }

// beginStream sends the head of a request, whose body is yet to be ended.
func beginStream(t *testing.T, conn net.Conn, method, path string, headers ...string) frames {
	t.Helper()
	must(io.WriteString(conn, http2.ClientPreface))
	f := frames{http2.NewFramer(conn, conn)}
	f.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	headers = append([]string{":method", method, ":scheme", "http", ":authority", "a", ":path", path}, headers...)
	for i := 0; i < len(headers); i += 2 {
		_ = encoder.WriteField(hpack.HeaderField{Name: headers[i], Value: headers[i+1]})
	}
	_ = f.WriteSettings() // a failure shows in expect
	_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true})
	return f
}

func (f frames) send(data string, last bool) frames {
	_ = f.WriteData(1, last, []byte(data))
	return f
}

func (f frames) expect(t *testing.T, status int) {
	t.Helper()
	for {
		frame, err := f.ReadFrame()
		if err != nil {
			t.Fatalf("got %v, want status %d", err, status)
		}
		if head, ok := frame.(*http2.MetaHeadersFrame); ok {
			if got := head.PseudoValue("status"); got != fmt.Sprint(status) {
				t.Fatalf("got status %s, want %d", got, status)
			}
			return
		}
	}
}

func TestHTTP2TargetIsAPath(t *testing.T) {
	w := newWebRig(t).run(`mode: http, routes: [{path: /admin, respond: 403}], backends: ['%s']`, webServer(t, nil, mirror("a")))
	for _, target := range []string{"x:http://a/admin", "x:admin", "*"} {
		beginStream(t, w.dial(), "GET", target).send("", true).expect(t, 400)
	}
	c := onWire(w.dial()).say("PRI * HTTP/2.0\r\nHost: a\r\n\r\n" + plainGet)
	c.reply(t).expect(t, 400)
	c.expectEnd(t)
	if total := w.backend(0).Total; total > 0 {
		t.Errorf("%d requests reached the backend", total)
	}
	beginStream(t, w.dial(), "OPTIONS", "*").send("", true).expect(t, 200)
}

func TestStalledUploadIsEndedInEveryVersion(t *testing.T) {
	for _, protocol := range []string{"http1", "http2"} {
		w := newWebRig(t).run(`mode: http, timeouts: {stall: 50ms}, backend_protocol: %s, backends: ['%s']`, protocol, webServer(t, nil, mirror("a")))
		beginStream(t, w.dial(), "PUT", "/").send("a", false).expect(t, 408)
		c := onWire(w.dial()).say("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na")
		c.reply(t).expect(t, 408)
		c.expectEnd(t)
	}
}

func TestGRPCStreamMayPause(t *testing.T) {
	w := newWebRig(t).run(`mode: http, timeouts: {stall: 50ms}, backends: ['%s']`, webServer(t, nil, mirror("a")))
	paused := beginStream(t, w.dial(), "POST", "/", "content-type", "application/grpc")
	for range 2 {
		beginStream(t, w.dial(), "POST", "/").expect(t, 408)
	}
	paused.send("a", true).expect(t, 200)
}

func TestBrokenUploadIsNotTheBackendsFault(t *testing.T) {
	for _, protocol := range []string{"http1", "http2"} {
		w := newWebRig(t).run(`mode: http, backend_protocol: %s, backends: ['%s']`, protocol, webServer(t, nil, mirror("a")))
		beginStream(t, w.dial(), "PUT", "/", "content-length", "2").send("a", true).expect(t, 400)
		c := onWire(w.dial()).say("PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
		c.say("10000\r\n"+strings.Repeat("a", 0x10000)+"\r\nzz\r\n").reply(t).expect(t, 400)
		if n := w.Stats()[0].Traffic.AnswerErrors; n > 0 {
			t.Errorf("the backend is blamed for %d errors", n)
		}
	}
}

func TestBackendThatBreaksOffEndsAPausedUpload(t *testing.T) {
	w := newWebRig(t).run(`mode: http, backends: ['%s']`, serve(t, func(conn *net.TCPConn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
	}).Addr())
	beginStream(t, w.dial(), "PUT", "/").send("a", false).expect(t, 502)
	if n := w.Stats()[0].Traffic.AnswerErrors; n != 1 {
		t.Errorf("the backend is blamed for %d errors", n)
	}
}
