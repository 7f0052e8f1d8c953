package http1

import (
	"bytes"
	"strconv"
)

const (
	maxSizeLine   = 1024
	maxSizeDigits = 15
)

type bodyState uint8

const (
	ended bodyState = iota
	inData
	beforeSize
	afterData
	inTrailers
)

// Body follows a body as it passes, in pieces of any size. Chunks are written
// anew, with no extensions, so the next reader sees only framing made here, and
// never the end of a body that has a fault. The zero value has ended.
type Body struct {
	framing  Framing
	state    bodyState
	unchunk  bool
	left     int64  // of the body or the chunk
	line     []byte // the start of a line that is still arriving
	trailers int    // bytes of them so far
}

// Start begins the body that follows a head. With unchunk, chunks are passed on
// as bare data.
func (b *Body) Start(h *Head, unchunk bool) {
	*b = Body{framing: h.Framing, unchunk: unchunk, left: h.Length, line: b.line[:0]}
	switch {
	case h.Framing == Chunked:
		b.state = beforeSize
	case h.Framing == UntilClose || h.Length > 0:
		b.state = inData
	}
}

// Ended reports whether the whole body has passed.
func (b *Body) Ended() bool { return b.state == ended }

// Close takes the sender's orderly close as the end, if the framing says so.
func (b *Body) Close() {
	if b.framing == UntilClose {
		b.state = ended
	}
}

// Verbatim reports whether the body needs no rewriting, so that Take can stand in
// for Append.
func (b *Body) Verbatim() bool { return b.framing != Chunked }

// Take splits data at the end of a Verbatim body.
func (b *Body) Take(data []byte) (body, rest []byte) {
	if b.framing == UntilClose {
		return data, nil
	}
	n := min(b.left, int64(len(data)))
	b.left -= n
	if b.left == 0 {
		b.state = ended
	}
	return data[:n], data[n:]
}

// Append adds to out what is to be passed on of data, and returns what follows
// the body.
func (b *Body) Append(out, data []byte) (_, rest []byte, err error) {
	if b.Verbatim() {
		data, rest = b.Take(data)
		return append(out, data...), rest, nil
	}
	for len(data) > 0 && b.state != ended && err == nil {
		if b.state == inData {
			out, data = b.appendData(out, data)
			continue
		}
		var line []byte
		if line, data, err = b.cutLine(data); line != nil {
			out, err = b.takeLine(out, line)
		}
	}
	return out, data, err
}

func (b *Body) appendData(out, data []byte) (_, rest []byte) {
	n := min(b.left, int64(len(data)))
	b.left -= n
	if b.left == 0 {
		b.state = afterData
	}
	return append(out, data[:n]...), data[n:]
}

// cutLine returns the next line with its CRLF, or nil if it has not all arrived.
func (b *Body) cutLine(data []byte) (line, rest []byte, err error) {
	end := bytes.IndexByte(data, '\n') + 1
	line, rest = data, nil
	if end > 0 {
		line, rest = data[:end], data[end:]
	}
	switch size := len(b.line) + len(line); {
	case b.state == inTrailers && b.trailers+size > MaxHead:
		return nil, nil, ErrTooLarge
	case b.state == beforeSize && size > maxSizeLine:
		return nil, nil, Fault("too long a chunk header")
	case b.state == afterData && size > 2:
		return nil, nil, Fault("a chunk that is longer than it says")
	case end == 0:
		b.line = append(b.line, line...)
		return nil, nil, nil
	case len(b.line) > 0:
		line = append(b.line, line...)
		b.line = line[:0]
	}
	if len(line) < 2 || line[len(line)-2] != '\r' {
		return nil, nil, Fault("a line that ends with a bare LF")
	}
	return line, rest, nil
}

func (b *Body) takeLine(out, line []byte) (_ []byte, err error) {
	switch {
	case b.state == beforeSize:
		return b.takeSize(out, line)
	case b.state == afterData:
		b.state = beforeSize
	case len(line) == 2:
		b.state = ended
	default:
		b.trailers += len(line)
		field, err := parseField(line)
		if err != nil || field.Kind != Other {
			return out, err
		}
	}
	if b.unchunk {
		return out, nil
	}
	return append(out, line...), nil
}

func (b *Body) takeSize(out, line []byte) ([]byte, error) {
	digits := 0
	for b.left = 0; Unhex(line[digits]) >= 0; digits++ {
		b.left = b.left<<4 | int64(Unhex(line[digits]))
	}
	extension := trimSpace(line[digits : len(line)-2])
	if digits == 0 || digits > maxSizeDigits ||
		len(extension) > 0 && (extension[0] != ';' || span(extension, valueChar) != len(extension)) {
		return out, Fault("a malformed chunk size")
	}
	b.state = inData
	if b.left == 0 {
		b.state = inTrailers
	}
	if b.unchunk {
		return out, nil
	}
	return append(strconv.AppendInt(out, b.left, 16), "\r\n"...), nil
}
