package greet

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
)

const (
	// maxHello bounds the records of a ClientHello.
	maxHello        = 32 << 10
	recordHeader    = 5
	messageHeader   = 4
	recordHandshake = 22
)

// hello is what a ClientHello says of where it wants to go.
type hello struct {
	serverName string
	protocols  []string
}

// readHello reports false while more data could make a ClientHello of this.
func readHello(data []byte) (h hello, decided bool) {
	if !whole(data) {
		return h, len(data) >= maxHello
	}
	// The handshake is only run for its parser, and always fails.
	_ = tls.Server(replay{data: bytes.NewReader(data)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			h = hello{info.ServerName, info.SupportedProtos}
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	return h, true
}

// opening names the protocol that a client's first bytes belong to.
func opening(data []byte) string {
	line, _, _ := bytes.Cut(data, []byte("\n"))
	switch {
	case len(data) == 0:
		return ""
	case data[0] == recordHandshake:
		return "tls"
	case bytes.HasPrefix(line, []byte("SSH-")):
		return "ssh"
	case bytes.Contains(line, []byte(" HTTP/")):
		return "http"
	}
	return "other"
}

// whole reports whether data holds a first handshake message, which may span
// records, or is no handshake.
func whole(data []byte) bool {
	var start []byte
	for size := 0; len(data) > 0; {
		if data[0] != recordHandshake {
			return true
		}
		if len(data) < recordHeader {
			break
		}
		end := recordHeader + int(binary.BigEndian.Uint16(data[3:]))
		if len(data) < end {
			break
		}
		payload := data[recordHeader:end]
		start = append(start, payload[:min(len(payload), messageHeader-len(start))]...)
		size, data = size+len(payload), data[end:]
		if len(start) == messageHeader && size >= messageHeader+int(binary.BigEndian.Uint32(start)&0xffffff) {
			return true
		}
	}
	return false
}

// replay is a connection whose peer has said all that it will, and hears nothing.
type replay struct {
	net.Conn
	data io.Reader
}

func (r replay) Read(p []byte) (int, error)  { return r.data.Read(p) }
func (r replay) Write(p []byte) (int, error) { return len(p), nil }
