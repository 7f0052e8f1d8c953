package health

import (
	"net/netip"
	"testing"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/shortage"
)

func TestNoKindOfCheckFailsForLackOfPorts(t *testing.T) {
	lab := labtest.New(t)
	node, server := lab.AddHost("node"), lab.AddHost("server")
	at := addrOf(server.Listen("tcp", server.IP().String()+":8080"))
	server.ListenPacket("udp", at.String())
	node.Sysctl("net/ipv4/ip_local_port_range", "40000 40007")
	exhaust := func(network string) {
		for range 8 {
			conn, err := node.Dial(t.Context(), network, at.String())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { conn.Close() })
		}
	}
	expectShortage := func(check config.Check, target netip.AddrPort) {
		t.Helper()
		if got := onceFrom(t, node, check, target); got != (Result{Lacks: shortage.Ports}) {
			t.Errorf("%s: got %+v", check.Kind, got)
		}
	}
	command := quick(config.CheckCommand)
	command.Command = []string{"false"}
	expect(t, onceFrom(t, node, command, at), NotReady, "exit status 1")

	exhaust("tcp")
	expectShortage(command, at)
	for _, kind := range []config.CheckKind{config.CheckTCP, config.CheckTLS, config.CheckHTTP, config.CheckHTTPS, config.CheckMySQL} {
		expectShortage(quick(kind), at)
	}
	exhaust("udp")
	expectShortage(quick(config.CheckUDP), at)
	expectShortage(quick(config.CheckDNS), at)
}

// The kernel has one error for both.
func TestLackOfAnAddressIsNoLackOfPorts(t *testing.T) {
	node := labtest.New(t).AddHost("node")
	node.Sysctl("net/ipv6/conf/all/disable_ipv6", "1")
	check := quick(config.CheckTCP)
	expect(t, onceFrom(t, node, check, netip.MustParseAddrPort("[::1]:80")), Unreachable, "cannot assign")
}
