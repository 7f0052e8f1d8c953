package e2e

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// serviceLAN is a cluster that talks on one network and has its floating IP on another.
type serviceLAN struct {
	*herd
	ip      netip.Addr
	lan     *lab.LAN
	links   map[*node]*lab.Interface
	outside *labtest.Host
}

func prepareServiceLAN(t *testing.T, size int, ip string) serviceLAN {
	t.Helper()
	h := prepare(t, plan{size: size, config: strings.Replace(oneAddress, front.String(), `"`+ip+`"`, 1)})
	s := serviceLAN{herd: h, ip: netip.MustParseAddr(ip), lan: h.AddLAN("203.0.113.0/24", "2001:db8:1::/64"), links: map[*node]*lab.Interface{}}
	for _, n := range h.nodes {
		s.links[n] = n.Connect(s.lan)
	}
	s.outside = h.AddHostOn(s.lan, "outside")
	return s
}

// servedBy waits until the client on the service network is served by one of the nodes.
func (s serviceLAN) servedBy(among ...*node) (holder *node) {
	s.t.Helper()
	labtest.Eventually(s.t, "a holder that the client reaches", func() bool {
		hosts, _ := s.outside.Solicit(s.ip)
		for _, n := range among {
			if len(hosts) == 1 && hosts[0].Name == n.Name {
				holder = n
			}
		}
		return holder != nil
	})
	s.served(s.from(s.outside, s.ip))
	return holder
}

func TestAddressLeavesALinkThatCarriesNothing(t *testing.T) {
	for _, ip := range []string{"203.0.113.100", "2001:db8:1::100"} {
		t.Run(ip, func(t *testing.T) {
			s := prepareServiceLAN(t, 2, ip)
			s.start()
			old := s.servedBy(s.nodes...)
			must(t, s.links[old].Block())
			next := s.servedBy(s.except(old)...)
			s.warns(next, "link-faulty")
			old.awaitRelease(s.ip)
		})
	}
}

func TestAddressLeavesAHolderThatItsClientNoLongerReaches(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	h.served(h.from(h.client, front))
	labtest.Eventually(t, "the holder to ask its client", func() bool { return h.client.Neighbour(old.IP()) != nil })
	h.Cut(h.client, old.Host)
	next := h.successor(old)
	next.awaitUnfit(old, h.client.IP().String()+" does not answer it")
}

func TestStandbyWithADeadLinkTakesNothing(t *testing.T) {
	s := prepareServiceLAN(t, 3, "203.0.113.100")
	s.start()
	holder := s.servedBy(s.nodes...)
	s.settle()
	dead, sound := s.except(holder)[0], s.except(holder)[1]
	noneLost := s.load(s.from(s.outside, s.ip))
	must(t, s.links[dead].Block())
	holder.awaitUnfit(dead, "has a carrier, but")
	noneLost()

	holder.PowerOff()
	s.servedBy(sound)
	if dead.Has(s.ip) {
		t.Errorf("%s has the address", dead)
	}
}

func TestAddressLeavesAHolderThatAloneLosesTheGateway(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	remote, router := h.remote()
	h.start()
	h.settle()
	old := h.holder(front)
	h.served(h.from(remote, front))
	h.Cut(router, old.Host)
	next := h.holder(front, h.except(old)...)
	h.served(h.from(remote, front))
	next.awaitUnfit(old, router.IP().String()+" does not answer it")
}

func TestGatewayThatIsDownForAllMovesNothing(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	_, router := h.remote()
	h.start()
	h.settle()
	unnoticed := h.calm()
	router.Block()
	h.warns(h.nodes[0], "gateway-unreachable")
	time.Sleep(aWhile)
	router.Unblock()
	time.Sleep(aWhile)
	unnoticed()
}

func TestThirdNodeBringsTwoHoldersDownToOne(t *testing.T) {
	h := running(t, oneAddress)
	trustCache(h.client)
	h.served(h.from(h.client, front)) // it hears both holders, and follows the last to announce
	senior, junior, third := h.roles()
	h.Partition([]*labtest.Host{senior.Host, h.observer}, hostsOf(junior, third))
	labtest.Eventually(t, "a second holder", func() bool { return junior.Has(front) || third.Has(front) })
	if third.Has(front) {
		junior = third
	}
	for n, other := range map[*node]*node{senior: junior, junior: senior} {
		n.Nft("table inet filter { chain input { type filter hook input priority 0; ip saddr " + other.IP().String() + " drop; }; }")
	}
	h.Heal()
	h.awaitCache(h.client, front, h.holder(front))
}

func TestNATRuleOnEveryNodeIsNamedAndMovesNothing(t *testing.T) {
	h := running(t, oneAddress)
	holder, clean, _ := h.roles()
	unmoved := h.pin()
	for _, n := range append(h.except(holder), holder) {
		n.Nft(`table ip ports {
			chain hostports { tcp dport 80 dnat to ` + h.web.IP().String() + `:9 comment "ingress"; }
			chain prerouting { type nat hook prerouting priority dstnat; fib daddr type local jump hostports; }
			chain output { type nat hook output priority -100; fib daddr type local jump hostports; }
		}`)
	}
	h.warns(holder, "moves-stopped")
	h.warns(holder, "ingress")
	time.Sleep(aWhile)
	unmoved()

	clean.Nft("delete table ip ports")
	h.servedThrough(h.holder(front, clean), h.from(h.client, front))
}
