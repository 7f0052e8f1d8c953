package doctor

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"drover/internal/config"
	"drover/internal/netfilter"
	"drover/internal/notice"
	"drover/internal/runner/proc"
)

// claim is a socket that drover needs.
type claim struct {
	config.Listen
	purpose   string
	own       bool // of drover's own block
	shareable bool // drover shares the port if it must
}

func claims(self Self) (all []claim) {
	cfg := self.Config
	if self.Labels.Witness() {
		cfg = cfg.WithoutTraffic()
	}
	block := func(protocol config.Protocol, port uint16, purpose string) {
		at := netip.IPv6Unspecified()
		if port == cfg.Ports.Store() && self.Addr.IsValid() {
			at = self.Addr
		}
		all = append(all, claim{Listen: config.Listen{Endpoint: config.Endpoint{Protocol: protocol, Addr: netip.AddrPortFrom(at, port)}}, purpose: purpose, own: true})
	}
	for _, f := range nodeFlows(cfg) {
		if f.Port != kubeletPort || runsKubelet(self) {
			block(config.Protocol(f.transport()), f.Port, f.purpose)
		}
	}
	block(config.TCP, cfg.Ports.SelfCheck(), "the self-check")
	block(config.TCP, cfg.Ports.Gateway(), "the store's gateway")
	add := func(purpose string, listens []config.Listen, shares bool) {
		for _, l := range listens {
			all = append(all, claim{Listen: l, purpose: purpose, shareable: shares && l.Floating != "" && l.Protocol == config.TCP})
		}
	}
	for _, b := range cfg.Balancers {
		add("the balancer "+b.Name, b.Listen, true)
	}
	if cfg.DNS != nil {
		add("DNS", cfg.DNS.Listen, false)
	}
	add("the dashboard or metrics", cfg.Web.Listens(), false)
	return all
}

func (c claim) isKubelet() bool { return c.own && c.Addr.Port() == kubeletPort }

func isDrover(process string) bool {
	return process == "drover" || strings.HasPrefix(process, "drover-")
}

// clashes reports whether the socket keeps drover from serving as configured.
func (c claim) clashes(b proc.Listener) bool {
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
	c.checked(topicPorts)
	needs := claims(self)
	sockets := slices.DeleteFunc(proc.Listeners(), func(l proc.Listener) bool {
		return !slices.ContainsFunc(needs, func(need claim) bool { return need.clashes(l) })
	})
	owners := ownersOf(sockets)
	for _, need := range needs {
		i := slices.IndexFunc(sockets, func(l proc.Listener) bool {
			o := owners[l.Inode]
			keepers := self.Running && (o.pid == os.Getpid() || o.parent == os.Getpid())
			ownKubelet := need.isKubelet() && isDrover(o.parentName) // it outlasts the keeper
			return need.clashes(l) && !keepers && !ownKubelet
		})
		if i >= 0 {
			c.reportClash(need, owners[sockets[i].Inode])
		}
	}
}

func (c *chart) reportClash(need claim, o owner) {
	who := "another program"
	if o.pid != 0 {
		who = fmt.Sprintf("%s (process %d)", o.name, o.pid)
	}
	advice := "Stop that program, bind it to an address of its own, or change `listen`."
	switch {
	case isDrover(o.name):
		c.problem(topicPorts, "port-taken", "another drover is running here, and has the ports").Advice =
			"Name its data folder with --data, or give one of the two another `port`."
		return
	case need.isKubelet():
		advice = "drover runs the kubelet itself. Stop the other, as with `systemctl disable --now kubelet`, or set `kubernetes.kubelet` to `off`."
	case need.own:
		advice = "Stop that program, or move drover's ports with `port`."
	case need.shareable:
		c.warning(topicPorts, "port-occupied", "%s has port %d/tcp, so %s has to share it", who, need.Addr.Port(), need.purpose).Advice =
			"Set `share_port: true`, or that program cannot start once drover is there first."
		return
	}
	c.problem(topicPorts, "port-taken", "%s has port %d/%s, which drover needs for %s", who, need.Addr.Port(), need.Protocol, need.purpose).Advice = advice
}

// checkNAT looks for other programs' rules that take drover's ports at its addresses.
func (c *chart) checkNAT(self Self) {
	nat, err := netfilter.ReadHostRules()
	if err != nil || !nat.HasNAT() { // checkKernel tells why
		return
	}
	var floating []netip.Addr
	for _, a := range self.Config.Addresses {
		floating = append(floating, a.IPs...)
	}
	for _, need := range claims(self) {
		ips := floating
		if need.own {
			ips = []netip.Addr{self.Addr}
		}
		for _, ip := range ips {
			if !ip.IsValid() || !need.Covers(ip) || ip.IsLinkLocalUnicast() {
				continue
			}
			at := config.Endpoint{Protocol: need.Protocol, Addr: netip.AddrPortFrom(ip, need.Addr.Port())}
			if capture, reach := nat.Lookup(at); reach == netfilter.All {
				c.problem(topicPorts, notice.PortCaptured.String(), "%s clients of %s, which drover needs for %s, are taken by %s",
					at.Protocol, at.Addr, need.purpose, capture).Advice = "Stop the program that made the rule, such as a container with that host port, or choose another port."
			}
		}
	}
}

type owner struct {
	pid, parent      int
	name, parentName string
}

// ownersOf finds a process for each socket's inode, as far as they can be seen.
func ownersOf(sockets []proc.Listener) map[uint64]owner {
	owners, wanted := map[uint64]owner{}, map[string]uint64{}
	for _, l := range sockets {
		wanted[fmt.Sprintf("socket:[%d]", l.Inode)] = l.Inode
	}
	processes, _ := procfs.AllProcs()
	stats := map[int]procfs.ProcStat{}
	for _, p := range processes {
		stats[p.PID], _ = p.Stat() // it may have ended
	}
	// A worker has very many files, and the keeper has most of its listeners too.
	rank := func(p procfs.Proc) int {
		switch stat := stats[p.PID]; {
		case p.PID == os.Getpid():
			return 0
		case stat.PPID == os.Getpid() && stat.Comm != "drover-worker":
			return 1
		}
		return 2
	}
	slices.SortStableFunc(processes, func(a, b procfs.Proc) int { return rank(a) - rank(b) })
	for i := 0; i < len(processes) && len(wanted) > 0; i++ {
		targets, _ := processes[i].FileDescriptorTargets()
		for _, target := range targets {
			if inode, ok := wanted[target]; ok {
				stat := stats[processes[i].PID]
				owners[inode] = owner{processes[i].PID, stat.PPID, stat.Comm, stats[stat.PPID].Comm}
				delete(wanted, target)
			}
		}
	}
	return owners
}
