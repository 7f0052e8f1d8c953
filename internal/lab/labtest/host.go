package labtest

import (
	"context"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"drover/internal/lab"
)

// Host is a lab.Host that fails the test in place of returning an error.
type Host struct {
	*lab.Host

	t testing.TB
}

// Do runs fn in the host's network; goroutines that fn starts are outside it.
func (h *Host) Do(fn func() error) { h.t.Helper(); check(h.t, h.Host.Do(fn)) }

// Unplug pulls the host's cables.
func (h *Host) Unplug() { h.t.Helper(); check(h.t, h.Host.Unplug()) }

// Plug undoes Unplug.
func (h *Host) Plug() { h.t.Helper(); check(h.t, h.Host.Plug()) }

// Block loses all the host's frames, while its carrier stays.
func (h *Host) Block() { h.t.Helper(); check(h.t, h.Host.Block()) }

// Unblock undoes Block.
func (h *Host) Unblock() { h.t.Helper(); check(h.t, h.Host.Unblock()) }

// PowerOff stops the host dead.
func (h *Host) PowerOff() { h.t.Helper(); check(h.t, h.Host.PowerOff()) }

// PowerOn boots the host, with no programs.
func (h *Host) PowerOn() { h.t.Helper(); check(h.t, h.Host.PowerOn()) }

// SetHostname changes the name that the host's programs see.
func (h *Host) SetHostname(name string) { h.t.Helper(); check(h.t, h.Host.SetHostname(name)) }

// Renumber gives a host that is off other addresses.
func (h *Host) Renumber(number uint8) { h.t.Helper(); check(h.t, h.Host.Renumber(number)) }

// Sysctl sets a key such as "net/ipv4/conf/all/rp_filter".
func (h *Host) Sysctl(key, value string) { h.t.Helper(); check(h.t, h.Host.Sysctl(key, value)) }

// Inject sends a whole Ethernet frame from eth0.
func (h *Host) Inject(frame []byte) { h.t.Helper(); check(h.t, h.Host.Inject(frame)) }

// Connect gives the host one more interface.
func (h *Host) Connect(lan *lab.LAN) *lab.Interface {
	h.t.Helper()
	i, err := h.Host.Connect(lan)
	check(h.t, err)
	return i
}

// AddAddress puts a prefix such as "198.51.100.100/24" on eth0.
func (h *Host) AddAddress(prefix string) {
	h.t.Helper()
	check(h.t, h.Host.AddAddress(netip.MustParsePrefix(prefix)))
}

// RemoveAddress takes an address off eth0.
func (h *Host) RemoveAddress(ip netip.Addr) { h.t.Helper(); check(h.t, h.Host.RemoveAddress(ip)) }

// Addresses lists the host's addresses, except loopback and link-local ones.
func (h *Host) Addresses() []netip.Addr {
	h.t.Helper()
	ips, err := h.Host.Addresses()
	check(h.t, err)
	return ips
}

// Has reports whether ip is on one of the host's interfaces.
func (h *Host) Has(ip netip.Addr) bool {
	h.t.Helper()
	return slices.Contains(h.Addresses(), ip)
}

// Neighbour is the MAC that the host's cache has for ip, or nil.
func (h *Host) Neighbour(ip netip.Addr) net.HardwareAddr {
	h.t.Helper()
	mac, err := h.Host.Neighbour(ip)
	check(h.t, err)
	return mac
}

// Listen opens a listener that is closed when the test ends.
func (h *Host) Listen(network, address string) net.Listener {
	h.t.Helper()
	listener, err := h.Host.Listen(network, address)
	check(h.t, err)
	h.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenPacket opens a socket that is closed when the test ends.
func (h *Host) ListenPacket(network, address string) net.PacketConn {
	h.t.Helper()
	conn, err := h.Host.ListenPacket(network, address)
	check(h.t, err)
	h.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Capture records the frames on eth0 that keep accepts, or all if it is nil,
// until the test ends.
func (h *Host) Capture(keep func(lab.Frame) bool) *lab.Capture {
	h.t.Helper()
	c, err := h.Host.Capture(keep)
	check(h.t, err)
	h.t.Cleanup(func() { _ = c.Close() })
	return c
}

// Start starts a program on the host.
func (h *Host) Start(program string, args ...string) *lab.Process {
	h.t.Helper()
	Need(h.t, program)
	p, err := h.Host.Start(exec.Command(program, args...))
	check(h.t, err)
	return p
}

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(program string, args ...string) string {
	h.t.Helper()
	return h.run("", program, args...)
}

// Nft loads a ruleset with the real nft. On the switch, use the bridge family,
// with a host's name for its port (iifname "n1"), and leave the table "lab" alone.
func (h *Host) Nft(ruleset string) {
	h.t.Helper()
	h.run(ruleset+"\n", "nft", "-f", "-")
}

func (h *Host) run(stdin, program string, args ...string) string {
	h.t.Helper()
	Need(h.t, program)
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := h.Host.Run(cmd)
	check(h.t, err)
	return out
}
