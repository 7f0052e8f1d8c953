package balancer

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func udpAddr(conn *net.UDPConn) netip.AddrPort { return conn.LocalAddr().(*net.UDPAddr).AddrPort() }

// udpRig has backends a, b, ... that answer with their name, the port that they
// were sent from, and the datagram.
func udpRig(t *testing.T, backends int) (r *rig, servers []*net.UDPConn) {
	r = newRig(t)
	loopback := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	for i := range backends {
		server := must(net.ListenUDP("udp", loopback))
		t.Cleanup(func() { server.Close() })
		go func() {
			for buf := make([]byte, 1<<16); ; {
				n, from, err := server.ReadFromUDPAddrPort(buf)
				if err != nil {
					return
				}
				_, _ = server.WriteToUDPAddrPort(append([]byte(string(rune('a'+i))+from.String()+" "), buf[:n]...), from)
			}
		}()
		servers, r.config.Backends = append(servers, server), append(r.config.Backends, static(udpAddr(server)))
	}
	l := must(net.ListenUDP("udp", loopback))
	defer l.Close()
	file := must(l.File())
	t.Cleanup(func() { file.Close() })
	r.endpoint = config.Endpoint{Protocol: config.UDP, Addr: udpAddr(l)}
	r.config.Listen, r.sockets = []config.Listen{{Endpoint: r.endpoint}}, map[config.Endpoint]*os.File{r.endpoint: file}
	r.config.Mode, r.config.Check.Kind, r.config.Timeouts.Idle = config.ModeUDP, config.CheckUDP, time.Hour
	return r, servers
}

// udpClient returns a function that sends a datagram, and says by what way it went.
func (r *rig) udpClient() func(data string) (way string) {
	conn := must(net.Dial("udp", r.endpoint.Addr.String()))
	r.t.Cleanup(func() { conn.Close() })
	return func(data string) string {
		r.t.Helper()
		_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
		must(conn.Write([]byte(data)))
		buf := make([]byte, 1<<16)
		way, echo, _ := strings.Cut(string(buf[:must(conn.Read(buf))]), " ")
		if echo != data {
			r.t.Fatalf("%d bytes came back as %d", len(data), len(echo))
		}
		return way
	}
}

func TestUDPSessionOutlivesReloadAndDrainButNotItsBackend(t *testing.T) {
	r, _ := udpRig(t, 2)
	send := r.start().udpClient()
	way := send("")
	r.apply()
	override := api.Override{Pool: "web", Backend: r.backend(0).Name, State: api.AdminDrain, Version: 1}
	r.SetOverrides([]api.Override{override})
	if got := send(strings.Repeat("x", 60000)); got != way || way[0] != 'a' {
		t.Errorf("the session went by %s, and then by %s", way, got)
	}
	for range 2 {
		if got := r.udpClient()("new"); got[0] != 'b' {
			t.Errorf("a new session went to the drained %s", got)
		}
	}
	r.config.Backends = r.config.Backends[1:]
	r.apply()
	if send("on")[0] != 'b' {
		t.Error("the session stayed with a removed backend")
	}
}

func TestUDPSessionsAreBoundedAndExpire(t *testing.T) {
	r, _ := udpRig(t, 1)
	r.config.Policy.Limits.Connections = 3
	busy := r.start().udpClient()
	way := busy("")
	for range 20 {
		r.udpClient()("once")
		if got := busy(""); got != way {
			t.Fatal("the busy session was evicted")
		}
	}
	if s := r.Stats()[0]; s.Clients.Peak != 3 || s.Clients.Total != 21 || s.Backends[0].Connections != 3 {
		t.Errorf("got %+v", s.Clients)
	}
	r.config.Timeouts.Idle = 10 * time.Millisecond
	r.apply()
	r.awaitConnections(0)
}

func TestRefusedDatagramGoesToTheNextBackend(t *testing.T) {
	r, servers := udpRig(t, 3)
	r.start()
	servers[0].Close()
	servers[1].Close()
	for range 3 {
		if got := r.udpClient()("q"); got[0] != 'c' {
			t.Errorf("got %s", got)
		}
	}
	if got := r.Stats()[0].Traffic.ConnectErrors; got != 2 {
		t.Errorf("%d datagrams were refused, want one for each backend", got)
	}
}

func TestUDPSessionLeavesABackupOnceTheMainBackendIsBack(t *testing.T) {
	r, _ := udpRig(t, 2)
	r.config.Backends[1].Backup = true
	r.start().SetOverrides([]api.Override{{Pool: "web", Backend: r.backend(0).Name, State: api.AdminMaint, Version: 1}})
	send := r.udpClient()
	way := send("")
	if got := send(""); got != way || way[0] != 'b' {
		t.Fatalf("the session went by %s, and then by %s", way, got)
	}
	r.SetOverrides(nil)
	if got := send(""); got[0] != 'a' {
		t.Errorf("the session stayed with %s", got)
	}
}
