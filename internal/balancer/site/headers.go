package site

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// withForwarded puts the X-Forwarded-* headers beneath the user's edits.
func withForwarded(edits config.HeaderEdits, mode config.Forwarded) config.HeaderEdits {
	var own config.HeaderEdits
	add := func(name string, variable config.Variable) {
		if !Deletes(edits, name) {
			own.Add = append(own.Add, config.Header{Name: name, Value: config.Template{{Variable: variable}}})
		}
	}
	if mode != config.ForwardedOff {
		add("X-Forwarded-For", config.VarClientIP)
	}
	if mode == config.ForwardedReplace {
		own.Delete = []string{"x-forwarded-*", "forwarded", "x-real-ip"}
		add("X-Forwarded-Proto", config.VarScheme)
		add("X-Forwarded-Host", config.VarHost)
		add("X-Forwarded-Port", config.VarServerPort)
	}
	return config.HeaderEdits{Delete: slices.Concat(own.Delete, edits.Delete), Add: slices.Concat(own.Add, edits.Add)}
}

// Deletes reports whether the edits remove the header with this name.
func Deletes[Name string | []byte](edits config.HeaderEdits, name Name) bool {
	for _, pattern := range edits.Delete {
		if config.HeaderMatches(pattern, name) {
			return true
		}
	}
	return false
}

// AppendHeaders writes header lines, but none whose variable has no value.
func (r *Request) AppendHeaders(out []byte, headers []config.Header) []byte {
	for _, h := range headers {
		start := len(out)
		out = append(append(out, h.Name...), ": "...)
		named := len(out)
		if out = r.Append(out, h.Value); len(out) > named {
			out = append(out, "\r\n"...)
		} else {
			out = out[:start]
		}
	}
	return out
}

// Append writes a template. No variable can hold a control character.
func (r *Request) Append(out []byte, template config.Template) []byte {
	for _, part := range template {
		switch part.Variable {
		case "":
			out = append(out, part.Text...)
		case config.VarClientIP:
			out = r.Peer.Addr().AppendTo(out)
		case config.VarClientPort:
			out = strconv.AppendUint(out, uint64(r.Peer.Port()), 10)
		case config.VarClientSubject:
			out = append(out, r.Subject...)
		case config.VarServerIP:
			out = r.Local.Addr().AppendTo(out)
		case config.VarServerPort:
			out = strconv.AppendUint(out, uint64(r.Local.Port()), 10)
		case config.VarScheme:
			out = append(out, "http"...)
			if r.Secure {
				out = append(out, 's')
			}
		case config.VarHost:
			out = append(out, r.Host...)
		case config.VarHostname:
			out = r.appendHostname(out)
		case config.VarURI:
			out = r.AppendTarget(out)
		default:
			out = r.appendLast(out, config.Fact{Variable: part.Variable, Name: part.Name})
		}
	}
	return out
}

// appendHostname falls back on the address that was asked, for HTTP/1.0.
func (r *Request) appendHostname(out []byte) []byte {
	if name := http1.Hostname(r.Host); len(name) > 0 {
		return append(out, name...)
	}
	return append(out, http1.Hostname(r.Local.AppendTo(nil))...)
}

// AppendTarget writes the target as a path, so that it cannot extend a host name
// in front of it.
func (r *Request) AppendTarget(out []byte) []byte {
	if len(r.Target) == 0 || r.Target[0] != '/' {
		out = append(out, '/')
	}
	return append(out, r.Target...)
}

// Subject names a client by its certificate, as in RFC 4514, or is empty.
func Subject(state *tls.ConnectionState) string {
	if state == nil || len(state.VerifiedChains) == 0 {
		return ""
	}
	var text strings.Builder
	for _, c := range []byte(state.PeerCertificates[0].Subject.String()) {
		if c < ' ' || c > '~' {
			fmt.Fprintf(&text, `\%02X`, c)
		} else {
			text.WriteByte(c)
		}
	}
	return text.String()
}

// Token finds the route's sticky cookie in the value of a Cookie header, or is 0.
func (r *Route) Token(cookies []byte) uint64 {
	for cookie := range bytes.SplitSeq(cookies, []byte(";")) {
		if name, value, _ := bytes.Cut(bytes.TrimSpace(cookie), []byte("=")); string(name) == r.Sticky.Cookie {
			if token, err := strconv.ParseUint(view(value), 16, 64); err == nil {
				return token
			}
		}
	}
	return 0
}

// AppendCookie writes the value of the Set-Cookie that ties a client to a backend.
func (r *Route) AppendCookie(out []byte, backend *pool.Backend, secure bool) []byte {
	out = append(append(out, r.Sticky.Cookie...), '=')
	out = append(strconv.AppendUint(out, backend.Token(), 16), r.Sticky.Attributes...)
	if secure || strings.HasSuffix(r.Sticky.Attributes, "SameSite=None") {
		out = append(out, "; Secure"...)
	}
	return out
}
