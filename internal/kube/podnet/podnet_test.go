package podnet

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/lab/labtest"
)

func testNetwork(t *testing.T, host *labtest.Host) Network {
	return Network{
		Pods: netip.MustParsePrefix("10.244.0.0/16"), Services: netip.MustParsePrefix("10.96.0.0/16"),
		Address: host.IP(), ConfDir: t.TempDir(), BinDirs: []string{t.TempDir()},
	}
}

func wantText(t *testing.T, text string, counts map[string]int) {
	t.Helper()
	for part, want := range counts {
		if got := strings.Count(text, part); got != want {
			t.Errorf("%q is there %d times, not %d:\n%s", part, got, want, text)
		}
	}
}

func TestRoutesFollowTheNodes(t *testing.T) {
	host := labtest.New(t).AddHost("n1")
	n := testNetwork(t, host)
	near := Peer{Name: "n2", Address: host.IP().Next(), Subnet: netip.MustParsePrefix("10.244.1.0/24")}
	gone := Peer{Name: "n3", Address: near.Address.Next(), Subnet: netip.MustParsePrefix("10.244.2.0/24")}
	far := Peer{Name: "far", Address: netip.MustParseAddr("203.0.113.9"), Subnet: netip.MustParsePrefix("10.244.3.0/24")}
	host.Run("sh", "-c", "ip route flush default; ip route add 10.244.9.0/24 dev lo")
	host.Do(func() error { return n.Route([]Peer{near, gone}) })
	wantText(t, host.Run("ip", "route"), map[string]int{"10.244.2.0/24 via " + gone.Address.String(): 1, "10.96.0.0/16": 1})

	host.Run("ip", "route", "add", "default", "via", gone.Address.String())
	near.Address = gone.Address.Next()
	var err error
	host.Do(func() error {
		err = n.Route([]Peer{near, far})
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "far (203.0.113.9)") {
		t.Errorf("a node behind a router gives %v", err)
	}
	wantText(t, host.Run("ip", "route"), map[string]int{"10.244.1.0/24 via " + near.Address.String(): 1, "proto 118": 1, "10.244.9.0/24": 1})
}

func TestOnlyAttemptsToReachTheDeadAreForgotten(t *testing.T) {
	host := labtest.New(t).AddHost("n1")
	for port, flow := range []struct{ pod, state string }{{"10.244.1.5", "SYN_SENT"}, {"10.244.1.6", "ESTABLISHED"}, {"10.244.2.5", "SYN_SENT"}} {
		host.Run("sh", "-c", fmt.Sprintf("conntrack -I -p tcp -t 100 --state %s -s 10.244.0.2 -d 10.96.0.9 --sport 4000%[3]d --dport 80 "+
			"-r %[2]s -q 10.244.0.2 --reply-port-src 80 --reply-port-dst 4000%[3]d", flow.state, flow.pod, port))
	}
	host.Do(func() error { return ForgetAttempts(netip.MustParsePrefix("10.244.1.0/24")) })
	wantText(t, host.Run("conntrack", "-L"), map[string]int{"10.244.1.5": 0, "10.244.1.6": 1, "10.244.2.5": 1})
}

func TestPodsPassAPolicyOfDropAndLeaveNoTrace(t *testing.T) {
	labtest.Need(t, "nft", "iptables-nft")
	host := labtest.New(t).AddHost("n1")
	n := testNetwork(t, host)
	forward := func() error { return errors.Join(masquerade(n.Pods), admit(n.Pods)) }
	host.Run("sh", "-c", "iptables-nft -P FORWARD DROP; iptables-nft -A FORWARD -m conntrack --ctstate INVALID -j DROP")
	host.Nft("table inet strict { chain f { type filter hook forward priority 0; policy drop; }; }")
	host.Nft("table inet open { chain f { type filter hook forward priority 0; }; }")
	before := host.Run("nft", "--stateless", "list", "ruleset")
	host.Do(forward)
	handles := host.Run("nft", "--handle", "list", "ruleset")
	host.Do(forward)
	if again := host.Run("nft", "--handle", "list", "ruleset"); again != handles {
		t.Errorf("a second call changes\n%s\ninto\n%s", handles, again)
	}
	wantText(t, handles, map[string]int{"masquerade": 1, `accept comment "drover pods`: 4})
	wantText(t, host.Run("iptables-nft", "-S", "FORWARD"), map[string]int{"DROP\n-A FORWARD -s 10.244.0.0/16": 1, "-d 10.244.0.0/16": 1})

	n.Pods = netip.MustParsePrefix("10.244.0.0/15")
	host.Do(forward)
	wantText(t, host.Run("nft", "list", "ruleset"), map[string]int{"/16": 0, "drover pods 10.244.0.0/15": 5})

	host.Do(removeRules)
	if after := host.Run("nft", "--stateless", "list", "ruleset"); after != before {
		t.Errorf("it leaves\n%s", after)
	}
}

func TestPodsPassTheLegacyTables(t *testing.T) {
	labtest.Need(t, "iptables-legacy")
	if _, err := os.Stat("/proc/net/ip_tables_names"); err != nil {
		t.Skip("this kernel has no legacy tables")
	}
	host := labtest.New(t).AddHost("n1")
	pods := testNetwork(t, host).Pods
	host.Run("iptables-legacy", "-P", "FORWARD", "DROP")
	host.Do(func() error { return errors.Join(admitLegacy(t.Context(), pods), admitLegacy(t.Context(), pods)) })
	wantText(t, host.Run("iptables-legacy", "-S"), map[string]int{"-j ACCEPT": 2})
	host.Do(func() error { return removeLegacy(t.Context(), pods) })
	wantText(t, host.Run("iptables-legacy", "-S"), map[string]int{"-j ACCEPT": 0})
}

func TestTheNetworkGoesFirstAndHasTheUplinksMTU(t *testing.T) {
	host := labtest.New(t).AddHost("n1")
	n := testNetwork(t, host)
	put := func(dir string, names ...string) {
		for _, name := range names {
			if err := os.WriteFile(filepath.Join(dir, name), nil, 0o755); err != nil {
				t.Fatal(err)
			}
		}
	}
	first := func() string {
		entries, _ := os.ReadDir(n.ConfDir)
		text, _ := os.ReadFile(filepath.Join(n.ConfDir, entries[0].Name()))
		return string(text)
	}
	put(n.BinDirs[0], "bridge", "host-local", "loopback")
	put(n.ConfDir, "87-podman-bridge.conflist", "10-containerd-net.conflist")
	host.Do(func() error { return n.Attach(netip.Prefix{}) })
	wantText(t, first(), map[string]int{`"plugins": []`: 1})

	host.Run("ip", "link", "set", "eth0", "mtu", "1400")
	host.Do(func() error { return errors.Join(n.Attach(netip.MustParsePrefix("10.244.7.0/24")), n.Rival()) })
	wantText(t, first(), map[string]int{`"mtu": 1400`: 1, `"subnet": "10.244.7.0/24"`: 1})

	put(n.ConfDir, "10-calico.conflist")
	if err := n.Rival(); err == nil || !strings.Contains(err.Error(), "10-calico.conflist") {
		t.Errorf("a network that is shadowed gives %v", err)
	}
}
