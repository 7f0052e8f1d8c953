// Package http1 parses HTTP/1.0 and HTTP/1.1 in place, and allocates nothing. It
// refuses whatever two readers might frame differently. It does no I/O.
package http1

import (
	"bytes"
	"errors"
)

// The limits of a head, and of a body's trailers.
const (
	MaxHead   = 32 << 10
	MaxFields = 256
)

// Fault says what is wrong with a message. It never quotes the message.
type Fault string

func (f Fault) Error() string { return string(f) }

// The faults that have a status other than 400.
const (
	ErrTooLarge Fault = "too many or too large headers"
	ErrLongLine Fault = "too long a first line"
	ErrVersion  Fault = "an unknown version of HTTP"
	ErrCoding   Fault = "a transfer coding other than chunked"
	ErrConnect  Fault = "the method CONNECT"
)

// ErrIncomplete asks for the same data again, with more behind it.
var ErrIncomplete = errors.New("the head is incomplete")

// Status is the answer to a request that has this fault.
func Status(fault error) int {
	switch {
	case errors.Is(fault, ErrTooLarge):
		return 431
	case errors.Is(fault, ErrLongLine):
		return 414
	case errors.Is(fault, ErrVersion):
		return 505
	case errors.Is(fault, ErrCoding), errors.Is(fault, ErrConnect):
		return 501
	}
	return 400
}

// Framing is how the end of a body is found.
type Framing uint8

// The framings of a body.
const (
	NoBody Framing = iota
	ByLength
	Chunked
	UntilClose
)

// Head is the first line and headers of a message. It is meant to be used again,
// and its slices are parts of the data that was parsed.
type Head struct {
	Method []byte
	Target []byte // a path and query, or *. From a URL, it may lack its first slash.
	Host   []byte

	Status     int
	StatusText []byte // the first line after its version and space, with CRLF

	Old       bool // HTTP/1.0
	Fields    []Field
	Size      int // of the head, in bytes
	Framing   Framing
	Length    int64
	KeepAlive bool // the sender takes another message on the connection
	Upgrade   bool // asked for, or in a 101 granted
}

// cutLine returns the line at data[h.Size:], with its CRLF, and moves past it.
func (h *Head) cutLine(data []byte, tooLarge error) ([]byte, error) {
	rest := data[h.Size:min(len(data), MaxHead)]
	switch end := bytes.IndexByte(rest, '\n'); {
	case end < 0 && len(data) >= MaxHead:
		return nil, tooLarge
	case end < 0:
		return nil, ErrIncomplete
	case end == 0 || rest[end-1] != '\r':
		return nil, Fault("a line that ends with a bare LF")
	default:
		h.Size += end + 1
		return rest[:end+1], nil
	}
}

func (h *Head) parseVersion(version []byte) error {
	switch h.Old = string(version) == "HTTP/1.0"; {
	case h.Old || string(version) == "HTTP/1.1":
		return nil
	case len(version) == len("HTTP/1.1") && string(version[:5]) == "HTTP/":
		return ErrVersion
	}
	return Fault("a malformed first line")
}

// parseFields reads the headers, and what they say of the body and the connection.
func (h *Head) parseFields(data []byte) error {
	for {
		line, err := h.cutLine(data, ErrTooLarge)
		switch {
		case err != nil:
			return err
		case len(line) == 2:
			if err := h.readFraming(); err != nil {
				return err
			}
			return h.readConnection()
		case len(h.Fields) == MaxFields:
			return ErrTooLarge
		}
		field, err := parseField(line)
		if err != nil {
			return err
		}
		h.Fields = append(h.Fields, field)
	}
}

// readFraming is RFC 9112 section 6.3, with every leniency left out.
func (h *Head) readFraming() error {
	const maxDigits = 18
	var length []byte
	chunked := false
	for i := range h.Fields {
		switch f := &h.Fields[i]; f.Kind {
		case ContentLength:
			value := f.Value()
			switch {
			case len(value) == 0 || len(value) > maxDigits || span(value, digitChar) != len(value):
				return Fault("a malformed Content-Length")
			case length == nil:
				length = value
			case bytes.Equal(length, value):
				f.Kind = Hop
			default:
				return Fault("two different Content-Lengths")
			}
		case TransferEncoding:
			if chunked {
				return Fault("two Transfer-Encodings")
			}
			chunked = true
			if !Is(f.Value(), "chunked") {
				h.Framing = UntilClose
			}
		}
	}
	switch {
	case chunked && length != nil:
		return Fault("both Content-Length and Transfer-Encoding")
	case chunked && h.Old:
		return Fault("Transfer-Encoding in HTTP/1.0")
	case h.Framing == UntilClose:
		return ErrCoding
	case chunked:
		h.Framing = Chunked
	case length != nil:
		h.Framing, h.Length = ByLength, decimal(length)
	}
	return nil
}

func decimal(digits []byte) (n int64) {
	for _, c := range digits {
		n = n*10 + int64(c-'0')
	}
	return n
}

// readConnection marks the fields that Connection names (RFC 9110 section 7.6.1),
// but never one that frames or routes the message.
func (h *Head) readConnection() error {
	const maxOptions = 32 // each costs a pass over the fields
	closes, keeps, options := false, false, 0
	for i := range h.Fields {
		if h.Fields[i].Kind != Connection {
			continue
		}
		for list := h.Fields[i].Value(); len(list) > 0; {
			var option []byte
			option, list = nextItem(list)
			options++
			switch {
			case options > maxOptions:
				return ErrTooLarge
			case Is(option, "close"):
				closes = true
			case Is(option, "keep-alive"):
				keeps = true
			case Is(option, "upgrade"):
				h.Upgrade = true
			default:
				h.markHop(option)
			}
		}
	}
	h.KeepAlive = !closes && (keeps || !h.Old)
	return nil
}

func (h *Head) markHop(name []byte) {
	for i := range h.Fields {
		f := &h.Fields[i]
		if (f.Kind == Other || f.Kind == Cookie || f.Kind == Authorization) && bytes.EqualFold(f.Name(), name) {
			f.Kind = Hop
		}
	}
}

// ParseResponse reads the head at the start of data. bodiless says that the
// request was a HEAD.
func (h *Head) ParseResponse(data []byte, bodiless bool) error {
	*h = Head{Fields: h.Fields[:0]}
	if start := data[:min(len(data), 5)]; string(start) != "HTTP/"[:len(start)] {
		return Fault("something other than HTTP")
	}
	line, err := h.cutLine(data, ErrLongLine)
	if err != nil {
		return err
	}
	if len(line) < len("HTTP/1.1 200\r\n") || line[8] != ' ' || line[9] == '0' || span(line[9:], digitChar) != 3 ||
		line[12] != ' ' && line[12] != '\r' || span(line, valueChar) != len(line)-2 {
		return Fault("a malformed first line")
	}
	h.Status, h.StatusText = int(decimal(line[9:12])), line[9:]
	if err := h.parseVersion(line[:8]); err != nil {
		return err
	}
	if err := h.parseFields(data); err != nil {
		return err
	}
	h.Upgrade = h.Status == 101
	switch {
	case bodiless || h.Status < 200 || h.Status == 204 || h.Status == 304:
		h.Framing, h.Length = NoBody, 0
	case h.Framing == NoBody:
		h.Framing, h.KeepAlive = UntilClose, false
	}
	return nil
}
