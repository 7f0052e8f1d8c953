package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ErrPoweredOff is returned when a host is asked for something while it is off.
var ErrPoweredOff = errors.New("the host is powered off")

// maxNameLen leaves room for ".N" in the kernel's 15 bytes for a port's name.
const maxNameLen = 13

// Host is one machine in the lab.
type Host struct {
	Name string

	lab     *Lab
	machine atomic.Pointer[machine] // nil while powered off

	// Guarded by lab.mu.
	hostname   string
	number     uint8
	forwards   bool
	interfaces []*Interface
}

func newHost(l *Lab, name string, number int) (*Host, error) {
	if name == "" || len(name) > maxNameLen || strings.ContainsAny(name, "/.: ") {
		return nil, fmt.Errorf("host name %q: want 1 to %d letters, digits or hyphens", name, maxNameLen)
	}
	if number >= 100 {
		return nil, errors.New("the lab is full: addresses from 100 up are kept free to float")
	}
	h := &Host{Name: name, lab: l, hostname: name, number: uint8(number)}
	if err := os.MkdirAll(h.Etc(""), 0o755); err != nil {
		return nil, err
	}
	for file, text := range map[string]string{
		"resolv.conf": "nameserver 127.0.0.1\n",
		"hosts":       "127.0.0.1 localhost\n::1 localhost\n",
		// Other sources ask daemons outside the lab, through sockets in /run.
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	} {
		if err := os.WriteFile(h.Etc(file), []byte(text), 0o644); err != nil {
			return nil, err
		}
	}
	return h, h.boot()
}

func (h *Host) String() string { return h.Name }

// Dir is a folder for the host's files. It holds the logs and outlasts a loss
// of power, as a disk does.
func (h *Host) Dir() string { return filepath.Join(h.lab.dir, h.Name) }

// Etc is the path of the file that the host's programs see as /etc/NAME, for
// "hosts" and "resolv.conf". Write it in place; a rename is not seen.
func (h *Host) Etc(name string) string { return filepath.Join(h.Dir(), "etc", name) }

// Running reports whether the host has power.
func (h *Host) Running() bool { return h.machine.Load() != nil }

// Do runs fn in the host's network. A socket opened there stays there, whoever
// uses it later. Goroutines that fn starts are NOT in the host's network, and
// fn sees neither the host's name nor its /etc: programs from Start do.
func (h *Host) Do(fn func() error) error {
	m := h.machine.Load()
	if m == nil {
		return fmt.Errorf("%s: %w", h.Name, ErrPoweredOff)
	}
	return m.enter(fn)
}

// Dial connects from the host. The address must be an IP address and a port,
// because a name would be looked up outside the lab.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if err := checkNumeric(address); err != nil {
		return nil, err
	}
	err = h.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a stream listener on the host.
func (h *Host) Listen(network, address string) (listener net.Listener, err error) {
	if err := checkNumeric(address); err != nil {
		return nil, err
	}
	err = h.Do(func() error {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// ListenPacket opens a datagram or raw IP socket on the host.
func (h *Host) ListenPacket(network, address string) (conn net.PacketConn, err error) {
	if err := checkNumeric(address); err != nil {
		return nil, err
	}
	err = h.Do(func() error {
		conn, err = net.ListenPacket(network, address)
		return err
	})
	return conn, err
}

func checkNumeric(address string) error {
	ip, _, err := net.SplitHostPort(address)
	if err != nil {
		ip = address // raw IP has no port
	}
	if _, err := netip.ParseAddr(ip); err != nil && ip != "" {
		return fmt.Errorf("%q is not an IP address: the lab looks up no names", ip)
	}
	return nil
}

// Sysctl sets one of the host's network settings, such as
// "net/ipv4/conf/all/rp_filter", until it loses power.
func (h *Host) Sysctl(key, value string) error {
	if !strings.HasPrefix(filepath.Clean(key), "net/") {
		return fmt.Errorf("sysctl %s: only keys under net/ belong to a lab host", key)
	}
	return h.Do(func() error { return sysctl(key, value) })
}

func sysctl(key, value string) error {
	return os.WriteFile(filepath.Join("/proc/sys", key), []byte(value), 0)
}

// optionalSysctl sets a key that exists only with some kernel modules.
func optionalSysctl(key, value string) error {
	if err := sysctl(key, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SetHostname changes the name that the host's programs see, for good.
func (h *Host) SetHostname(name string) error {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	h.hostname = name
	if m := h.machine.Load(); m != nil {
		return m.onThread(func() error { return unix.Sethostname([]byte(name)) })
	}
	return nil
}

// Renumber gives a host that is off other addresses, as a DHCP server might.
func (h *Host) Renumber(number uint8) error {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	if h.Running() {
		return fmt.Errorf("power %s off before renumbering it", h.Name)
	}
	h.number = number
	return nil
}

// PowerOff stops the host dead: not even a TCP reset gets out. Its programs,
// addresses, rules and neighbours are gone, and sockets that were opened on it
// through Do stay cut off.
func (h *Host) PowerOff() error {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	if !h.Running() {
		return nil
	}
	for _, i := range h.interfaces {
		if err := i.onPort(netlink.LinkSetDown); err != nil {
			return err
		}
	}
	errs := []error{h.machine.Swap(nil).halt()}
	for _, i := range h.interfaces {
		// The kernel removes the cable too, once nothing holds the host's namespace.
		err := i.onPort(netlink.LinkDel)
		if !errors.As(err, new(netlink.LinkNotFoundError)) && !errors.Is(err, unix.ENODEV) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// PowerOn boots the host with its own addresses and MACs, and no programs.
func (h *Host) PowerOn() error {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	if h.Running() {
		return nil
	}
	if !h.lab.Switch.Running() {
		return errors.New("the lab is closed")
	}
	if err := h.boot(); err != nil {
		return err
	}
	for _, i := range h.interfaces {
		if err := i.create(); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) boot() error {
	m, err := boot(h.hostname, h.Etc(""))
	if err != nil {
		return fmt.Errorf("boot %s: %w", h.Name, err)
	}
	if err := m.enter(h.setDefaults); err != nil {
		return errors.Join(fmt.Errorf("boot %s: %w", h.Name, err), m.halt())
	}
	h.machine.Store(m)
	return nil
}

// setDefaults pins the settings that a new namespace copies from the machine.
func (h *Host) setDefaults() error {
	forwarding := "0"
	if h.forwards {
		forwarding = "1"
	}
	errs := []error{
		sysctl("net/ipv4/ip_forward", forwarding),
		optionalSysctl("net/ipv6/conf/all/forwarding", forwarding),
	}
	for _, key := range []string{"rp_filter", "arp_ignore", "arp_announce", "arp_accept"} {
		errs = append(errs, sysctl("net/ipv4/conf/all/"+key, "0"), sysctl("net/ipv4/conf/default/"+key, "0"))
	}
	return errors.Join(append(errs, onLink("lo", netlink.LinkSetUp))...)
}
