package workers

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/notice"
)

// lookup gives shared ports their connections when the kernel looks for a listener.
//
// The TPROXY rule does the same earlier, and needs neither CAP_BPF nor Linux 5.9. But
// br_netfilter runs that rule on the bridge, and the kernel then forgets its choice. So
// the rule alone fails the pods on this machine, and a LAN behind a bridge.
type lookup struct {
	listeners *ebpf.Map // a socket that is closed leaves it by itself
	link      *link.NetNsLink
	inherited int // the previous keeper's link, until this one has its own; 0: none
}

// lookupKey is the fields local_ip4, local_ip6 and local_port of struct bpf_sk_lookup.
type lookupKey struct {
	IP4  [4]byte
	IP6  [16]byte
	Port uint32
}

const (
	lookupKeySize = 24
	// Offsets in struct bpf_sk_lookup.
	lookupProtocol, lookupLocal = 12, 40
	lookupPass                  = 1 // SK_PASS
	maxSharedPorts              = 1 << 12
)

func lookupKeyOf(at netip.AddrPort) lookupKey {
	if at.Addr().Is4() {
		return lookupKey{IP4: at.Addr().As4(), Port: uint32(at.Port())}
	}
	return lookupKey{IP6: at.Addr().As16(), Port: uint32(at.Port())}
}

// add takes up the sockets that are private.
func (l *lookup) add(sockets []Socket) error {
	defer l.dropInherited()
	for _, s := range sockets {
		if !s.Private.IsValid() {
			continue
		}
		if err := l.attach(); err != nil {
			return err
		}
		if err := l.listeners.Put(lookupKeyOf(s.Listen.Addr), uint64(s.FD)); err != nil {
			return err
		}
	}
	return nil
}

func (l *lookup) dropInherited() {
	if l.inherited != 0 {
		unix.Close(l.inherited)
		l.inherited = 0
	}
}

// fd keeps the program attached while it is open. It is 0 if there is none.
func (l *lookup) fd() int {
	if l.link == nil {
		return l.inherited
	}
	return l.link.FD()
}

func (l *lookup) attach() (err error) {
	if l.link != nil {
		return nil
	}
	if l.listeners == nil {
		l.listeners, err = ebpf.NewMap(&ebpf.MapSpec{Name: "drover_shared", Type: ebpf.SockHash, KeySize: lookupKeySize, ValueSize: 8, MaxEntries: maxSharedPorts})
		if err != nil {
			return err
		}
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "drover_share", Type: ebpf.SkLookup, AttachType: ebpf.AttachSkLookup, Instructions: lookupProgram(l.listeners),
	})
	if err != nil {
		return err
	}
	defer program.Close()
	network, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer network.Close()
	l.link, err = link.AttachNetNs(int(network.Fd()), program)
	return err
}

// lookupProgram chooses the listener that the map has for a TCP segment's destination, if any.
func lookupProgram(listeners *ebpf.Map) asm.Instructions {
	const request, socket = asm.R6, asm.R7
	program := asm.Instructions{
		asm.Mov.Reg(request, asm.R1),
		asm.LoadMem(asm.R2, request, lookupProtocol, asm.Word),
		asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, "pass"),
	}
	for at := int16(0); at < lookupKeySize; at += 4 {
		program = append(program,
			asm.LoadMem(asm.R2, request, lookupLocal+at, asm.Word),
			asm.StoreMem(asm.RFP, at-lookupKeySize, asm.R2, asm.Word))
	}
	return append(program,
		asm.LoadMapPtr(asm.R1, listeners.FD()),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, -lookupKeySize),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "pass"),
		asm.Mov.Reg(socket, asm.R0),

		asm.Mov.Reg(asm.R1, request),
		asm.Mov.Reg(asm.R2, socket),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnSkAssign.Call(),
		asm.Mov.Reg(asm.R1, socket),
		asm.FnSkRelease.Call(),

		asm.Mov.Imm(asm.R0, lookupPass).WithSymbol("pass"),
		asm.Return())
}

// bridgeWarnings tell whom a failure of the lookup leaves out.
func bridgeWarnings(failure error, sockets []Socket) (warnings notice.Warnings) {
	affected := func(s Socket) bool { return s.Private.IsValid() && bridgesAreFiltered(s.Listen) }
	if failure == nil || !slices.ContainsFunc(sockets, affected) {
		return nil
	}
	if errors.Is(failure, unix.EPERM) {
		failure = fmt.Errorf("drover lacks CAP_BPF: %w", unix.EPERM)
	}
	links, _ := netlink.LinkList() // the next status tries again
	for _, l := range links {
		if l.Type() == "bridge" {
			warnings.Add(notice.SharingOnBridge, "br_netfilter is on, so clients behind the bridge %s do not reach its shared ports: %v", l.Attrs().Name, failure)
			break
		}
	}
	return warnings
}

func bridgesAreFiltered(l config.Listen) bool {
	setting := "/proc/sys/net/bridge/bridge-nf-call-iptables"
	if l.Addr.Addr().Is6() {
		setting = "/proc/sys/net/bridge/bridge-nf-call-ip6tables"
	}
	value, err := os.ReadFile(setting)
	return err == nil && strings.TrimSpace(string(value)) == "1"
}
