package traffic

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"drover/internal/lab"
	"drover/internal/socket"
)

// Relay lets a program outside the lab, such as a browser, be a client on one of
// its hosts: it passes the listener's connections on to one address, until the
// listener is closed. Nothing in the lab can connect the other way.
func Relay(listener net.Listener, from *lab.Host, to netip.AddrPort) {
	for outer := range socket.Accepted(listener) {
		go func() {
			defer outer.Close()
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			inner, err := from.Dial(ctx, "tcp", to.String())
			if err != nil {
				return
			}
			go func() {
				defer inner.Close()
				_, _ = io.Copy(inner, outer) // either side's end is the end of both
			}()
			_, _ = io.Copy(outer, inner)
		}()
	}
}
