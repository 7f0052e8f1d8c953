package doctor

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"drover/internal/config"
)

// bound is a socket that some program listens on.
type bound struct {
	config.Endpoint
	inode uint64
}

// claim is a socket that drover needs.
type claim struct {
	config.Listen
	purpose string
	own     bool // of drover's own block
}

func claims(self Self) (all []claim) {
	cfg := self.Config
	block := func(protocol config.Protocol, port uint16, purpose string) {
		at := netip.IPv6Unspecified()
		if port == cfg.Ports.Store() && self.Addr.IsValid() {
			at = self.Addr
		}
		all = append(all, claim{config.Listen{Endpoint: config.Endpoint{Protocol: protocol, Addr: netip.AddrPortFrom(at, port)}}, purpose, true})
	}
	for _, f := range nodeFlows(cfg) {
		block(config.Protocol(f.transport()), f.Port, f.purpose)
	}
	block(config.TCP, cfg.Ports.SelfCheck(), "the self-check")
	block(config.TCP, cfg.Ports.Gateway(), "the store's gateway")
	add := func(purpose string, listens []config.Listen) {
		for _, l := range listens {
			all = append(all, claim{Listen: l, purpose: purpose})
		}
	}
	for _, b := range cfg.Balancers {
		add("the balancer "+b.Name, b.Listen)
	}
	if cfg.DNS != nil {
		add("DNS", cfg.DNS.Listen)
	}
	for _, l := range cfg.Web.Listens() {
		l.Floating = "" // its port cannot be shared
		all = append(all, claim{Listen: l, purpose: "the dashboard or metrics"})
	}
	return all
}

// clashes reports whether the socket keeps drover from serving as configured.
func (c claim) clashes(b bound) bool {
	mine, theirs := c.Addr.Addr(), b.Addr.Addr()
	switch {
	case c.Protocol != b.Protocol || c.Addr.Port() != b.Addr.Port() || c.Shared:
		return false
	case c.purpose == "DNS" && mine.IsUnspecified(): // it listens around a stub resolver
		return theirs.IsUnspecified()
	}
	return c.Covers(theirs) || b.Covers(mine)
}

func (c *chart) checkPorts(self Self) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	c.checked(topicPorts)
	sockets := listeners(proc)
	var owners map[uint64]owner // found only if needed, as that reads every process's files
	for _, need := range claims(self) {
		for _, b := range sockets {
			if !need.clashes(b) {
				continue
			}
			if owners == nil {
				owners = socketOwners(proc)
			}
			if o := owners[b.inode]; !self.Running || o.pid != os.Getpid() && o.parent != os.Getpid() {
				c.reportClash(need, o)
				break
			}
		}
	}
}

func (c *chart) reportClash(need claim, o owner) {
	who := "another program"
	if o.pid != 0 {
		who = fmt.Sprintf("%s (process %d)", o.name, o.pid)
	}
	f := c.problem(topicPorts, "port-taken", "%s has port %d/%s, which drover needs for %s", who, need.Addr.Port(), need.Protocol, need.purpose)
	switch {
	case o.name == "drover" || strings.HasPrefix(o.name, "drover-"):
		f.Message, f.Advice = "another drover is running here, and has the ports", "Name its data folder with --data, or give one of the two another `port`."
	case need.own:
		f.Advice = "Stop that program, or move drover's ports with `port`."
	case need.Floating != "" && need.Protocol == config.TCP && strings.HasPrefix(need.purpose, "the balancer"):
		c.Findings = c.Findings[:len(c.Findings)-1]
		c.warning(topicPorts, "port-occupied", "%s has port %d/tcp, so %s has to share it", who, need.Addr.Port(), need.purpose).Advice =
			"Set `share_port: true`, or that program cannot start once drover is there first."
	default:
		f.Advice = "Stop that program, bind it to an address of its own, or change `listen`."
	}
}

// listeners skips the tables that the kernel lacks.
func listeners(proc procfs.FS) (sockets []bound) {
	const listening, unconnected = 0x0a, 0x07 // TCP_LISTEN and TCP_CLOSE
	add := func(protocol config.Protocol, ip []byte, port, inode uint64) {
		addr, _ := netip.AddrFromSlice(ip)
		sockets = append(sockets, bound{config.Endpoint{Protocol: protocol, Addr: netip.AddrPortFrom(addr.Unmap(), uint16(port))}, inode})
	}
	tcp4, _ := proc.NetTCP()
	tcp6, _ := proc.NetTCP6()
	for _, line := range slices.Concat(tcp4, tcp6) {
		if line.St == listening {
			add(config.TCP, line.LocalAddr, line.LocalPort, line.Inode)
		}
	}
	udp4, _ := proc.NetUDP()
	udp6, _ := proc.NetUDP6()
	for _, line := range slices.Concat(udp4, udp6) {
		if line.St == unconnected {
			add(config.UDP, line.LocalAddr, line.LocalPort, line.Inode)
		}
	}
	return sockets
}

type owner struct {
	pid, parent int
	name        string
}

// socketOwners maps inodes to processes, as far as they can be seen.
func socketOwners(proc procfs.FS) map[uint64]owner {
	owners := map[uint64]owner{}
	processes, _ := proc.AllProcs()
	for _, p := range processes {
		stat, err := p.Stat()
		if err != nil {
			continue // it has ended
		}
		targets, _ := p.FileDescriptorTargets()
		for _, target := range targets {
			var inode uint64
			if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil && (owners[inode].pid == 0 || p.PID == os.Getpid()) {
				owners[inode] = owner{p.PID, stat.PPID, stat.Comm}
			}
		}
	}
	return owners
}
