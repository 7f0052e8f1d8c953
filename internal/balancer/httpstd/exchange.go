package httpstd

import (
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/pool"
	"drover/internal/balancer/site"
	"drover/internal/config"
)

// flushInterval is for responses of known length; others are flushed at once. A
// gRPC error, which has no body, must not be: its head has to end the stream.
const flushInterval = 100 * time.Millisecond

// methodPreface begins the preface of HTTP/2. net/http takes one that goes on in
// another way for a request, and reads it and all after it as HTTP/1.
const methodPreface = "PRI"

// exchange is a request and its response.
type exchange struct {
	client  *client
	site    *site.Site
	route   *site.Route
	request site.Request
	entry   site.Entry

	multiplex bool // the backend is asked in HTTP/2
	safe      bool // the request may be sent again
	last      bool // the client's connection ends with this exchange
	token     uint64
	key       netip.Addr // for balancing by source
	gzip      *site.Compressor
	upload    *upload
	server    *upstream     // whose backend must be released
	sent      atomic.Uint64 // bytes of the request's body
}

func (c *client) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{
		client: c, site: c.live.Load(), last: r.ProtoMajor == 1 || r.Method == methodPreface,
		request: site.Request{Client: &c.facts, Host: []byte(r.Host), Target: []byte(targetOf(r))},
		entry: site.Entry{
			Client: c.facts.Peer, Method: r.Method, Host: r.Host, Target: r.RequestURI, Protocol: r.Proto, UserAgent: r.UserAgent(),
		},
	}
	x.safe = r.ContentLength == 0 && site.Safe(r.Method) && x.site.Retries > 0
	defer x.end(time.Now())
	x.describe(r)
	err := x.check(r)
	if err == nil {
		x.route, err = x.site.Route(&x.request)
	}
	if err != nil {
		x.reply(w, x.site.Page(http1.Status(err), err), err)
		return
	}
	if x.route.Reject {
		x.entry.Err = site.ErrRejected
		panic(http.ErrAbortHandler)
	}
	if page, answered, err := x.site.Answer(x.route, &x.request); answered {
		x.reply(w, page, err)
		return
	}
	x.multiplex = x.route.Protocol == config.BackendHTTP2 || x.route.Protocol == config.BackendAuto && isGRPC(r)
	x.key = c.facts.Peer.Addr()
	if x.site.Inspects() {
		r = x.depart(r)
	}
	if x.route.SetsCookie() {
		x.token = x.route.Token([]byte(strings.Join(r.Header["Cookie"], ";")))
	}
	control := http.NewResponseController(w)
	if r.ContentLength != 0 {
		x.upload = &upload{client: c, control: control}
	}
	_ = control.EnableFullDuplex()   // both versions of HTTP can
	w.Header()["Content-Type"] = nil // or one would be guessed
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x, ModifyResponse: x.modify, ErrorHandler: x.fail,
		FlushInterval: flushInterval, ErrorLog: log.New(io.Discard, "", 0),
	}
	proxy.ServeHTTP(w, r)
}

func targetOf(r *http.Request) string {
	if r.URL.IsAbs() {
		return r.URL.RequestURI()
	}
	return r.RequestURI
}

// check refuses what HTTP/2 can carry and a line of HTTP/1.1 cannot.
func (x *exchange) check(r *http.Request) error {
	// A backend would find a path in a target such as x:http://a/b, and no route would.
	target := targetOf(r)
	isPath := strings.HasPrefix(target, "/") || target == "*" && r.Method == http.MethodOptions
	switch {
	case r.Method == http.MethodConnect:
		return http1.ErrConnect
	case !httpguts.ValidHeaderFieldName(r.Method), !isPath, !http1.ValidTarget(x.request.Target):
		return http1.Fault("a malformed method or target")
	case !http1.ValidHost(x.request.Host):
		return http1.Fault("a malformed Host")
	}
	return nil
}

func isGRPC(r *http.Request) bool {
	rest, ok := strings.CutPrefix(r.Header.Get("Content-Type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

func (x *exchange) rewrite(p *httputil.ProxyRequest) {
	out := p.Out
	// ReverseProxy has tidied these, but that is for the config to say.
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Proxy-Authorization"} {
		if values := p.In.Header[name]; values != nil {
			out.Header[name] = values
		}
	}
	out.URL.RawQuery, out.Trailer = p.In.URL.RawQuery, p.In.Trailer
	if path, _, _ := strings.Cut(string(x.request.Target), "?"); !strings.HasPrefix(path, "//") {
		out.URL.Opaque = path
	}
	out.URL.Scheme, out.URL.Host = "http", x.request.Local.String()
	if x.multiplex && x.route.Handshake != nil && x.route.Handshake.TLS != nil {
		out.URL.Scheme = "https"
	}
	out.Header.Del("Connection")
	out.Header.Del("Upgrade")
	out.Header.Del("Host")
	x.edit(out.Header, x.route.RequestHeaders)
	if host := out.Header.Get("Host"); host != "" {
		out.Host = host
	}
	if out.Body != nil {
		x.upload.ReadCloser = counted{out.Body, func(n int, _ error) { x.sent.Add(uint64(n)) }}
		out.Body = x.upload
		if x.site.Timeouts.Stall > 0 && !isGRPC(p.In) { // a stream of messages may pause
			x.upload.watch(x.site.Timeouts.Stall)
		}
	}
}

func (x *exchange) edit(header http.Header, edits config.HeaderEdits) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return site.Deletes(edits, name) })
	for _, h := range edits.Add {
		if value := x.request.Append(nil, h.Value); len(value) > 0 {
			header.Add(h.Name, string(value))
		}
	}
}

func (x *exchange) modify(response *http.Response) error {
	if response.StatusCode == http.StatusSwitchingProtocols {
		return site.ErrBrokeOff
	}
	backend := x.server.backend
	backend.Responded(response.StatusCode)
	x.entry.Status = response.StatusCode
	if x.site.Inspects() {
		x.editResponse(response)
	}
	x.edit(response.Header, x.route.ResponseHeaders)
	if x.route.SetsCookie() && x.token != backend.Token() {
		response.Header.Add("Set-Cookie", string(x.route.AppendCookie(nil, backend, x.request.Secure)))
		response.Header.Add("Cache-Control", "private")
	}
	x.markLast(response.Header)
	response.Body = counted{response.Body, func(n int, err error) {
		x.entry.Bytes += int64(n)
		if err != nil && !errors.Is(err, io.EOF) {
			x.entry.Err = site.ErrGone
		}
	}}
	return nil
}

// markLast ends the connection in good order. In HTTP/2 the header becomes a GOAWAY.
func (x *exchange) markLast(header http.Header) {
	if x.last || x.client.live.Retired.Load() {
		header.Set("Connection", "close")
	}
}

func (x *exchange) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, cause := http.StatusBadGateway, site.ErrBrokeOff
	switch {
	case errors.Is(err, site.ErrSlow): // first, as in HTTP/1 that ends the context too
		status, cause = http.StatusRequestTimeout, site.ErrSlow
	case r.Context().Err() != nil:
		x.entry.Err = site.ErrGone
		panic(http.ErrAbortHandler)
	case errors.Is(err, errBrokenBody):
		status, cause = http.StatusBadRequest, errBrokenBody
	case errors.Is(err, site.ErrNoBackend):
		status, cause = http.StatusServiceUnavailable, site.ErrNoBackend
	case errors.Is(err, site.ErrSilent):
		status, cause = http.StatusGatewayTimeout, site.ErrSilent
	}
	x.reply(w, x.site.Page(status, cause), err)
}

func (x *exchange) reply(w http.ResponseWriter, page config.Page, cause error) {
	x.edit(w.Header(), config.HeaderEdits{Add: page.Headers})
	if x.route != nil {
		x.edit(w.Header(), config.HeaderEdits{Add: x.route.ResponseHeaders.Add})
	}
	x.markLast(w.Header())
	if site.HasBody(page.Status) {
		w.Header().Set("Content-Length", strconv.Itoa(len(page.Body)))
	}
	w.WriteHeader(page.Status)
	n, _ := w.Write(page.Body) // the client has left, or the status has no body
	x.entry.Status, x.entry.Bytes, x.entry.Err = page.Status, int64(n), cause
}

// RoundTrip asks a backend, and another if that is safe.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	var avoid *pool.Backend
	for retries := 0; ; retries++ {
		reused, err := x.connect(r.Context(), avoid, retries == 0)
		if err != nil {
			return nil, err
		}
		response, err := x.ask(r)
		switch fault := x.upload.settle(); {
		case err != nil && fault != nil:
			return nil, fault
		case err == nil || r.Context().Err() != nil:
			return response, err
		case x.server.bridge.timedOut():
			return nil, site.ErrSilent
		case !reused:
			avoid = x.server.backend
			avoid.BrokeOff()
		}
		if !x.safe || retries == x.site.Retries {
			return nil, err
		}
		x.release()
	}
}

// ask sends the request to x.server. In HTTP/1, net/http reports no failure while it
// waits for more of the body, so that wait is ended.
func (x *exchange) ask(r *http.Request) (*http.Response, error) {
	if x.upload != nil && !x.multiplex {
		defer context.AfterFunc(x.server.givenUp, x.upload.interrupt)()
	}
	return x.server.conn.RoundTrip(r)
}

func (x *exchange) end(began time.Time) {
	_ = x.upload.settle() // RoundTrip has reported any fault
	x.release()
	x.gzip.Release()
	x.entry.Route, x.entry.Took = x.route, time.Since(began)
	x.site.Log(&x.entry)
}

// counted reports what each read of a body gave.
type counted struct {
	io.ReadCloser
	report func(int, error)
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.report(n, err)
	return n, err
}
