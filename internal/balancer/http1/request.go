package http1

import "bytes"

// ParseRequest reads the head at the start of data.
func (h *Head) ParseRequest(data []byte) error {
	*h = Head{Fields: h.Fields[:0]}
	if len(data) >= 2 && string(data[:2]) == "\r\n" {
		h.Size = 2 // RFC 9112 section 2.2
	}
	if h.Size < len(data) && classes[data[h.Size]]&tokenChar == 0 && string(data[h.Size:]) != "\r" {
		return Fault("something other than HTTP")
	}
	line, err := h.cutLine(data, ErrLongLine)
	if err != nil {
		return err
	}
	if err := h.parseRequestLine(line); err != nil {
		return err
	}
	if err := h.parseFields(data); err != nil {
		return err
	}
	if h.Framing == ByLength && h.Length == 0 {
		h.Framing = NoBody
	}
	return h.readRequestFields()
}

func (h *Head) parseRequestLine(line []byte) error {
	const malformed = Fault("a malformed first line")
	n := span(line, tokenChar)
	if n == 0 || line[n] != ' ' {
		return malformed
	}
	h.Method, line = line[:n], line[n+1:]
	if n = span(line, targetChar); n == 0 || line[n] != ' ' {
		return malformed
	}
	h.Target = line[:n]
	if err := h.parseVersion(line[n+1 : len(line)-2]); err != nil {
		return err
	}
	switch {
	case string(h.Method) == "CONNECT":
		return ErrConnect
	case h.Target[0] == '/', string(h.Target) == "*" && string(h.Method) == "OPTIONS":
	case !h.splitURL():
		return Fault("a malformed target")
	}
	return checkEscapes(h.Path())
}

// splitURL takes the host out of a target in absolute form (RFC 9112 section 3.2.2).
func (h *Head) splitURL() bool {
	scheme, rest, ok := bytes.Cut(h.Target, []byte("://"))
	if !ok || !Is(scheme, "http") && !Is(scheme, "https") {
		return false
	}
	end := bytes.IndexAny(rest, "/?")
	if end < 0 {
		end = len(rest)
	}
	h.Host, h.Target = rest[:end], rest[end:]
	return len(Hostname(h.Host)) > 0 && ValidHost(h.Host)
}

// Path is the request's target without its query.
func (h *Head) Path() []byte {
	if i := bytes.IndexByte(h.Target, '?'); i >= 0 {
		return h.Target[:i]
	}
	return h.Target
}

func checkEscapes(path []byte) error {
	for {
		i := bytes.IndexByte(path, '%')
		if i < 0 {
			return nil
		}
		if i+2 >= len(path) || Unhex(path[i+1]) < 0 || Unhex(path[i+2]) < 0 {
			return Fault("a malformed %-escape in the path")
		}
		path = path[i+3:]
	}
}

func (h *Head) readRequestFields() error {
	hosts, offers := 0, false
	for i := range h.Fields {
		switch f := &h.Fields[i]; f.Kind {
		case Host:
			hosts++
			if !ValidHost(f.Value()) {
				return Fault("a malformed Host")
			}
			if h.Host == nil {
				h.Host = f.Value()
			}
		case Upgrade:
			if upgradesToHTTP(f.Value()) {
				f.Kind = Hop
			} else {
				offers = true
			}
		case TE:
			if !Is(f.Value(), "trailers") {
				f.Kind = Hop
			}
		}
	}
	if hosts > 1 || hosts == 0 && !h.Old {
		return Fault("no Host, or more than one")
	}
	h.Upgrade = h.Upgrade && offers && !h.Old && h.Framing == NoBody
	return nil
}

// upgradesToHTTP reports whether an Upgrade offers a tunnel that would carry
// further requests past the proxy's rules.
func upgradesToHTTP(list []byte) bool {
	for len(list) > 0 {
		var protocol []byte
		protocol, list = nextItem(list)
		if name := protocol[:span(protocol, tokenChar)]; Is(name, "h2c") || Is(name, "h2") || Is(name, "http") || Is(name, "tls") {
			return true
		}
	}
	return false
}

// Hostname is a host without its port.
func Hostname(host []byte) []byte {
	if i := bytes.LastIndexByte(host, ':'); i >= 0 && host[len(host)-1] != ']' {
		return host[:i]
	}
	return host
}

// ValidHost reports whether host is a name or an address, with or without a port.
func ValidHost(host []byte) bool {
	name := Hostname(host)
	if port := host[len(name):]; len(port) > 0 && span(port[1:], digitChar) != len(port)-1 {
		return false
	}
	if len(name) > 2 && name[0] == '[' && name[len(name)-1] == ']' {
		return validIPv6(name[1 : len(name)-1])
	}
	return span(name, hostChar) == len(name)
}

func validIPv6(text []byte) bool {
	for _, c := range text {
		if Unhex(c) < 0 && c != ':' && c != '.' {
			return false
		}
	}
	return true
}

// ValidTarget reports whether a target can stand in a request line.
func ValidTarget(target []byte) bool {
	return len(target) > 0 && span(target, targetChar) == len(target)
}
