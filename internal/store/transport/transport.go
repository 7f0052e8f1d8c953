// Package transport connects the stores of two nodes: mutual TLS from the secret,
// addressed by node ID, so that no IP address is ever written down.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/phrase"
	"drover/internal/socket"
	"drover/internal/store/seal"
)

// The protocols that share a port, told apart by ALPN.
const (
	HTTP = "http/1.1"
	GRPC = "h2"
)

const (
	dialTimeout = 2 * time.Second
	// deadAfter ends a connection whose other end has vanished.
	deadAfter = 5 * time.Second
)

// Transport is one node's end of all its connections.
type Transport struct {
	self string
	port uint16

	mu    sync.Mutex
	trust *trust
	addrs map[string]netip.Addr // by node ID, this node's included
	conns map[*conn]voucher
}

// voucher is who is at the other end, and the ID of the key that proved it.
type voucher struct{ node, keyID string }

// New makes a transport for the node with this ID. Call Update before anything else.
func New(self string, port uint16) *Transport {
	return &Transport{self: self, port: port, conns: map[*conn]voucher{}}
}

// Update sets the keys, the one in use first, and where the nodes are.
func (l *Transport) Update(keys []seal.Key, addrs map[string]netip.Addr) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addrs = addrs
	ids := phrase.Each(keys, seal.Key.ID)
	if l.trust != nil && slices.Equal(l.trust.ids, ids) {
		return nil
	}
	trust, err := newTrust(l.self, keys)
	if err != nil {
		return err
	}
	l.trust = trust
	doubted := map[string][]*conn{}
	for c, v := range l.conns {
		if !slices.Contains(ids, v.keyID) {
			doubted[v.node] = append(doubted[v.node], c)
		}
	}
	for node, conns := range doubted {
		go l.reprove(node, conns)
	}
	return nil
}

// reprove ends connections that a retired key vouched for, unless their node
// shows that it has a current one. Ending them all would lose writes under way.
func (l *Transport) reprove(node string, conns []*conn) {
	if proof, err := l.Dial(context.Background(), node, "", HTTP); err == nil {
		proof.Close()
		return
	}
	for _, c := range conns {
		c.Close()
	}
}

func (l *Transport) lookup(node string) (*trust, netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.trust, l.addrs[node]
}

// Dial connects to a node. The other end sees to as the TLS server name.
func (l *Transport) Dial(ctx context.Context, node, to, protocol string) (net.Conn, error) {
	_, own := l.lookup(l.self)
	trust, addr := l.lookup(node)
	if !addr.IsValid() {
		return nil, fmt.Errorf("node %s has no known address", node)
	}
	patience := dialTimeout
	if protocol == HTTP { // a request that gives up sooner leaves the connection to the next
		patience = handshakeTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	dialer := net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive(), Control: socket.Control(setUserTimeout)}
	if own.IsValid() && own.Is4() == addr.Is4() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(own, 0))
	}
	raw, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, l.port).String())
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, transport: l}
	config := trust.config(func(peer, keyID string) error {
		if peer != node {
			return fmt.Errorf("%s is node %s, not %s", addr, peer, node)
		}
		return c.vouched(voucher{peer, keyID})
	})
	config.ServerName, config.NextProtos = to, []string{protocol}
	secure := tls.Client(c, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return secure, nil
}

// Listen opens the port on this node's address.
func (l *Transport) Listen(ctx context.Context, addr netip.Addr) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive(), Control: socket.Control(setUserTimeout)}
	return config.Listen(ctx, "tcp", netip.AddrPortFrom(addr, l.port).String())
}

// Secure is the server's side of Dial. It admits a node only from the address
// that the member list gives it, which keeps out a copy of its data folder.
func (l *Transport) Secure(raw net.Conn) *tls.Conn {
	c := &conn{Conn: raw, transport: l}
	trust, _ := l.lookup(l.self)
	config := trust.config(func(peer, keyID string) error {
		from, _ := netip.ParseAddrPort(raw.RemoteAddr().String())
		if _, addr := l.lookup(peer); peer == l.self || addr.WithZone("") != from.Addr().Unmap().WithZone("") {
			return fmt.Errorf("node %s does not live at %s", peer, from.Addr())
		}
		return c.vouched(voucher{peer, keyID})
	})
	config.NextProtos = []string{HTTP, GRPC}
	return tls.Server(c, config)
}

// conn is a connection that the transport can end.
type conn struct {
	net.Conn
	transport *Transport
}

func (c *conn) vouched(v voucher) error {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	if !slices.Contains(c.transport.trust.ids, v.keyID) {
		return errors.New("its secret was just retired")
	}
	c.transport.conns[c] = v
	return nil
}

func (c *conn) Close() error {
	c.transport.mu.Lock()
	delete(c.transport.conns, c)
	c.transport.mu.Unlock()
	return c.Conn.Close()
}

func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: deadAfter - time.Second, Interval: time.Second, Count: 3}
}

func setUserTimeout(fd int) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int((deadAfter + time.Second).Milliseconds()))
}
