package lab_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// connects reports whether a TCP handshake completes within d.
func connects(from *labtest.Host, to netip.Addr, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	conn, err := from.Dial(ctx, "tcp", netip.AddrPortFrom(to, 80).String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func wantReach(t *testing.T, from, to *labtest.Host) {
	t.Helper()
	for _, ip := range []netip.Addr{to.IP(), to.IP6()} {
		labtest.Eventually(t, from.Name+" to reach "+ip.String(), func() bool { return connects(from, ip, time.Second) })
	}
}

func wantNoReach(t *testing.T, from, to *labtest.Host) {
	t.Helper()
	for _, ip := range []netip.Addr{to.IP(), to.IP6()} {
		if connects(from, ip, 100*time.Millisecond) {
			t.Fatalf("%s reaches %s", from, ip)
		}
	}
}

func hasCarrier(h *labtest.Host) (carrier bool) {
	h.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		carrier = err == nil && link.Attrs().Flags&net.FlagRunning != 0
		return err
	})
	return carrier
}

func servers(t *testing.T) (l *labtest.Lab, a, b, c *labtest.Host) {
	t.Parallel()
	l = labtest.New(t)
	a, b, c = l.AddHost("a"), l.AddHost("b"), l.AddHost("c")
	for _, h := range []*labtest.Host{a, b, c} {
		h.Listen("tcp", ":80")
	}
	return l, a, b, c
}

func TestHostsShareOnlyTheirLAN(t *testing.T) {
	l, a, b, _ := servers(t)
	want := []netip.Addr{netip.MustParseAddr("198.51.100.12"), netip.MustParseAddr("2001:db8::12")}
	if got := b.Addresses(); !slices.Equal(got, want) {
		t.Errorf("addresses = %v, want %v", got, want)
	}
	wantReach(t, a, b)
	for _, ip := range want {
		if got := a.Neighbour(ip); !bytes.Equal(got, b.MAC()) {
			t.Errorf("neighbour %s = %s, want %s", ip, got, b.MAC())
		}
	}
	if got := l.Switch.Addresses(); len(got) > 0 {
		t.Errorf("the switch has addresses: %v", got)
	}
	if _, err := a.Dial(t.Context(), "tcp", "b.invalid:80"); err == nil || !strings.Contains(err.Error(), "no names") {
		t.Errorf("dialling a name: %v", err)
	}
}

func TestUnplugTakesCarrierAndBlockDoesNot(t *testing.T) {
	_, a, b, _ := servers(t)
	b.Block()
	wantNoReach(t, a, b)
	if !hasCarrier(b) {
		t.Error("a blocked host lost its carrier")
	}
	b.Unblock()
	wantReach(t, a, b)
	b.Unplug()
	labtest.Eventually(t, "the carrier to go", func() bool { return !hasCarrier(b) })
	wantNoReach(t, a, b)
	b.Plug()
	wantReach(t, a, b)
}

func TestPartition(t *testing.T) {
	l, a, b, c := servers(t)
	l.Partition([]*labtest.Host{a}, []*labtest.Host{b})
	wantNoReach(t, a, b)
	wantReach(t, c, a)
	wantReach(t, c, b)
	l.Heal()
	wantReach(t, a, b)
}

func TestCutIsOneWay(t *testing.T) {
	l, a, b, _ := servers(t)
	atA, atB := a.Capture(lab.Frame.IsARP), b.Capture(lab.Frame.IsARP)
	l.Cut(a, b)
	labtest.Eventually(t, "a to hear b and answer", func() bool {
		return !connects(b, a.IP(), 100*time.Millisecond) && len(atA.Claims(a.IP())) > 0
	})
	if got := atB.Claims(a.IP()); len(got) > 0 {
		t.Errorf("b heard a %d times", len(got))
	}
}

func TestRouter(t *testing.T) {
	l, a, _, _ := servers(t)
	far := l.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	remote := l.AddHostOn(far, "remote")
	wantNoReach(t, remote, a)
	l.AddRouter("router", l.LAN, far)
	wantReach(t, remote, a)
	remote.PowerOff()
	remote.PowerOn()
	wantReach(t, remote, a)
	if eth1 := a.Connect(far); eth1.Name != "eth1" || !a.Has(netip.MustParseAddr("203.0.113.11")) {
		t.Errorf("%s added; the host has %v", eth1.Name, a.Addresses())
	}
}

func TestPowerCycleForgetsEverything(t *testing.T) {
	l, a, b, _ := servers(t)
	floating := l.LAN.Addr(100)
	b.AddAddress("198.51.100.100/24")
	b.Nft("table inet leftover {}")
	shell := b.Start("sh", "-c", "setsid sleep 600 & wait")
	var children []int
	labtest.Eventually(t, "the daemon", func() bool { children, _ = shell.Children("600"); return len(children) == 1 })
	if got := l.Holders(floating); len(got) != 1 || got[0] != b {
		t.Fatalf("holders = %v", got)
	}
	conn, err := a.Dial(t.Context(), "tcp", "198.51.100.12:80")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	b.PowerOff()
	<-shell.Done()
	if alive(children[0]) {
		t.Error("a daemon survived the power cut")
	}
	_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the peer of a dead host read %v, want silence", err)
	}
	if _, err := b.Host.Start(exec.Command("true")); !errors.Is(err, lab.ErrPoweredOff) {
		t.Errorf("start on a dead host: %v", err)
	}

	b.PowerOn()
	if rules := b.Run("nft", "list", "ruleset"); rules != "" || b.Has(floating) || b.Neighbour(a.IP()) != nil {
		t.Errorf("after a boot: rules %q, addresses %v, neighbour %s", rules, b.Addresses(), b.Neighbour(a.IP()))
	}
	b.Listen("tcp", ":80")
	wantReach(t, a, b)
	if got := a.Neighbour(b.IP()); !bytes.Equal(got, b.MAC()) {
		t.Errorf("MAC after a boot = %s, want %s", got, b.MAC())
	}
}

func TestProgramsSeeTheirHost(t *testing.T) {
	_, a, _, _ := servers(t)
	got := a.Run("cat", "/proc/sys/kernel/hostname", "/etc/resolv.conf")
	if want := "a\nnameserver 127.0.0.1\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if name, _ := os.Hostname(); name == "a" {
		t.Error("the host's name leaked out")
	}
	p := a.Start("sh", "-c", "echo out; echo err >&2; exit 3")
	var exit *exec.ExitError
	if err := p.Wait(t.Context()); !errors.As(err, &exit) || exit.ExitCode() != 3 || p.Log() != "out\nerr\n" {
		t.Errorf("ended with %v and the log %q", err, p.Log())
	}
}

func TestCaptureAndInject(t *testing.T) {
	_, a, b, c := servers(t)
	atA, atB := a.Capture(nil), b.Capture(nil)
	wantReach(t, a, b)
	for _, ip := range []netip.Addr{b.IP(), b.IP6()} {
		labtest.Eventually(t, "a claim of "+ip.String(), func() bool { return len(atA.Claims(ip)) > 0 })
		if got := atA.Claims(ip)[0].Source(); !bytes.Equal(got, b.MAC()) {
			t.Errorf("%s claimed by %s, want %s", ip, got, b.MAC())
		}
	}
	frame := slices.Concat(b.MAC(), c.MAC(), []byte{0x88, 0xb5}, []byte("hello"))
	c.Inject(frame)
	labtest.Eventually(t, "the injected frame", func() bool {
		return slices.ContainsFunc(atB.Frames(), func(f lab.Frame) bool { return bytes.Equal(f.Data, frame) })
	})
}

// alive reports whether a process still has its namespaces, which a zombie has not.
func alive(pid int) bool {
	_, err := os.Stat("/proc/" + strconv.Itoa(pid) + "/ns/net")
	return err == nil
}

func TestSolicitListsEveryHostThatAnswers(t *testing.T) {
	l, a, b, c := servers(t)
	for _, prefix := range []string{"198.51.100.100/24", "2001:db8::100/64"} {
		var want []*lab.Host
		for _, next := range []*labtest.Host{b, c} {
			next.AddAddress(prefix)
			want = append(want, next.Host)
			labtest.Eventually(t, next.Name+" to answer for "+prefix, func() bool {
				got, err := a.Solicit(netip.MustParsePrefix(prefix).Addr())
				return err == nil && slices.Equal(got, want)
			})
		}
	}
	if got, err := a.Solicit(l.LAN.Addr(101)); err != nil || len(got) > 0 {
		t.Errorf("a free address: %v, %v", got, err)
	}
}

// With no socket open on it, a host's namespace goes while PowerOff still works.
func TestIdleHostSurvivesManyPowerCycles(t *testing.T) {
	l, a, _, _ := servers(t)
	idle := l.AddHost("idle")
	for range 20 {
		idle.PowerOff()
		idle.PowerOn()
	}
	wantReach(t, idle, a)
}
