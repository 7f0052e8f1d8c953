package doctor

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"drover/internal/api"
	"drover/internal/lab/property"
	"drover/internal/mesh"
)

// Namespaces share one wall clock, so the lab cannot skew one. Here an agent with a
// wrong clock is asked over TLS on loopback.
func TestClockSkewBlamesTheOddOneOut(t *testing.T) {
	keys, err := mesh.DeriveKeys("lab", []byte(strings.Repeat("s", 32)))
	if err != nil {
		t.Fatal(err)
	}
	var patients []*patient
	for name, skew := range map[string]time.Duration{"n1": 0, "n2": -time.Hour, "n3": 300 * time.Millisecond} {
		agent, mux := &Agent{now: func() time.Time { return time.Now().Add(skew) }}, http.NewServeMux()
		peerClock.Serve(mux, agent.clock)
		peerBegin.Serve(mux, func(context.Context, opening) (exam, error) { return exam{Name: name}, nil })
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := &http.Server{Handler: mux}
		defer server.Close()
		go func() { _ = server.Serve(tls.NewListener(listener, keys.ServerTLS())) }() // it ends with Close
		p := &patient{base: "https://" + listener.Addr().String(), client: &http.Client{Transport: &http.Transport{TLSClientConfig: keys.ClientTLS()}}}
		Visit{Agent: agent}.begin(t.Context(), p, opening{})
		patients = append(patients, p)
	}
	var c chart
	c.judgeClocks(patients)
	if len(c.Findings) != 1 || c.Findings[0].Code != "clock-skew" || c.Findings[0].Nodes[0] != "n2" || !strings.Contains(c.Findings[0].Message, "behind") {
		t.Errorf("found %+v", c.Findings)
	}
}

func TestASlowAnswerIsNoSkew(t *testing.T) {
	var c chart
	c.judgeClocks([]*patient{{doubt: 1}, {offset: 4 * time.Second, doubt: 5 * time.Second}})
	if len(c.Findings) > 0 {
		t.Errorf("found %+v", c.Findings)
	}
}

func TestDiskVerdicts(t *testing.T) {
	roomy := unix.Statfs_t{Blocks: 1 << 30, Bavail: 1 << 30, Bsize: 4096}
	memory := roomy
	memory.Type = unix.TMPFS_MAGIC
	for want, reading := range map[string]diskReading{
		"":              {space: roomy, median: 2 * time.Millisecond},
		"slow-disk":     {space: roomy, median: 40 * time.Millisecond},
		"disk-full":     {space: unix.Statfs_t{Blocks: 1 << 30, Bavail: 100, Bsize: 4096}},
		"disk-volatile": {space: memory},
	} {
		c := chart{Findings: []api.Finding{{}}}
		c.judgeDisk("/data", reading)
		if c.Findings[len(c.Findings)-1].Code != want {
			t.Errorf("want %q, found %+v", want, c.Findings)
		}
	}
	var c chart
	var stuck atomic.Int32
	stuck.Add(1)
	c.checkDisk("/nonexistent", &stuck)
	if len(c.Findings) != 1 || c.Findings[0].Code != "disk-stalled" {
		t.Errorf("with a write still stuck, found %+v", c.Findings)
	}
}

func TestStrayPacketsAreNoProbes(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		packet := append([]byte{rapid.SampledFrom([]byte{0x45, 0x60, 0x46}).Draw(t, "version")}, rapid.SliceOfN(rapid.Byte(), 0, 80).Draw(t, "rest")...)
		_, _, payload := splitIP(packet)
		protocol := rapid.SampledFrom([]uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP, protocolVRRP, 1}).Draw(t, "protocol")
		if m, ok := parseMark(0x5ca1ab1e, protocol, netip.IPv6Loopback(), payload); ok && !m.Router.IsValid() {
			t.Errorf("% x counts as the probe %v", packet, m)
		}
	})
}

func TestAChainsNameNeverReachesAShell(t *testing.T) {
	from := []*patient{{addr: netip.MustParseAddr("192.0.2.1")}}
	var commands []string
	for _, r := range letIn([]flow{{Protocol: unix.IPPROTO_UDP, Port: 7640}}, from, []filterChain{
		{"inet", "a;reboot", "in"}, {"ip", "filter", "INPUT"}, {"ip6", "filter", "INPUT"}, {"inet", "firewalld", "filter_INPUT"},
	})[2:] {
		commands = append(commands, r.Command)
	}
	if got := strings.Join(commands, "\n"); got != "iptables -I INPUT -p udp --dport 7640 -j ACCEPT" {
		t.Errorf("got %q", got)
	}
}

func TestFirewalldTakesPortsAndProtocolsApart(t *testing.T) {
	got := letIn([]flow{{Protocol: unix.IPPROTO_UDP, Port: 7640}, {Protocol: protocolVRRP}}, nil, nil)[0].Command
	if want := "firewall-cmd --add-port=7640/udp && firewall-cmd --permanent --add-port=7640/udp && " +
		"firewall-cmd --add-protocol=vrrp && firewall-cmd --permanent --add-protocol=vrrp"; got != want {
		t.Errorf("got %q", got)
	}
}
