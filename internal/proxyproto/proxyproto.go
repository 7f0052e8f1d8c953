// Package proxyproto reads and writes the header by which a proxy tells a server
// who the client is: HAProxy's PROXY protocol, versions 1 and 2. It works on
// bytes, since a loop cannot wait in a reader.
package proxyproto

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"drover/internal/config"
)

const (
	startV1 = "PROXY "
	startV2 = "\r\n\r\n\x00\r\nQUIT\n"

	maxV1   = 107
	fixedV2 = len(startV2) + 4
	// MaxSize bounds a header of version 2, with its extensions.
	MaxSize = 4096

	commandLocal, commandProxy = 0x20, 0x21
	tcp4, tcp6                 = 0x11, 0x21
)

// Local is the header of version 2 by which a proxy speaks for itself.
const Local = startV2 + "\x20\x00\x00\x00"

// The errors of Parse.
var (
	ErrIncomplete = errors.New("the PROXY header is incomplete")
	ErrMissing    = errors.New("no PROXY header")
	ErrMalformed  = errors.New("a malformed PROXY header")
)

// Header is the two ends of a client's connection. Both are zero if the proxy
// speaks for itself, or for a client that is not on TCP.
type Header struct{ Source, Destination netip.AddrPort }

// Parse reads the header at the start of data, and returns its size.
func Parse(data []byte) (Header, int, error) {
	begins := func(start string) bool {
		n := min(len(data), len(start))
		return string(data[:n]) == start[:n]
	}
	switch {
	case begins(startV1):
		return parseV1(data[:min(len(data), maxV1)])
	case begins(startV2):
		return parseV2(data)
	}
	return Header{}, 0, ErrMissing
}

func parseV1(data []byte) (h Header, size int, err error) {
	size = bytes.IndexByte(data, '\n') + 1
	if size == 0 && len(data) < maxV1 {
		return h, 0, ErrIncomplete
	}
	line, whole := strings.CutSuffix(string(data[:size]), "\r\n")
	words := strings.Split(line, " ")
	switch {
	case whole && words[1] == "UNKNOWN":
		return h, size, nil
	case !whole || len(words) != 6 || words[1] != "TCP4" && words[1] != "TCP6":
		return h, 0, ErrMalformed
	}
	end := func(ipText, portText string) netip.AddrPort {
		ip, badIP := netip.ParseAddr(ipText)
		port, badPort := strconv.ParseUint(portText, 10, 16)
		if badIP != nil || badPort != nil || ip.Zone() != "" || ip.Is4() != (words[1] == "TCP4") {
			err = ErrMalformed
		}
		return netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	h = Header{end(words[2], words[4]), end(words[3], words[5])}
	return h, size, err
}

func parseV2(data []byte) (h Header, size int, err error) {
	if len(data) < fixedV2 {
		return h, 0, ErrIncomplete
	}
	command, family := data[12], data[13]
	size = fixedV2 + int(binary.BigEndian.Uint16(data[14:]))
	switch {
	case command != commandLocal && command != commandProxy, size > MaxSize, family>>4 > 3, family&0xf > 2:
		return h, 0, ErrMalformed
	case len(data) < size:
		return h, 0, ErrIncomplete
	case command == commandLocal || family != tcp4 && family != tcp6:
		return h, size, nil
	}
	body, n := data[fixedV2:size], 4
	if family == tcp6 {
		n = 16
	}
	if len(body) < 2*n+4 {
		return h, 0, ErrMalformed
	}
	end := func(ipBytes, port []byte) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(ipBytes) // 4 or 16 bytes
		return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(port))
	}
	return Header{end(body[:n], body[2*n:]), end(body[n:2*n], body[2*n+2:])}, size, nil
}

// Append writes the header. If only one end is IPv4, it is written as IPv6.
func (h Header) Append(out []byte, version config.ProxyVersion) []byte {
	from, to := h.Source.Addr().WithZone(""), h.Destination.Addr().WithZone("")
	name, family := "TCP4", byte(tcp4)
	if !from.Is4() || !to.Is4() {
		from, to, name, family = netip.AddrFrom16(from.As16()), netip.AddrFrom16(to.As16()), "TCP6", tcp6
	}
	if version == config.ProxyV1 {
		return fmt.Appendf(out, "%s%s %s %s %d %d\r\n", startV1, name, from, to, h.Source.Port(), h.Destination.Port())
	}
	out = append(append(out, startV2...), commandProxy, family, 0, byte(from.BitLen()/4+4))
	out = append(append(out, from.AsSlice()...), to.AsSlice()...)
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(out, h.Source.Port()), h.Destination.Port())
}
