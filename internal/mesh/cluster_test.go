package mesh

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

const allThree = "n1@11 n2@12 n3@13"

func TestListedNodesMeet(t *testing.T) {
	_, n := newNodes(t, 3)
	n[1].spec.Labels = config.Labels{"zone": "flag"}
	each(n, func(n *node) {
		n.spec.Config.Labels = config.LabelRules{{Pattern: "n*", Labels: config.Labels{"zone": "a", "role": "control"}}}
		n.start()
	})
	await(allThree, n...)
	r := n[0].report()
	if got := r.Members[1]; !maps.Equal(got.Labels, config.Labels{"zone": "flag", "role": "control"}) || got.Version != "v1" {
		t.Errorf("n2 is %+v", got)
	}
	if !slices.Equal(r.Seeds, []netip.Addr{n[1].IP(), n[2].IP()}) || len(r.Warnings) > 0 {
		t.Errorf("seeds %v, warnings %v", r.Seeds, r.Warnings)
	}
	n[0].deliver(n[2], bytes.Repeat([]byte{7}, MaxPayload))

	// A node that is back at once, with other flags.
	n[1].stop()
	n[1].spec.Labels = nil
	n[1].start()
	if got := describe(n[1].report().AtStart); got != "n1@11! n2@12 n3@13!" {
		t.Errorf("before Run, a restarted node lists %s", got)
	}
	await(allThree, n...)
	labtest.Eventually(t, "the new labels", func() bool { return n[0].report().Members[1].Labels["zone"] == "a" })

	// New ports.
	each(n, func(n *node) { n.spec.Config.Ports += 100; do(n, "Configure", n.spec.Config) })
	labtest.Eventually(t, "the old port to close", func() bool {
		conn, err := n[1].Dial(context.Background(), "tcp", n[0].IP().String()+":7641")
		return err != nil || conn.Close() != nil
	})
	n[0].deliver(n[2], []byte("on the new port"))
	await(allThree, n...)
	each(n, (*node).stop)
}

func TestDeadNodeIsRememberedUntilForgotten(t *testing.T) {
	_, n := newNodes(t, 3)
	each(n, (*node).start)
	await(allThree, n...)
	id := n[2].report().Self.ID
	do(n[0], "Forget", id)
	await(allThree, n[0])

	n[2].PowerOff()
	await("n1@11 n2@12 n3@13!", n[0])
	await("n1@11 n2@12 n3@13!", n[1])
	do(n[0], "Forget", id)
	n[0].stop()
	n[0].start()
	await("n1@11 n2@12", n[0])
}

func TestPartitionHeals(t *testing.T) {
	l, n := newNodes(t, 3)
	each(n, func(n *node) { byCount(n); n.start() })
	await(allThree, n...)
	l.Partition([]*labtest.Host{n[0].Host}, []*labtest.Host{n[1].Host, n[2].Host})
	await("n1@11 n2@12! n3@13!", n[0])
	await("n1@11! n2@12 n3@13", n[1:]...)
	l.Heal()
	await(allThree, n...)
}

func TestDiscoveryFindsTheSharedLAN(t *testing.T) {
	l, n := newNodes(t, 2)
	shared := l.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	// The first interface of each leads to no other node, like a VM's NAT.
	for i, subnet := range []string{"192.168.1.0/24", "192.168.2.0/24"} {
		n[i].Host = l.AddHostOn(l.AddLAN(subnet, fmt.Sprintf("2001:db8:%d::/64", i+2)), fmt.Sprint("m", i+1))
		n[i].Connect(shared)
		byCount(n[i])
		n[i].start()
	}
	await("m1@203.0.113.13 m2@203.0.113.14", n...)
}

func TestABlankNodeFindsTheOthersBeforeItRuns(t *testing.T) {
	_, n := newNodes(t, 3)
	for _, each := range n {
		byCount(each)
	}
	n[0].start()
	n[1].start()
	await("n1@11 n2@12", n[0], n[1])
	n[2].spec.Listens = 5 * time.Second
	n[2].start()
	found := n[2].report().Nearby
	if !slices.Contains(found, n[0].IP()) || !slices.Contains(found, n[1].IP()) {
		t.Errorf("it finds %v", found)
	}
	await("n1@11 n2@12 n3@13", n...)
}

func TestUnlistedNodeJoinsThroughARouter(t *testing.T) {
	l, n := newNodes(t, 1)
	far := l.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	l.AddRouter("router", l.LAN, far)
	joiner := &node{Host: l.AddHostOn(l.AddLAN("192.168.1.0/24", "2001:db8:2::/64"), "far"), t: t, spec: n[0].spec}
	joiner.spec.Dir = joiner.Dir()
	towardsSeed := joiner.Connect(far)
	joiner.Run("ip", "route", "add", "default", "via", "192.168.1.1")
	joiner.Run("ip", "route", "add", "198.51.100.0/24", "via", "203.0.113.1")
	n[0].start()
	joiner.start()
	await("far@"+towardsSeed.IP().String()+" n1@11", n[0], joiner)
}

func TestIPv6Only(t *testing.T) {
	_, n := newNodes(t, 3)
	for _, n := range n {
		n.RemoveAddress(n.IP())
		byCount(n)
	}
	n[2].spec.Config.Nodes.Seeds = []string{n[0].IP6().String()} // joins unlisted
	each(n, (*node).start)
	await("n1@2001:db8::11 n2@2001:db8::12 n3@2001:db8::13", n...)
	n[2].deliver(n[1], bytes.Repeat([]byte{6}, 4096))
}

func TestNamesThatResolveLate(t *testing.T) {
	_, n := newNodes(t, 2)
	each(n, func(n *node) { n.spec.Config.Nodes.Seeds = []string{"n1.lab.example", "n2.lab.example"}; n.start() })
	n[0].awaitWarning(notice.NodeUnresolved)
	hosts := fmt.Sprintf("127.0.1.1 n1.lab.example\n%s n2.lab.example\n%s n2.lab.example\n", n[1].IP(), n[1].IP6())
	if err := os.WriteFile(n[0].Etc("hosts"), []byte(hosts), 0o644); err != nil {
		t.Fatal(err)
	}
	await("n1@11 n2@12", n...)
	labtest.Eventually(t, "the warning to go", func() bool { return n[0].warning(notice.NodeUnresolved) == "" })
	if got := n[0].report().Seeds; !slices.Equal(got, []netip.Addr{n[1].IP()}) {
		t.Errorf("seeds %v", got)
	}
}

func TestAddressComesLateAndNeverFloats(t *testing.T) {
	_, n := newNodes(t, 2)
	floating := netip.MustParseAddr("198.51.100.5")
	n[1].RemoveAddress(n[1].IP())
	n[1].RemoveAddress(n[1].IP6())
	n[1].AddAddress("198.51.100.5/24")
	n[1].Run("ip", "link", "add", "docker0", "up", "type", "bridge")
	n[1].Run("ip", "address", "add", "172.17.0.1/16", "dev", "docker0")
	each(n, func(n *node) {
		byCount(n)
		n.spec.Config.Addresses = []config.Address{{Name: "api", IPs: []netip.Addr{floating}}}
		n.start()
	})
	n[1].awaitWarning(notice.NoAddress)
	if got := n[1].report().Self.Addr; got.IsValid() {
		t.Fatalf("n2 took %s", got)
	}
	fromFloating := n[0].Capture(func(f lab.Frame) bool {
		return f.EtherType() == unix.ETH_P_IP && bytes.Equal(f.Payload()[12:16], floating.AsSlice())
	})
	n[1].AddAddress("198.51.100.12/24")
	await("n1@11 n2@12", n...)
	if frames := fromFloating.Frames(); len(frames) > 0 || n[1].warning(notice.NoAddress) != "" {
		t.Errorf("%d packets came from the floating address; warnings %v", len(frames), n[1].report().Warnings)
	}
}

func TestAddressesSwapAndThenAllChange(t *testing.T) {
	_, n := newNodes(t, 3)
	each(n, func(n *node) { byCount(n); n.RemoveAddress(n.IP6()); n.start() })
	await(allThree, n...)
	renumber := func(numbers ...int) {
		each(n[:len(numbers)], func(n *node) { n.RemoveAddress(n.Addresses()[0]) })
		for i, number := range numbers {
			n[i].AddAddress(fmt.Sprintf("198.51.100.%d/24", number))
		}
		each(n, func(n *node) { n.Run("ip", "neighbour", "flush", "all") }) // as a DHCP client's announcement does
	}
	renumber(12, 11)
	await("n1@12 n2@11 n3@13", n...)
	renumber(21, 22, 23)
	await("n1@21 n2@22 n3@23", n...)
	each(n, func(n *node) {
		if w := n.report().Warnings; len(w) > 0 {
			t.Errorf("%s warns: %v", n.Name, w)
		}
	})
}

func TestClonedHostName(t *testing.T) {
	_, n := newNodes(t, 3)
	n[1].SetHostname("n1")
	each(n, (*node).start)
	twins := []string{"n1" + suffix(n[0].report().Self.ID) + "@11", "n1" + suffix(n[1].report().Self.ID) + "@12"}
	slices.Sort(twins)
	await(strings.Join(twins, " ")+" n3@13", n...)
	each(n, func(c *node) { c.awaitWarning(notice.DuplicateName, n[0].IP(), n[1].IP()) })

	n[1].stop()
	n[1].SetHostname("n2")
	n[1].start()
	await(allThree, n...)
}

func TestClonedDataFolder(t *testing.T) {
	_, n := newNodes(t, 3)
	must(LoadIdentity(n[0].spec.Dir))
	if err := os.CopyFS(n[1].spec.Dir, os.DirFS(n[0].spec.Dir)); err != nil {
		t.Fatal(err)
	}
	each(n, (*node).start)
	each(n, func(c *node) { c.awaitWarning(notice.DuplicateID, n[0].IP(), n[1].IP()) })
	await("n1@11 n3@13", n[0], n[2])

	n[1].stop()
	if err := os.RemoveAll(n[1].spec.Dir); err != nil {
		t.Fatal(err)
	}
	n[1].start()
	await(allThree, n...)
	labtest.Eventually(t, "the warning to go", func() bool { return n[0].warning(notice.DuplicateID)+n[2].warning(notice.DuplicateID) == "" })
}

func TestStrangersAreReported(t *testing.T) {
	for name, setUp := range map[string]func(*node){"list": func(*node) {}, "count": byCount} {
		t.Run(name, func(t *testing.T) {
			_, n := newNodes(t, 4)
			n[2].spec.Secret = strings.ToUpper(testSecret)
			n[3].spec.Config.Cluster = "other"
			each(n, func(n *node) { setUp(n); n.start() })
			n[0].awaitWarning(notice.WrongSecret, n[2].IP())
			n[0].awaitWarning(notice.OtherCluster, n[3].IP())
			n[2].awaitWarning(notice.WrongSecret, n[0].IP(), n[1].IP())
			await("n1@11 n2@12", n[:2]...)
			await("n3@13", n[2])
			await("n4@14", n[3])
		})
	}
}

func TestGossipStreamsFiltered(t *testing.T) {
	_, n := newNodes(t, 2)
	n[0].Nft("table inet wall { chain in { type filter hook input priority 0; tcp dport 7641 drop; tcp sport 7641 drop; }; }")
	each(n, (*node).start)
	n[1].deliver(n[0], []byte("to a node that gossip never met"))
	labtest.Eventually(t, "an observed node to be listed", func() bool {
		do(n[0], "Observe", n[1].report().Self)
		return describe(n[0].report().Members) == "n1@11 n2@12"
	})
	await("n1@11 n2@12!", n[0])
	n[0].Nft("flush ruleset")
	await("n1@11 n2@12", n...)
}

func TestBusyPortAndBrokenDiskStopNothing(t *testing.T) {
	_, n := newNodes(t, 2)
	squatter := n[0].Listen("tcp", ":7641")
	if err := os.MkdirAll(filepath.Join(n[0].spec.Dir, memoryFile, "in the way"), 0o700); err != nil {
		t.Fatal(err)
	}
	n[0].start()
	n[0].awaitWarning(notice.GossipPort)
	_ = squatter.Close()
	n[1].start()
	await("n1@11 n2@12", n...)
	n[0].awaitWarning(notice.MembersNotSaved)
	if w := n[0].warning(notice.GossipPort); w != "" {
		t.Error(w)
	}
}

func TestDamagedAndReplayedPacketsDoNoHarm(t *testing.T) {
	l, n := newNodes(t, 2)
	outsider := l.AddHost("outsider")
	const udpHeader = 8
	capture := n[0].Capture(func(f lab.Frame) bool {
		protocol, payload := f.IP()
		return protocol == unix.IPPROTO_UDP && bytes.HasPrefix(payload[udpHeader:], []byte(envelopeMagic))
	})
	each(n, func(n *node) { byCount(n); n.start() })
	await("n1@11 n2@12", n...)
	labtest.Eventually(t, "some traffic", func() bool { return len(capture.Frames()) > 10 })

	conn, random := outsider.ListenPacket("udp", ":0"), rand.New(rand.NewPCG(1, 2))
	for _, frame := range capture.Frames()[:10] {
		_, payload := frame.IP()
		for round := range 20 {
			datagram := slices.Clone(payload[udpHeader:])
			at := random.IntN(len(datagram))
			switch round % 3 {
			case 1:
				datagram[at] ^= 1 << random.IntN(8)
			case 2:
				datagram = datagram[:at]
			}
			must(conn.WriteTo(datagram, &net.UDPAddr{IP: n[0].IP().AsSlice(), Port: 7641 + round%2}))
		}
	}
	for i := range 2 * maxHandshakes { // some say nonsense, and some nothing
		stream := must(outsider.Dial(context.Background(), "tcp", n[0].IP().String()+":7641"))
		t.Cleanup(func() { _ = stream.Close() })
		_, _ = stream.Write(bytes.Repeat([]byte{byte(i)}, i%2*100))
	}
	n[1].stop()
	n[1].start()
	await("n1@11 n2@12", n...)
	if r := n[0].report(); !slices.Equal(r.Seeds, []netip.Addr{n[1].IP()}) || len(r.Packets) > 0 {
		t.Errorf("seeds %v, packets %q", r.Seeds, r.Packets)
	}
}
