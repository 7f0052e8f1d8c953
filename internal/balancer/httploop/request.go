package httploop

import (
	"net/http"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/site"
	"drover/internal/config"
)

// begin acts on the request whose head has just been parsed from data.
func (s *session) begin(data []byte) {
	head, x := &s.loopState.head, s.newExchange()
	x.old, x.headOnly, x.upgrade = head.Old, string(head.Method) == http.MethodHead, head.Upgrade
	x.bodiless, x.keepClient = head.Framing == http1.NoBody, head.KeepAlive
	x.safe = x.bodiless && site.Safe(head.Method) && x.site.Retries > 0
	if x.site.Logs() {
		describe(&x.entry, head)
	}
	request := &site.Request{Client: &s.facts, Host: head.Host, Target: head.Target, Method: head.Method, Version: "1.1", Fields: head.Fields}
	if x.old {
		request.Version = "1.0"
	}
	var err error
	if x.route, err = x.site.Route(request); err != nil {
		x.refuse(http.StatusBadRequest, err)
		return
	}
	if x.route.Reject {
		x.end(site.ErrRejected)
		s.Reset()
		return
	}
	x.additions = request.AppendHeaders(x.additions, x.route.ResponseHeaders.Add)
	if page, answered, err := x.site.Answer(x.route, request); answered {
		if x.keepClient = x.keepClient && x.bodiless; x.keepClient {
			s.client.Unreceive(data[head.Size:])
		}
		x.reply(page, request, err)
		return
	}
	x.key = s.facts.Peer.Addr()
	if x.site.Inspects() {
		x.key, x.token = x.route.Depart(request)
		x.asked = x.route.Remember(request)
		head.Host, head.Target, head.Fields = request.Host, request.Target, request.Fields
	}
	x.request.Start(head, false)
	var rest []byte
	if x.opening, rest, err = x.request.Append(x.appendHead(x.opening[:0], head, request), data[head.Size:]); err != nil {
		x.refuse(http1.Status(err), err)
		return
	}
	if x.route.Protocol == config.BackendHTTP2 && !x.upgrade {
		x.progress, s.exchange = progress{}, nil
		s.handToStandard(data)
		return
	}
	s.client.Unreceive(rest)
	x.connect(nil)
}

func describe(e *site.Entry, head *http1.Head) {
	e.Method, e.Host, e.Target, e.Protocol = string(head.Method), string(head.Host), string(head.Target), "HTTP/1.1"
	if head.Old {
		e.Protocol = "HTTP/1.0"
	}
	for i := range head.Fields {
		if f := &head.Fields[i]; http1.Is(f.Name(), "user-agent") {
			e.UserAgent = string(f.Value())
		}
	}
}

// appendHead writes the head for the backend, and notes what its fields say of the
// choice of one.
func (x *exchange) appendHead(out []byte, head *http1.Head, request *site.Request) []byte {
	edits := x.route.RequestHeaders
	out = append(append(out, head.Method...), ' ')
	if string(head.Target) == "*" {
		out = append(out, '*')
	} else {
		out = request.AppendTarget(out)
	}
	if x.old {
		out = append(out, " HTTP/1.0\r\n"...)
	} else {
		out = append(out, " HTTP/1.1\r\n"...)
	}
	if head.Host != nil && !site.Deletes(edits, "host") {
		out = append(append(append(out, "Host: "...), head.Host...), "\r\n"...)
	}
	for i := range head.Fields {
		f := &head.Fields[i]
		switch f.Kind {
		case http1.Host, http1.Connection, http1.Hop:
			continue
		case http1.TransferEncoding:
			out = append(out, "Transfer-Encoding: chunked\r\n"...)
			continue
		case http1.Upgrade:
			if !x.upgrade {
				continue
			}
		case http1.Cookie:
			if x.route.SetsCookie() && x.token == 0 {
				x.token = x.route.Token(f.Value())
			}
		case http1.Authorization:
			x.logsIn = x.logsIn || bindsConnection(f.Value())
		}
		if !site.Deletes(edits, f.Name()) {
			out = append(out, f.Line...)
		}
	}
	switch out = request.AppendHeaders(out, edits.Add); {
	case x.upgrade:
		out = append(out, "Connection: Upgrade\r\n"...)
	case x.old:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, "\r\n"...)
}

// bindsConnection reports whether credentials log in the connection, and not just
// the request.
func bindsConnection(credentials []byte) bool {
	starts := func(scheme string) bool { return http1.Is(credentials[:min(len(credentials), len(scheme))], scheme) }
	return starts("ntlm") || starts("negotiate")
}

// forwardBody moves a piece of the request's body, and reports whether it has got
// anywhere. The exchange may be over afterwards.
func (x *exchange) forwardBody() bool {
	s := x.session
	switch {
	case !x.server.Flush() || x.request.Ended():
		return false
	case s.client.Drained():
		x.refuse(http.StatusBadRequest, http1.Fault("a body that ends early"))
		return true
	case !s.client.Readable():
		return false
	}
	piece, rest, err := s.loopState.cut(&x.request, s.client.Receive())
	if err != nil {
		x.refuse(http1.Status(err), err)
		return true
	}
	s.since, x.sent = s.loopState.loop.Now(), x.sent+uint64(len(piece))
	x.server.Send(piece)
	s.client.Unreceive(rest)
	return true
}

// cut returns what is to be passed on of a body's data, and what follows the body.
func (l *loopState) cut(body *http1.Body, data []byte) (piece, rest []byte, err error) {
	if body.Verbatim() {
		piece, rest = body.Take(data)
		return piece, rest, nil
	}
	l.out, rest, err = body.Append(l.out[:0], data)
	return l.out, rest, err
}
