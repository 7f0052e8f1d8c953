package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// tableOwned is NFT_TABLE_F_OWNER, from Linux 5.12: the kernel removes the table
// when its socket closes, and nobody else can change or flush it.
const tableOwned = 2

// Table is drover's tables in the ip, ip6, arp and netdev families. Each exists only
// while it has rules. A Table is not safe for concurrent use.
type Table struct {
	name    string
	fd      int // -1 until the first use
	applied Ruleset
	current bool // the kernel has what applied says
	unowned bool // the kernel is too old for owned tables
}

// Name keeps apart the rules of two clusters that share a host.
func Name(ports config.Ports) string {
	if ports == config.DefaultPorts {
		return "drover"
	}
	return fmt.Sprintf("drover-%d", ports)
}

// New returns the tables with this name. If a previous incarnation of the
// process left its socket, pass that as fd; otherwise pass -1.
func New(name string, fd int) *Table { return &Table{name: name, fd: fd} }

// FD is the socket that owns the tables, or -1. They last while it is open.
func (t *Table) FD() int { return t.fd }

// Apply replaces all rules in one transaction. The first call also removes what
// a crash may have left.
func (t *Table) Apply(r Ruleset) error {
	if t.current && r.equal(t.applied) {
		return nil
	}
	err := t.load(r, false)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOENT) { // the kernel may lack the netdev family's parts
		err = t.load(r, true)
	}
	if r.equal(Ruleset{}) && t.applied.equal(Ruleset{}) {
		err = nil // a host without nftables has nothing to remove either
	}
	t.current = err == nil
	if err != nil {
		return fmt.Errorf("loading nftables rules: %w", err)
	}
	t.applied = r
	return nil
}

func (t *Table) load(r Ruleset, routed bool) error {
	b, err := compile(t.name, r, routed)
	if err != nil {
		return err
	}
	err = t.replace(b, !t.unowned)
	if !t.unowned && (errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)) && t.replace(b, false) == nil {
		t.unowned, err = true, nil
	}
	return err
}

// Distrust makes the next Apply load the rules again if someone else could have
// flushed them.
func (t *Table) Distrust() { t.current = t.current && !t.unowned }

// Close removes the tables.
func (t *Table) Close() error {
	err := t.Apply(Ruleset{})
	if t.fd >= 0 {
		err = errors.Join(err, unix.Close(t.fd))
	}
	t.fd = -1
	return err
}

func (t *Table) replace(b *batch, owned bool) error {
	name := netlink.Attribute{Type: unix.NFTA_TABLE_NAME, Data: []byte(t.name + "\x00")}
	flags := netlink.Attribute{Type: unix.NFTA_TABLE_FLAGS, Data: make([]byte, 4)}
	if owned {
		binary.BigEndian.PutUint32(flags.Data, tableOwned)
	}
	var messages []netlink.Message
	add := func(kind int, family nftables.TableFamily, attrs ...netlink.Attribute) {
		data, _ := netlink.MarshalAttributes(attrs) // fails only for a wrong Length, which is not set
		messages = append(messages, netlink.Message{
			Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind)},
			Data:   append([]byte{byte(family), unix.NFNETLINK_V0, 0, 0}, data...),
		})
	}
	families := []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyIPv6, nftables.TableFamilyARP}
	if !b.routed {
		families = append(families, nftables.TableFamilyNetdev)
	}
	for _, family := range families {
		add(unix.NFT_MSG_NEWTABLE, family, name) // so that deleting it cannot fail
		add(unix.NFT_MSG_DELTABLE, family, name)
	}
	for _, family := range b.families {
		add(unix.NFT_MSG_NEWTABLE, family, name, flags)
	}
	return t.commit(append(messages, b.messages...))
}

// commit sends one transaction. The kernel carries it out within the call and,
// with no acknowledgement asked for, answers only with errors.
func (t *Table) commit(messages []netlink.Message) error {
	if t.fd < 0 {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
		if err != nil {
			return err
		}
		t.fd = fd
	}
	bracket := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: kind}, Data: []byte{0, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}}
	}
	var wire []byte
	for _, m := range append(append([]netlink.Message{bracket(unix.NFNL_MSG_BATCH_BEGIN)}, messages...), bracket(unix.NFNL_MSG_BATCH_END)) {
		m.Header.Flags = m.Header.Flags&^(netlink.Acknowledge|netlink.Echo) | netlink.Request
		m.Header.Length, m.Header.PID = uint32(unix.NLMSG_HDRLEN+len(m.Data)), 0
		data, err := m.MarshalBinary()
		if err != nil {
			return err
		}
		wire = append(wire, data...)
	}
	if size := len(wire) + 4096; unix.SetsockoptInt(t.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(t.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size) // sending tells if it is too small
	}
	if err := unix.Sendto(t.fd, wire, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	return t.firstError()
}

// firstError reads all waiting answers.
func (t *Table) firstError() (first error) {
	buf := make([]byte, unix.NLMSG_HDRLEN+4)
	for {
		n, _, err := unix.Recvfrom(t.fd, buf, unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return first
		case errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case first == nil && n == len(buf) && binary.NativeEndian.Uint16(buf[4:]) == unix.NLMSG_ERROR:
			if code := -int32(binary.NativeEndian.Uint32(buf[unix.NLMSG_HDRLEN:])); code != 0 {
				first = syscall.Errno(code)
			}
		}
	}
}
