package httploop

import (
	"errors"
	"fmt"
	"net/http"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/site"
	"drover/internal/balancer/tcp"
	"drover/internal/config"
)

// readResponse moves a piece of the response, and reports whether it has got
// anywhere. The exchange may be over afterwards.
func (x *exchange) readResponse() bool {
	s, server := x.session, x.server
	switch {
	case !s.client.Flush():
		return s.client.Failed()
	case server.Readable():
	case !server.Drained() && !server.Failed():
		return false
	default:
		if x.answered && (server.Finished() || !server.Failed()) {
			x.response.Close()
		}
		if x.answered && x.response.Ended() {
			x.complete(false)
		} else {
			x.brokeOff()
		}
		return true
	}
	data := server.Receive()
	if len(data) == 0 {
		return true
	}
	x.heard, s.since = true, s.loopState.loop.Now()
	if x.answered {
		x.readBody(data)
	} else {
		x.readHead(data)
	}
	return true
}

func (x *exchange) readHead(fresh []byte) {
	l, data := x.session.loopState, fresh
	if len(x.partial) > 0 {
		if x.partial = append(x.partial, fresh...); !worthParsing(x.partial, fresh) {
			return
		}
		data = x.partial
	}
	head := &l.head
	err := head.ParseResponse(data, x.headOnly)
	if errors.Is(err, http1.ErrIncomplete) {
		x.partial = append(x.partial[:0], data...)
		return
	}
	if err == nil && head.Upgrade && !x.upgrade {
		err = http1.Fault("an upgrade that nobody asked for")
	}
	if err != nil {
		x.badResponse(err)
		return
	}
	x.partial, data = x.partial[:0], data[head.Size:]
	x.server.backend.Responded(head.Status)
	if head.Status < http.StatusOK {
		x.server.Unreceive(data)
		x.passInterim(head)
		return
	}
	if x.asked != nil {
		x.editResponse(head)
	}
	x.unframed = head.Framing == http1.UntilClose || head.Framing == http1.Chunked && x.old
	x.keepServer = head.KeepAlive
	x.keepClient = x.keepClient && !x.unframed && x.request.Ended()
	x.response.Start(head, x.old || x.gzip != nil)
	l.out = x.appendResponseHead(l.out[:0], head)
	x.entry.Status = head.Status
	size := len(l.out)
	l.out, data, err = x.response.Append(l.out, data)
	if x.gzip != nil {
		l.out = x.gzip.AppendChunk(l.out[:size], l.out[size:], x.response.Ended())
	}
	x.deliver(l.out, data, err)
}

func (x *exchange) readBody(data []byte) {
	l := x.session.loopState
	piece, rest, err := l.cut(&x.response, data)
	if x.gzip != nil {
		l.out = x.gzip.AppendChunk(l.out[:0], piece, x.response.Ended())
		piece = l.out
	}
	x.deliver(piece, rest, err)
}

// editResponse has the route's rules change the head, and may begin to compress.
func (x *exchange) editResponse(head *http1.Head) {
	response := site.Response{Status: head.Status, Fields: head.Fields}
	x.route.Return(x.asked, &response, x.server.backend)
	if head.Framing == http1.Chunked || head.Length > 0 {
		if x.gzip = x.site.Compress(x.route, x.asked, &response); x.gzip != nil {
			response.Fields = append(response.Fields, http1.NewField("Transfer-Encoding", []byte("chunked")))
		}
	}
	head.Fields = response.Fields
}

func (x *exchange) badResponse(fault error) {
	x.server.backend.BrokeOff()
	x.refuse(http.StatusBadGateway, fmt.Errorf("the backend sent %w", fault))
}

// passInterim passes on a 1xx. After a 101, the connections become a tunnel.
func (x *exchange) passInterim(head *http1.Head) {
	s := x.session
	if !x.old {
		s.loopState.out = x.appendResponseHead(s.loopState.out[:0], head)
		s.client.Send(s.loopState.out)
	}
	if head.Upgrade {
		server, idle := x.takeServer(), x.site.Timeouts.Tunnel
		x.entry.Status = head.Status
		x.end(nil)
		tcp.Tunnel(s.ticket, s.leave(), server.Socket, server.backend, idle, s.loopState.proxy.Connections)
	}
}

func (x *exchange) appendResponseHead(out []byte, head *http1.Head) []byte {
	out = append(append(out, "HTTP/1.1 "...), head.StatusText...)
	for i := range head.Fields {
		switch f := &head.Fields[i]; {
		case f.Kind == http1.Connection, f.Kind == http1.Hop:
		case f.Kind == http1.Upgrade && !head.Upgrade && head.Status != http.StatusUpgradeRequired:
		case f.Kind == http1.TransferEncoding && x.old:
		case !site.Deletes(x.route.ResponseHeaders, f.Name()):
			out = append(out, f.Line...)
		}
	}
	if head.Status < http.StatusOK && !head.Upgrade {
		return append(out, "\r\n"...)
	}
	if backend := x.server.backend; x.route.SetsCookie() && x.token != backend.Token() {
		out = x.route.AppendCookie(append(out, "Set-Cookie: "...), backend, x.session.facts.Secure)
		out = append(out, "\r\nCache-Control: private\r\n"...)
	}
	if head.Upgrade {
		return append(append(out, x.additions...), "Connection: Upgrade\r\n\r\n"...)
	}
	return x.endHead(out)
}

// endHead settles whether the client's connection is kept, and tells the client.
func (x *exchange) endHead(out []byte) []byte {
	out = append(out, x.additions...)
	switch x.keepClient = x.keepClient && !x.session.loopState.proxy.Retired.Load(); {
	case !x.keepClient:
		out = append(out, "Connection: close\r\n"...)
	case x.old:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, "\r\n"...)
}

// deliver sends the client a piece of the response, unless it has a fault.
func (x *exchange) deliver(piece, rest []byte, fault error) {
	if fault != nil {
		x.badResponse(fault)
		return
	}
	client, last := &x.session.client, x.response.Ended()
	if last && !x.keepClient {
		client.ExpectClose()
	}
	x.answered, x.entry.Bytes = true, x.entry.Bytes+int64(len(piece))
	client.Send(piece)
	if last {
		x.complete(len(rest) == 0)
	}
}

// complete ends an exchange whose response has all been passed on.
func (x *exchange) complete(clean bool) {
	s, server, keepClient := x.session, x.takeServer(), x.keepClient
	switch sent := x.request.Ended() && server.Flush(); {
	case !sent:
		server.Socket.Reset()
	case !clean || !x.keepServer || !server.quiet():
		server.Close()
	case server.loggedIn || x.route.Private():
		server.restWith(s)
	default:
		s.loopState.idle.put(server)
	}
	server.backend.Release()
	x.end(nil)
	if !keepClient {
		s.finish()
	}
}

// refuse ends the exchange and the connection with an error. A response that has
// begun is broken off, in such a way that the client can tell.
func (x *exchange) refuse(status int, cause error) {
	s, unframed := x.session, x.unframed
	if !x.answered {
		x.keepClient = false
		x.reply(x.site.Page(status, cause), &site.Request{Client: &s.facts}, cause)
		return
	}
	x.end(cause)
	if unframed {
		s.Reset()
	} else {
		s.finish()
	}
}

// reply ends the exchange with a response of drover's own.
func (x *exchange) reply(page config.Page, request *site.Request, cause error) {
	s := x.session
	x.dropServer()
	out := fmt.Appendf(s.loopState.out[:0], "HTTP/1.1 %d %s\r\n", page.Status, http.StatusText(page.Status))
	out = request.AppendHeaders(out, page.Headers)
	if site.HasBody(page.Status) {
		out = fmt.Appendf(out, "Content-Length: %d\r\n", len(page.Body))
	}
	out = x.endHead(out)
	if site.HasBody(page.Status) && !x.headOnly {
		out = append(out, page.Body...)
	}
	s.loopState.out = out
	s.client.Send(out)
	keepClient := x.keepClient
	x.entry.Status, x.entry.Bytes = page.Status, int64(len(out))
	x.end(cause)
	if !keepClient {
		s.finish()
	}
}
