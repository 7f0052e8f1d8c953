package mesh

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"drover/internal/shortage"
	"drover/internal/socket"
	"drover/internal/wakeup"
)

const (
	streamTimeout = 5 * time.Second
	// maxHandshakes bounds what connections without the secret can tie up.
	maxHandshakes = 64
	packetQueue   = 256
)

// transport is memberlist's network: sealed datagrams and mutual TLS.
//
// memberlist's own encryption is not used. Its version byte is outside the
// seal, so anyone can make it unpad a replayed packet that has no padding.
type transport struct {
	socket   *udpSocket
	listener net.Listener
	refuse   func(from netip.Addr, why error)
	packets  chan *memberlist.Packet
	streams  chan net.Conn

	ctx     context.Context // ends at Shutdown
	stop    context.CancelFunc
	workers sync.WaitGroup
}

func openTransport(keys *Keys, own netip.AddrPort, payload func([]byte), refuse func(netip.Addr, error)) (*transport, error) {
	udp, err := listenUDP(keys, own.Port(), own.Addr())
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(own.Port())})
	if err != nil {
		return nil, errors.Join(err, udp.conn.Close())
	}
	t := &transport{
		socket: udp, listener: shortage.Client.Guard(listener), refuse: refuse,
		packets: make(chan *memberlist.Packet, packetQueue), streams: make(chan net.Conn),
	}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.workers.Go(t.accept)
	t.workers.Go(func() {
		udp.serve(func(from netip.Addr, kind kind, body []byte) {
			if kind == kindPayload && payload != nil {
				payload(body)
			} else if kind == kindGossip {
				t.enqueue(from, body)
			}
		}, refuse)
	})
	return t, nil
}

func (t *transport) enqueue(from netip.Addr, body []byte) {
	sender := net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, t.socket.port))
	wakeup.Offer(t.packets, &memberlist.Packet{Buf: body, From: sender, Timestamp: time.Now()}) // payloads behind it must not wait for memberlist
}

func (t *transport) accept() {
	config := t.socket.keys.ServerTLS()
	socket.Handshakes(t.ctx, t.listener, maxHandshakes, streamTimeout, func(ctx context.Context, conn net.Conn) {
		if stream := tls.Server(conn, config); stream.HandshakeContext(ctx) == nil {
			select {
			case t.streams <- stream:
				return
			case <-ctx.Done():
			}
		}
		_ = conn.Close()
	})
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.socket.source.AsSlice(), int(t.socket.port), nil
}

// WriteTo hides failures, since memberlist would not suspect a node that it
// could not even send to.
func (t *transport) WriteTo(body []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		t.socket.send(to.Addr(), kindGossip, body)
	}
	return time.Now(), err
}

func (t *transport) WriteToAddress(body []byte, to memberlist.Address) (time.Time, error) {
	return t.WriteTo(body, to.Addr)
}

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: t.socket.keys.ClientTLS()}
	if source := t.socket.source; source.Is4() == to.Addr().Is4() {
		dialer.NetDialer.LocalAddr = &net.TCPAddr{IP: source.AsSlice()}
	}
	conn, err := dialer.DialContext(t.ctx, "tcp", address)
	if err != nil {
		t.refuse(to.Addr(), t.socket.keys.blame(err))
	}
	return conn, err
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	return t.DialTimeout(to.Addr, timeout)
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t *transport) StreamCh() <-chan net.Conn { return t.streams }

func (t *transport) Shutdown() error {
	t.stop()
	err := errors.Join(t.listener.Close(), t.socket.conn.Close())
	t.workers.Wait()
	return err
}
