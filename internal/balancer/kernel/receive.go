package kernel

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"time"

	"drover/internal/shortage"
	"drover/internal/socket"
)

// maxGreetings bounds the connections that have not yet proved that they have the key.
const maxGreetings = 64

// An inlet is the listener for other nodes' copies, and its streams.
type inlet struct {
	addr     netip.Addr
	listener net.Listener
	stop     context.CancelFunc
}

// listen opens or closes the inlet. It is on the node's own address alone, since the
// self-check has the same port on loopback. The senders report a failure.
func (p *Path) listen(wanted bool) {
	var self netip.Addr
	if wanted {
		self = p.self()
	}
	if p.inlet != nil && p.inlet.addr != self {
		p.inlet.stop()
		p.inlet.listener.Close()
		p.inlet = nil
	}
	if p.inlet != nil || !self.IsValid() {
		return
	}
	settings := net.ListenConfig{KeepAliveConfig: keepAlive()}
	listener, err := settings.Listen(p.ctx, "tcp", netip.AddrPortFrom(self, p.copying.Port).String())
	if err != nil {
		return
	}
	listener = shortage.Client.Guard(listener)
	ctx, stop := context.WithCancel(p.ctx)
	p.inlet = &inlet{self, listener, stop}
	p.running.Go(func() {
		greetings := make(chan struct{}, maxGreetings)
		for conn := range socket.Accepted(listener) {
			select {
			case greetings <- struct{}{}:
				p.running.Go(func() { p.receive(ctx, conn, func() { <-greetings }) })
			default:
				conn.Close()
			}
		}
	})
}

// receive acts on the records of one stream.
func (p *Path) receive(ctx context.Context, raw net.Conn, greeted func()) {
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()
	conn := tls.Server(raw, p.copying.Server)
	_ = raw.SetDeadline(time.Now().Add(greetWithin)) // it fails only once closed
	_, err := conn.Write([]byte{copyVersion})        // after the handshake
	greeted()
	if err != nil {
		return
	}
	_ = raw.SetDeadline(time.Time{})
	var (
		wire  [recordSize]byte
		batch []record
	)
	for stream := bufio.NewReaderSize(conn, 256*recordSize); ; {
		for batch = batch[:0]; len(batch) == 0 || stream.Buffered() >= recordSize; {
			if _, err := io.ReadFull(stream, wire[:]); err != nil {
				return
			}
			batch = append(batch, parseRecord(wire))
		}
		p.mu.Lock()
		now := clock()
		if ctx.Err() == nil { // so the program is still loaded
			for _, r := range batch {
				p.accept(r, now)
			}
		}
		p.mu.Unlock()
	}
}
