package vrrp

import (
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "40") // the tests in the lab mostly wait for timers
	m.Run()
}

// node is a speaker on a host in the lab, and what the election has told it.
type node struct {
	*Speaker
	host *labtest.Host
	duty address.Duty
	told atomic.Pointer[state] // as of the last Changed
}

// Activate puts the node in charge. With inherit, the cluster was master.
func (n *node) Activate(inherit bool) {
	n.duty.View = election.View{Role: election.Holding, Inherited: inherit}
	n.Announce(n.duty)
}

// Deactivate leaves the address to no member, or else to another.
func (n *node) Deactivate(resign bool) {
	n.duty.View = election.View{Role: election.Standby, Holder: 1}
	if resign {
		n.duty.Holder = 0
	}
	n.Announce(n.duty)
}

func (n *node) SetLink(index int, v4, v6 netip.Addr) {
	n.duty.State.Adverts = address.Adverts{Index: index, V4: v4, V6: v6}
	n.Announce(n.duty)
}

func (n *node) State() state { return n.update(func(time.Time) {}).state }

func (n *node) Warnings() notice.Warnings { return n.update(func(time.Time) {}).warnings }

func startNode(t *testing.T, host *labtest.Host, vrrp config.VRRP, ips ...netip.Addr) *node {
	n := &node{host: host}
	n.told.Store(&state{})
	var run func()
	n.Speaker = NewSpeaker(address.Services{
		Log:     slog.New(slog.DiscardHandler),
		Changed: func() { n.told.Store(new(n.State())) },
		Event:   func(_ notice.Kind, _, message string) { t.Log(host.Name, message) },
		Go:      func(work func()) { run = work },
	}, config.Address{Name: "api", IPs: ips, VRRP: &vrrp})
	host.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		source6 := host.IP6()
		addrs, err := eth0.Addrs()
		for _, a := range addrs {
			if ip := netip.MustParsePrefix(a.String()).Addr(); vrrp.Multicast && ip.Is6() && ip.IsLinkLocalUnicast() {
				source6 = ip
			}
		}
		n.SetLink(eth0.Index, host.IP(), source6)
		return err
	})
	done := make(chan error)
	go func() {
		done <- host.Host.Do(func() error {
			run() // it opens its sockets itself
			return nil
		})
	}()
	t.Cleanup(func() {
		n.Close(false)
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return n
}

func (n *node) master() bool { return n.told.Load().Master }

func (n *node) warns(code notice.Code, about netip.Addr) bool {
	for _, w := range n.Warnings() {
		if w.Code == code && strings.Contains(w.Message, about.String()) {
			return true
		}
	}
	return false
}

// keepalived is the real program on a host in the lab.
type keepalived struct {
	*lab.Process
	host *labtest.Host
	ips  []netip.Addr
}

// startKeepalived runs an instance for each IP version.
func startKeepalived(t *testing.T, host *labtest.Host, vrrp config.VRRP, ips ...netip.Addr) *keepalived {
	t.Helper()
	var conf strings.Builder
	for f, own := range []netip.Addr{host.IP(), host.IP6()} {
		lines := func(addrs []netip.Addr) (text string) {
			for _, a := range addrs {
				if familyOf(a) == family(f) && a != own {
					text += a.String() + "\n"
				}
			}
			return text
		}
		if lines(ips) == "" {
			continue
		}
		fmt.Fprintf(&conf, "vrrp_instance v%d {\ninterface eth0\nvirtual_router_id %d\nversion %d\npriority %d\nadvert_int %g\n",
			f, vrrp.ID, vrrp.Version, vrrp.Priority, vrrp.Interval.Seconds())
		if vrrp.Password != "" {
			fmt.Fprintf(&conf, "authentication {\nauth_type PASS\nauth_pass %s\n}\n", vrrp.Password)
		}
		if !vrrp.Multicast {
			fmt.Fprintf(&conf, "unicast_src_ip %s\ncheck_unicast_src\nunicast_peer {\n%s}\n", own, lines(vrrp.Peers))
		}
		fmt.Fprintf(&conf, "virtual_ipaddress {\n%s}\n}\n", lines(ips))
	}
	dir := t.TempDir()
	file := filepath.Join(dir, "keepalived.conf")
	if err := os.WriteFile(file, []byte(conf.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	process := host.Start("keepalived", "--dont-fork", "--log-console", "--no-syslog", "--log-detail", "--vrrp",
		"--use-file", file, "--pid", filepath.Join(dir, "pid"), "--vrrp_pid", filepath.Join(dir, "vrrp.pid"))
	return &keepalived{process, host, ips}
}

func (k *keepalived) holds() bool { return all(k.ips, k.host.Has) }

func (k *keepalived) yields() bool { return !slices.ContainsFunc(k.ips, k.host.Has) }

// rejected matches what keepalived logs when it drops or doubts an advert.
var rejected = regexp.MustCompile(`(?im)^.*(invalid|mismatch|wrong|bogus|ignoring received|dropping|unexpected|not present|not a unicast|received an? .*passwd).*$`)

// variant is one form of the protocol.
type variant struct {
	name string
	config.VRRP
	ips []netip.Addr
}

var (
	vip4 = netip.MustParseAddr("198.51.100.100")
	vip6 = netip.MustParseAddr("2001:db8::100")
)

// fast is short, yet long enough for keepalived on a saturated machine.
const fast = 500 * time.Millisecond

func variants() (all []variant) {
	for _, v := range []variant{
		{"v2", config.VRRP{Version: 2, Interval: time.Second}, []netip.Addr{vip4}},
		{"v2-password", config.VRRP{Version: 2, Interval: time.Second, Password: "s3cret"}, []netip.Addr{vip4, vip4.Next()}},
		{"v3-ipv4", config.VRRP{Version: 3, Interval: fast}, []netip.Addr{vip4}},
		{"v3-ipv6", config.VRRP{Version: 3, Interval: fast}, []netip.Addr{vip6}},
		{"v3-both", config.VRRP{Version: 3, Interval: fast}, []netip.Addr{vip4, vip6}},
	} {
		v.ID, v.Priority, v.Preempt = 51, 100, true
		multicast := v
		multicast.name, multicast.Multicast = v.name+"-multicast", true
		v.name += "-unicast"
		all = append(all, multicast, v)
	}
	return all
}

// duel is the cluster, of two nodes, and one keepalived. Its host is between
// theirs, so that it loses a tie to one and wins it against the other.
type duel struct {
	t         *testing.T
	lab       *labtest.Lab
	variant   variant
	low, high *node
	host      *labtest.Host
	rival     *keepalived
	stalled   func() time.Duration
}

// forEachVariant plays all at once; each spends its time waiting.
func forEachVariant(t *testing.T, play func(*duel)) {
	t.Parallel()
	labtest.Need(t, "keepalived")
	for _, v := range variants() {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			for spoiled, round := true, 1; spoiled && round <= 3; round++ {
				t.Run(fmt.Sprint("round ", round), func(t *testing.T) {
					defer func() { spoiled = t.Skipped() }()
					d := newDuel(t, v)
					play(d)
					if lines := rejected.FindAllString(d.rival.Log(), 5); lines != nil {
						t.Errorf("keepalived complains: %q", lines)
					}
					if w := append(d.low.Warnings(), d.high.Warnings()...); len(w) > 0 {
						t.Errorf("warnings: %v", w)
					}
				})
			}
		})
	}
}

// watchStalls returns a function that tells the longest time for which this
// process, and so every speaker, has not run.
func watchStalls(t *testing.T) func() time.Duration {
	var mu sync.Mutex
	last, longest := time.Now(), time.Duration(0)
	look := func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		last, longest = time.Now(), max(longest, time.Since(last))
		return longest
	}
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(fast / 5) {
			look()
		}
	}()
	return look
}

// excuse ends a round whose surprise a stall explains: keepalived is right to
// replace a master that has been silent.
func (d *duel) excuse() {
	if stall := d.stalled(); stall > d.variant.Interval {
		d.t.Skipf("SKIPPED: the machine stalled this process for %s", stall)
	}
}

func newDuel(t *testing.T, v variant) *duel {
	l := labtest.New(t)
	hosts := []*labtest.Host{l.AddHost("low"), l.AddHost("keepalived"), l.AddHost("high")}
	for _, h := range hosts {
		for _, own := range []netip.Addr{h.IP(), h.IP6()} {
			if !v.Multicast && slices.ContainsFunc(v.ips, func(ip netip.Addr) bool { return ip.Is4() == own.Is4() }) {
				v.Peers = append(v.Peers, own)
			}
		}
	}
	// SetMembers is never called: the nodes must know each other by their adverts.
	return &duel{
		t: t, lab: l, variant: v, host: hosts[1], stalled: watchStalls(t),
		low: startNode(t, hosts[0], v.VRRP, v.ips...), high: startNode(t, hosts[2], v.VRRP, v.ips...),
	}
}

func (d *duel) startRival(priority uint8) {
	vrrp := d.variant.VRRP
	vrrp.Priority = priority
	d.rival = startKeepalived(d.t, d.host, vrrp, d.variant.ips...)
}

func (d *duel) awaitCluster(n *node) {
	d.t.Helper()
	labtest.Eventually(d.t, n.host.Name+" to be the one master", func() bool {
		return n.master() && (d.rival == nil || d.rival.yields()) && !d.low.State().Rival.IsValid() && !d.high.State().Rival.IsValid()
	})
}

func (d *duel) awaitRival() {
	d.t.Helper()
	labtest.Eventually(d.t, "keepalived to be the one master", func() bool {
		return d.low.told.Load().Rival.IsValid() && d.high.told.Load().Rival.IsValid() && !d.low.master() && !d.high.master() && d.rival.holds()
	})
}

// holdsOut checks that nothing changes for longer than a down interval.
func (d *duel) holdsOut(what string, ok func() bool) {
	d.t.Helper()
	labtest.Consistently(d.t, 4*d.variant.Interval+fast, what, func() bool {
		if ok() {
			return true
		}
		d.excuse()
		return false
	})
}

// splitAndHeal makes both sides master, and lets them meet.
func (d *duel) splitAndHeal(n *node) {
	d.t.Helper()
	d.lab.Partition([]*labtest.Host{d.low.host, d.high.host}, []*labtest.Host{d.host})
	labtest.Eventually(d.t, "two masters", func() bool { return n.master() && d.rival.holds() })
	d.lab.Heal()
}

func (d *duel) logs(text string) {
	d.t.Helper()
	labtest.Eventually(d.t, "keepalived to log "+text, func() bool {
		if strings.Contains(d.rival.Log(), text) {
			return true
		}
		d.excuse()
		return false
	})
}
