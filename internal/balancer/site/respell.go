package site

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"drover/internal/balancer/http1"
)

// Servers tidy a path in different ways and orders before they act on it. This file
// works out what a path can become.

// ErrAmbiguous refuses a path that would take too long to judge.
const ErrAmbiguous http1.Fault = "a path that can be read in too many ways"

// The most respellings of one path, and their most bytes.
const (
	maxRespellings = 256
	maxRespelled   = 256 << 10
)

// tidyings is what each step of some server, or of a proxy in front of it, makes of a path.
func tidyings(path string) [12]string {
	return [...]string{
		unescape(path, func(byte) bool { return true }),
		strings.ReplaceAll(path, `\`, "/"),
		dropParameters(path),
		mapSegments(path, trimSegment),
		mergeSlashes(path),
		resolveDots(path),
		dropAuthority(path),
		before(path, ";"),
		before(path, "?"),
		before(path, "#"),
		before(path, "\x00"),
		before(path, "::$"), // a stream of NTFS
	}
}

func before(text, end string) string {
	text, _, _ = strings.Cut(text, end)
	return text
}

func dropParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	return mapSegments(path, func(segment string) string { return before(segment, ";") })
}

// respellings lists all else that tidyings can make of a path, in any order and any
// number of times. An ordinary path has none, and costs one pass.
func respellings(path string) ([]string, error) {
	if isTidy(path) {
		return nil, nil
	}
	all, size := append(make([]string, 0, 4), path), 0
	for i := 0; i < len(all); i++ {
		if isTidy(all[i]) {
			continue
		}
		for _, next := range tidyings(all[i]) {
			if next == "" {
				next = "/"
			}
			if next == all[i] || slices.Contains(all, next) {
				continue
			}
			all, size = append(all, next), size+len(next)
			if len(all) > maxRespellings || size > maxRespelled {
				return nil, ErrAmbiguous
			}
		}
	}
	return all[1:], nil
}

// isTidy is true only of paths that no tidying changes.
func isTidy(path string) bool {
	last := byte('a')
	for i := range len(path) {
		c := path[i]
		switch {
		case c >= 'a' && c <= 'z':
		case c == '/' && (last == '/' || last == '.' || mayBeBlank(last)), last == '/' && mayBeBlank(c):
			return false
		case c == 0, c == '%', c == ';', c == '\\', c == '?', c == '#', c == '$' && last == ':':
			return false
		}
		last = c
	}
	return last != '.' && !mayBeBlank(last)
}

func mayBeBlank(c byte) bool { return c <= ' ' || c >= utf8.RuneSelf }

// unescape decodes the %-escapes of the wanted bytes, and leaves malformed ones.
func unescape(path string, wanted func(byte) bool) string {
	if !strings.Contains(path, "%") {
		return path
	}
	out := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		c := path[i]
		if c == '%' && i+2 < len(path) {
			high, low := http1.Unhex(path[i+1]), http1.Unhex(path[i+2])
			if high >= 0 && low >= 0 && wanted(byte(high<<4|low)) {
				c, i = byte(high<<4|low), i+2
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// needsEscape reports whether ordinary clients escape a byte that gives a path no structure.
func needsEscape(c byte) bool {
	return c <= ' ' || c > '~' || strings.IndexByte("\"$&'()*+,:<=>@[]^`{|}~!", c) >= 0
}

// escape encodes the bytes that cannot stand in a target, or are not ASCII.
func escape(path string) string {
	const digits = "0123456789ABCDEF"
	var out strings.Builder
	out.Grow(len(path) + 16)
	for _, c := range []byte(path) {
		if c <= ' ' || c > '~' {
			out.Write([]byte{'%', digits[c>>4], digits[c&15]})
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

func mapSegments(path string, change func(string) string) string {
	var room [256]byte
	out := room[:0]
	for segment := range strings.SplitSeq(path, "/") {
		out = append(append(out, change(segment)...), '/')
	}
	if out = out[:len(out)-1]; string(out) == path {
		return path
	}
	return string(out)
}

// trimSegment drops the white space around a name, and its final dots as Windows does.
func trimSegment(segment string) string {
	if n := len(segment); n == 0 || !mayBeBlank(segment[0]) && !mayBeBlank(segment[n-1]) && segment[n-1] != '.' {
		return segment
	}
	// A byte that is not UTF-8 may be white space in Latin-1.
	blank := func(r rune) bool { return r <= ' ' || r == utf8.RuneError || r == '\ufeff' || unicode.IsSpace(r) }
	segment = strings.TrimFunc(segment, blank)
	if isDots(segment) {
		return segment
	}
	return strings.TrimRight(segment, ". ")
}

func isDots(segment string) bool { return segment == "." || segment == ".." }

func hasDotSegment(path string) bool {
	if !strings.Contains(path, "/.") {
		return false
	}
	for segment := range strings.SplitSeq(path, "/") {
		if isDots(segment) {
			return true
		}
	}
	return false
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDots follows RFC 3986 section 5.2.4, which unlike path.Clean keeps empty segments.
func resolveDots(path string) string {
	if !hasDotSegment(path) {
		return path
	}
	var kept []string
	segments := strings.Split(strings.TrimPrefix(path, "/"), "/")
	for _, segment := range segments {
		if !isDots(segment) {
			kept = append(kept, segment)
		} else if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
	}
	if isDots(segments[len(segments)-1]) {
		kept = append(kept, "")
	}
	return "/" + strings.Join(kept, "/")
}

// dropAuthority reads //host/path as a parser of URLs does.
func dropAuthority(path string) string {
	if !strings.HasPrefix(path, "//") {
		return path
	}
	_, rest, _ := strings.Cut(strings.TrimLeft(path, "/"), "/")
	return "/" + rest
}
