package accept

import (
	"crypto/tls"
	"net/netip"

	"drover/internal/balancer/loop"
)

// Greeting is what a service that came first has learnt of a client.
type Greeting struct {
	Socket     loop.Socket
	Local      netip.AddrPort       // as a PROXY header gave it; else zero
	TLS        *tls.ConnectionState // if TLS is terminated
	ServerName string
	Protocols  []string // of ALPN: the one agreed on, or else those offered
	Opening    string   // of a client that was peeked at: tls, http, ssh or other; empty if it was silent
}

// Adopt puts the client's socket on its loop. If that fails, the client has been
// turned away, and only Done is left to call.
func (c Client) Adopt(handler loop.Handler) (loop.Socket, error) {
	if c.Greeting == nil {
		return c.Loop().Adopt(c.FD, handler)
	}
	socket := c.Greeting.Socket
	socket.SetHandler(handler)
	socket.Yield() // what has arrived already brings no new event
	return socket, nil
}

// Local is the address that the client asked for. socket is what Adopt returned.
func (c Client) Local(socket *loop.Socket) netip.AddrPort {
	if c.Greeting != nil && c.Greeting.Local.IsValid() {
		return c.Greeting.Local
	}
	return socket.LocalAddr()
}
