package http1

import "bytes"

// Kind is a header that a proxy must understand.
type Kind uint8

// The kinds of header.
const (
	Other Kind = iota
	Host
	ContentLength
	TransferEncoding
	Connection
	Upgrade
	TE
	Cookie
	Authorization
	// Hop is for one connection only, or says again what an earlier field said.
	Hop
)

// Field is one header line. Its slices are parts of the data that was parsed.
type Field struct {
	Line     []byte // with its CRLF
	nameSize uint16
	Kind     Kind
}

// Name is the field's name, in the letter case that it came in.
func (f *Field) Name() []byte { return f.Line[:f.nameSize] }

// Value is the field's value, without the space around it.
func (f *Field) Value() []byte { return trimSpace(f.Line[f.nameSize+1 : len(f.Line)-2]) }

// NewField makes a field of a name and a value that are known to be valid.
func NewField(name string, value []byte) Field {
	line := make([]byte, 0, len(name)+len(value)+len(": \r\n"))
	line = append(append(append(append(line, name...), ": "...), value...), "\r\n"...)
	return Field{Line: line, nameSize: uint16(len(name)), Kind: kindOf(line[:len(name)])}
}

// parseField checks a line, which ends with CRLF, by RFC 9112 section 5.
func parseField(line []byte) (Field, error) {
	n := span(line, tokenChar)
	switch {
	case isSpace(line[0]):
		return Field{}, Fault("a folded header")
	case n == 0 || line[n] != ':':
		return Field{}, Fault("a malformed header name")
	case n+1+span(line[n+1:], valueChar) != len(line)-2:
		return Field{}, Fault("a control character in a header")
	}
	return Field{Line: line, nameSize: uint16(n), Kind: kindOf(line[:n])}, nil
}

func kindOf(name []byte) Kind {
	switch name[0] | 0x20 {
	case 'a':
		return pick(name, "authorization", Authorization)
	case 'c':
		return pick(name, "content-length", ContentLength) + pick(name, "connection", Connection) + pick(name, "cookie", Cookie)
	case 'h':
		return pick(name, "host", Host) + pick(name, "http2-settings", Hop)
	case 'k':
		return pick(name, "keep-alive", Hop)
	case 'p':
		return pick(name, "proxy-connection", Hop)
	case 't':
		return pick(name, "transfer-encoding", TransferEncoding) + pick(name, "te", TE)
	case 'u':
		return pick(name, "upgrade", Upgrade)
	}
	return Other
}

func pick(name []byte, lower string, kind Kind) Kind {
	if Is(name, lower) {
		return kind
	}
	return Other
}

// Is reports whether text is a word, given in lower case, in any ASCII case.
func Is(text []byte, lower string) bool {
	if len(text) != len(lower) {
		return false
	}
	for i, c := range text {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != lower[i] {
			return false
		}
	}
	return true
}

// nextItem splits the first item off a list with commas.
func nextItem(list []byte) (item, rest []byte) {
	if i := bytes.IndexByte(list, ','); i >= 0 {
		list, rest = list[:i], list[i+1:]
	}
	return trimSpace(list), rest
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func trimSpace(p []byte) []byte {
	for len(p) > 0 && isSpace(p[0]) {
		p = p[1:]
	}
	for len(p) > 0 && isSpace(p[len(p)-1]) {
		p = p[:len(p)-1]
	}
	return p
}

// The classes of characters.
const (
	tokenChar  = 1 << iota // RFC 9110 section 5.6.2
	valueChar              // RFC 9110 section 5.5
	targetChar             // no space, control or fragment
	hostChar               // of a name; an IPv6 address has others
	digitChar
)

var classes = func() (table [256]uint8) {
	for c := range table {
		is := func(class uint8, member bool) {
			if member {
				table[c] |= class
			}
		}
		digit := '0' <= c && c <= '9'
		alnum := digit || 'a' <= c|0x20 && c|0x20 <= 'z'
		is(tokenChar, alnum || bytes.IndexByte([]byte("!#$%&'*+-.^_`|~"), byte(c)) >= 0)
		is(valueChar, c == '\t' || c >= ' ' && c != 0x7f)
		is(targetChar, c > ' ' && c != 0x7f && c != '#')
		is(hostChar, alnum || c == '-' || c == '.' || c == '_' || c == '~')
		is(digitChar, digit)
	}
	return table
}()

// span is how many bytes at the start of p are of a class.
func span(p []byte, class uint8) int {
	for i, c := range p {
		if classes[c]&class == 0 {
			return i
		}
	}
	return len(p)
}

// Unhex is the value of a hexadecimal digit, or -1.
func Unhex(c byte) int {
	switch {
	case '0' <= c && c <= '9':
		return int(c - '0')
	case 'a' <= c|0x20 && c|0x20 <= 'f':
		return int(c|0x20-'a') + 10
	}
	return -1
}
