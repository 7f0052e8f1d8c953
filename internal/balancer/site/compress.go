package site

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"drover/internal/balancer/http1"
)

// maxCompressors bounds the responses that a site compresses at a time: each holds
// about 1 MiB. Further ones pass as they are.
const maxCompressors = 64

type compressors struct {
	idle sync.Pool
	busy atomic.Int32
}

// Compressor compresses one body, piece by piece.
type Compressor struct {
	owner  *compressors
	writer *gzip.Writer
	out    bytes.Buffer
}

// Compress returns nil unless the response, which has a body, is to be compressed.
// It then edits the fields, and leaves none that frames the body.
func (s *Site) Compress(route *Route, request *Request, response *Response) *Compressor {
	if route.Compress == nil || !compressible(route.Compress.Types, response) {
		return nil
	}
	response.Fields = append(response.Fields, http1.NewField("Vary", []byte("Accept-Encoding")))
	if request.Version == "1.0" || !acceptsGzip(request) {
		return nil
	}
	if s.compressors.busy.Add(1) > maxCompressors {
		s.compressors.busy.Add(-1)
		return nil
	}
	response.Fields = slices.DeleteFunc(response.Fields, func(f http1.Field) bool {
		return f.Kind == http1.ContentLength || f.Kind == http1.TransferEncoding || http1.Is(f.Name(), "accept-ranges")
	})
	for i := range response.Fields {
		if f := &response.Fields[i]; http1.Is(f.Name(), "etag") && !bytes.HasPrefix(f.Value(), []byte("W/")) {
			*f = http1.NewField("ETag", append([]byte("W/"), f.Value()...))
		}
	}
	response.Fields = append(response.Fields, http1.NewField("Content-Encoding", []byte("gzip")))
	c, ok := s.compressors.idle.Get().(*Compressor)
	if !ok {
		c = &Compressor{owner: &s.compressors}
		c.writer, _ = gzip.NewWriterLevel(&c.out, gzip.BestSpeed) // the level is valid
	}
	c.writer.Reset(&c.out)
	return c
}

func compressible(types []string, response *Response) bool {
	header := func(name string) string {
		return strings.ToLower(string(bytes.Join(fieldValues(nil, response.Fields, name), []byte(","))))
	}
	kind := header("content-type")
	return response.Status >= 200 && response.Status <= 203 && header("content-encoding") == "" &&
		!strings.Contains(header("cache-control"), "no-transform") &&
		!strings.HasPrefix(kind, "multipart/") && !strings.HasPrefix(kind, "application/grpc") &&
		slices.ContainsFunc(types, func(start string) bool { return strings.HasPrefix(kind, start) })
}

func acceptsGzip(request *Request) bool {
	for _, line := range fieldValues(nil, request.Fields, "accept-encoding") {
		for _, item := range appendItems(nil, line) {
			if coding, weight, _ := bytes.Cut(item, []byte(";")); http1.Is(bytes.TrimSpace(coding), "gzip") {
				_, digits, _ := bytes.Cut(weight, []byte("="))
				q, err := strconv.ParseFloat(string(bytes.TrimSpace(digits)), 64)
				return err != nil || q > 0
			}
		}
	}
	return false
}

// Squeeze returns a piece compressed, valid until the next call. It holds nothing
// back, so a stream stays live.
func (c *Compressor) Squeeze(piece []byte, last bool) []byte {
	c.out.Reset()
	_, _ = c.writer.Write(piece) // a buffer takes everything
	if last {
		_ = c.writer.Close()
	} else if len(piece) > 0 {
		_ = c.writer.Flush()
	}
	return c.out.Bytes()
}

// AppendChunk writes a piece compressed, as a chunk of HTTP/1.1. The piece may lie
// where the chunk goes.
func (c *Compressor) AppendChunk(out, piece []byte, last bool) []byte {
	if data := c.Squeeze(piece, last); len(data) > 0 {
		out = fmt.Appendf(out, "%x\r\n%s\r\n", len(data), data)
	}
	if last {
		out = append(out, "0\r\n\r\n"...)
	}
	return out
}

// Release ends the use of a Compressor, which may be nil.
func (c *Compressor) Release() {
	if c != nil {
		c.owner.busy.Add(-1)
		c.owner.idle.Put(c)
	}
}
