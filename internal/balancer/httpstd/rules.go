package httpstd

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/site"
)

// describe completes what the site's rules see of a request.
func (x *exchange) describe(r *http.Request) {
	x.request.Method, x.request.Version = []byte(r.Method), "2.0"
	if r.ProtoMajor == 1 {
		x.request.Version = fmt.Sprint("1.", r.ProtoMinor)
	}
	if x.site.Inspects() {
		x.request.Fields = fieldsOf(r.Header)
	}
}

// depart returns the request as the rules have left it.
func (x *exchange) depart(r *http.Request) *http.Request {
	x.key, x.token = x.route.Depart(&x.request)
	changed := r.WithContext(r.Context())
	changed.Host, changed.Header = string(x.request.Host), headerOf(x.request.Fields)
	changed.Header.Del("Connection") // or a client could name the headers that rules have set, and so drop them
	if target, err := url.ParseRequestURI(string(x.request.Target)); err == nil {
		changed.URL = target
	}
	return changed
}

func (x *exchange) editResponse(r *http.Response) {
	response := site.Response{Status: r.StatusCode, Fields: fieldsOf(r.Header)}
	x.route.Return(&x.request, &response, x.server.backend)
	if r.ContentLength != 0 && r.Request.Method != http.MethodHead {
		if x.gzip = x.site.Compress(x.route, &x.request, &response); x.gzip != nil {
			r.ContentLength, r.Body = -1, &squeezed{ReadCloser: r.Body, gzip: x.gzip}
		}
	}
	r.Header = headerOf(response.Fields)
}

func fieldsOf(header http.Header) (fields []http1.Field) {
	for name, values := range header {
		for _, value := range values {
			fields = append(fields, http1.NewField(name, []byte(value)))
		}
	}
	return fields
}

func headerOf(fields []http1.Field) http.Header {
	header := make(http.Header, len(fields))
	for i := range fields {
		header.Add(string(fields[i].Name()), string(fields[i].Value()))
	}
	return header
}

// squeezed is a body, compressed.
type squeezed struct {
	io.ReadCloser
	gzip  *site.Compressor
	ready []byte
	err   error
}

func (s *squeezed) Read(p []byte) (int, error) {
	for len(s.ready) == 0 {
		if s.err != nil {
			return 0, s.err
		}
		var n int
		n, s.err = s.ReadCloser.Read(p)
		s.ready = s.gzip.Squeeze(p[:n], errors.Is(s.err, io.EOF))
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}
