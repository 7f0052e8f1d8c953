package transport

import (
	"crypto/tls"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/inbox"
)

func TestSilentConnectionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := inbox.New()
		defer listener.Close()
		go Split(t.Context(), listener, func(conn net.Conn) *tls.Conn { return tls.Server(conn, &tls.Config{}) }, nil, nil)
		clients := make([]net.Conn, maxHandshakes+2)
		for i := range clients {
			var server net.Conn
			clients[i], server = net.Pipe()
			listener.Put(server)
		}
		synctest.Wait()
		for i, client := range clients {
			if closed := client.SetDeadline(time.Time{}) != nil; closed != (i < 2) {
				t.Errorf("connection %d is closed: %t", i, closed)
			}
		}
	})
}
