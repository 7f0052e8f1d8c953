// Package greet does what comes before a client's protocol: it reads a PROXY
// header, and terminates TLS or looks at its first message.
package greet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"drover/internal/balancer/accept"
	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/config"
	"drover/internal/proxyproto"
)

// Service greets clients, and passes them on with an accept.Greeting.
type Service struct {
	AcceptProxy config.Subnets
	TLS         *tls.Config
	// Peek reads the server name of a TLS that is not terminated. A client that
	// sends something else, or nothing in time, is passed on without one.
	Peek    bool
	Always  bool          // give a Greeting even if there is nothing to read
	Timeout time.Duration // for all of it
	Next    accept.Service
	Refused func(error) // must not block
}

type stage uint8

const (
	readingProxy stage = iota
	shakingHands
	peeking
)

// visitor is a client that is being greeted.
type visitor struct {
	accept.Greeting
	service *Service
	client  accept.Client
	timer   loop.Timer
	stage   stage
	seen    []byte // of the PROXY header or the hello
}

// Serve greets a client.
func (s *Service) Serve(client accept.Client) {
	proxied := s.AcceptProxy.Contains(client.Peer.Addr())
	if !proxied && s.TLS == nil && !s.Peek && !s.Always {
		s.Next.Serve(client)
		return
	}
	v := &visitor{service: s, client: client}
	var err error
	if v.Socket, err = client.Adopt(v); err != nil {
		client.Done()
		return
	}
	client.Loop().Schedule(&v.timer, s.Timeout, v)
	if !proxied {
		v.afterProxy()
	}
}

func (v *visitor) Ready(events loop.Events) {
	v.Socket.Note(events)
	switch v.stage {
	case readingProxy:
		v.readProxy()
	case shakingHands:
		v.shakeHands()
	case peeking:
		v.peek()
	}
}

// receive adds to what has been seen, and reports whether no more will come.
func (v *visitor) receive() (ended bool) {
	if v.Socket.Readable() {
		v.seen = append(v.seen, v.Socket.Receive()...)
	}
	if v.Socket.Readable() {
		v.Socket.Yield()
		return false
	}
	return v.Socket.Drained() || v.Socket.Failed()
}

func (v *visitor) readProxy() {
	ended := v.receive()
	header, size, err := proxyproto.Parse(v.seen)
	switch {
	case err == nil:
		if header.Source.IsValid() {
			v.client.Peer, v.Local = header.Source, header.Destination
		}
		v.Socket.Unreceive(v.seen[size:])
		v.seen = nil
		v.Socket.Yield()
		v.afterProxy()
	case ended && len(v.seen) == 0:
		v.Reset()
	case ended || !errors.Is(err, proxyproto.ErrIncomplete):
		v.report(err)
		v.Reset()
	}
}

func (v *visitor) afterProxy() {
	switch s := v.service; {
	case s.TLS != nil:
		v.stage = shakingHands
		v.Socket.Secure(tls.Server, s.TLS)
	case s.Peek:
		v.stage = peeking
	default:
		v.passOn()
	}
}

func (v *visitor) shakeHands() {
	switch {
	case v.Socket.Handshake():
		v.TLS = v.Socket.TLS()
		v.ServerName, v.Protocols = v.TLS.ServerName, []string{v.TLS.NegotiatedProtocol}
		v.passOn()
	case v.Socket.Failed():
		if !v.Socket.Drained() { // else it is somebody's check of the port
			v.report(v.Socket.Err())
		}
		v.Socket.Close() // a reset could overtake the alert
		v.leave()
	}
}

func (v *visitor) peek() {
	ended := v.receive()
	if hello, decided := readHello(v.seen); decided || ended {
		v.ServerName, v.Protocols = hello.serverName, hello.protocols
		v.Opening = opening(v.seen)
		v.passOn()
	}
}

func (v *visitor) passOn() {
	v.client.Loop().Cancel(&v.timer)
	v.Socket.Unreceive(v.seen)
	v.client.Greeting = &v.Greeting
	v.service.Next.Serve(v.client)
}

func (v *visitor) Expire() {
	if v.stage == peeking && len(v.seen) == 0 {
		v.passOn()
	} else {
		v.Reset()
	}
}

func (v *visitor) report(err error) {
	v.service.Refused(fmt.Errorf("refused the client %s: %w", v.client.Peer, err))
}

func (v *visitor) LocalAddr() netip.AddrPort { return v.Socket.LocalAddr() }

func (v *visitor) SocketTo(*pool.Backend) *loop.Socket { return nil }

func (v *visitor) Reset() {
	v.Socket.Reset()
	v.leave()
}

func (v *visitor) leave() {
	v.client.Loop().Cancel(&v.timer)
	v.client.Done()
}
