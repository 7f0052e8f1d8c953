package torture

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// No drover runs here: what the firewall breaks by itself would be blamed on drover.
func TestFirewallSparesAStreamOnPortsThatAnEarlierFaultTracked(t *testing.T) {
	labtest.Need(t, "nft")
	l := labtest.New(t)
	server, client := l.AddHost("server"), l.AddHost("client")
	listener := server.Listen("tcp", ":80")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	connect := func(ip netip.Addr) (near, far net.Conn) {
		client.Do(func() (err error) {
			dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: 50000}, Timeout: time.Minute}
			near, err = dialer.DialContext(t.Context(), "tcp", netip.AddrPortFrom(ip, 80).String())
			return err
		})
		must(near.(*net.TCPConn).SetLinger(0)) // so that closing frees the port
		far, err := listener.Accept()
		must(err)
		return near, far
	}
	pass := func(from, to net.Conn) error {
		_, unsent := from.Write([]byte{0})
		_ = to.SetReadDeadline(time.Now().Add(10 * time.Second))
		_, unread := to.Read(make([]byte, 1))
		return errors.Join(unsent, unread)
	}
	for _, ip := range []netip.Addr{server.IP(), server.IP6()} {
		must(raiseFirewall(server.Host))
		near, far := connect(ip)
		must(errors.Join(near.Close(), far.Close()))
		server.Nft("flush ruleset")
		time.Sleep(200 * time.Millisecond) // the clock moves the next sequence numbers out of the window

		near, far = connect(ip)
		must(startTracking(server.Host))
		must(pass(far, near)) // as a heartbeat on one of etcd's streams
		must(raiseFirewall(server.Host))
		if err := errors.Join(pass(far, near), pass(near, far)); err != nil {
			t.Errorf("the firewall broke the connection to %s: %v", ip, err)
		}
		must(errors.Join(near.Close(), far.Close()))
	}
}
