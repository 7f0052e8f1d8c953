package doctor

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
)

// maxSkew is where the status warns too.
const maxSkew = 2 * time.Second

// judgePeers says why a machine that can be reached has no agent.
func (c *chart) judgePeers(v Visit, cfg *config.Config, patients []*patient, probes []probe) {
	c.checked(topicNodes)
	paths := pathsOf(probes)
	for _, p := range patients {
		door, drover := outcome(""), false
		for _, w := range paths {
			if w.to == p && w.from == patients[0] {
				i := slices.IndexFunc(w.probes, func(p probe) bool { return p.purpose == "commands" })
				door, drover = w.from.attempts[w.probes[i].ID].Outcome, w.drover()
			}
		}
		wrongSecret, otherCluster := v.Keys.Stranger(p.refusal)
		var f *api.Finding
		switch {
		case wrongSecret:
			f = c.problem(topicNodes, "wrong-secret", "it runs drover with another secret than %s", patients[0].name)
			f.Advice = "Leave the secret alone on the nodes that have the cluster's data. On the newcomer, stop drover, " +
				"move its data folder aside, give it a copy of their secret, and start it."
		case otherCluster:
			f = c.problem(topicNodes, "other-cluster", "it runs drover for a cluster that is not named %s", cfg.Cluster)
			f.Advice = "Correct `nodes`. Or, if it should join, stop drover there, move its data folder aside, and start it with this config and secret."
		case p.exam != nil && p.refusal != nil, door == accepted && undialled(p.refusal):
			f = c.warning(topicNodes, "not-examined", "it started or stopped during the probes: %v", p.refusal)
			f.Advice = "Run the doctor again."
		case errors.As(p.refusal, new(*api.Refusal)):
			f = c.warning(topicNodes, "not-examined", "it was probed only from outside: %v", p.refusal)
		case p.exam == nil && door == accepted:
			f = c.problem(topicNodes, "node-silent", "TCP port %d accepts connections, but no drover answers there: %v", cfg.Ports.Peer(), p.refusal)
			f.Advice = "Run `drover doctor` there. Its keeper may be frozen, or another program may have the port."
		case p.exam == nil && door == closed && !drover, p.exam != nil && !p.exam.Running:
			f = c.problem(topicNodes, "not-running", "drover is not running")
			f.Advice = "Start it with `systemctl start drover`. If it fails, `journalctl -u drover` and `drover doctor` there say why."
			if v.Status == nil {
				f.Severity, f.Advice = notice.SeverityNote, "Until it runs on all nodes, run the doctor on each: a node's firewall is seen only from the others."
			}
		default:
			continue
		}
		f.Nodes = []string{p.name}
	}
	if len(cfg.Nodes.Seeds) == 0 && len(patients) < cfg.Nodes.Count {
		f := c.problem(topicNodes, "nodes-missing", "`nodes` is %d, but only %d can be found on the LAN", cfg.Nodes.Count, len(patients))
		f.Advice = fmt.Sprintf("Name the others, as in `drover doctor HOST...`. Discovery needs one LAN, and UDP port %d open.", cfg.Ports.Discovery())
		if v.Status == nil {
			f.Severity, f.Message = notice.SeverityNote, "`nodes` is a count, so the other machines are not known until drover runs"
		}
	}
}

// judgeSize says before the start what the status of two nodes says afterwards.
func (c *chart) judgeSize(v Visit, cfg *config.Config) {
	if cfg.Nodes.Count == 2 && v.Status == nil {
		f := c.add(notice.SeverityNote, topicNodes, notice.StoreTwoNodes.String(),
			"of two nodes only one votes: if it fails, traffic fails over but changes freeze, and all that is exclusive stops")
		f.Advice = "Add any small third machine to `nodes`, and name it under `witness`. It then only votes."
	}
}

// undialled reports whether a call failed before it had a connection.
func undialled(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

// judgeClocks blames the clocks that are far from the middle one.
func (c *chart) judgeClocks(examined []*patient) {
	timed := slices.DeleteFunc(slices.Clone(examined), func(p *patient) bool { return p.doubt == 0 })
	if len(timed) < 2 {
		return
	}
	c.checked(topicClocks)
	slices.SortStableFunc(timed, func(a, b *patient) int { return a.ahead().Compare(b.ahead()) })
	middle := timed[(len(timed)-1)/2]
	for _, p := range timed {
		if skew := p.offset - middle.offset; skew.Abs() > maxSkew+p.doubt+middle.doubt {
			way := "ahead of"
			if skew < 0 {
				way = "behind"
			}
			f := c.warning(topicClocks, "clock-skew", "its clock is %s %s that of %s", skew.Abs().Round(100*time.Millisecond), way, middle.name)
			f.Nodes = []string{p.name}
			f.Advice = "Failover needs no clock, but the order of events and the checks of certificates do. Run NTP on both:"
			f.Commands = []api.Remedy{{Tool: "systemd", Command: "timedatectl set-ntp true"}}
		}
	}
}

func (p *patient) ahead() time.Time { return time.Time{}.Add(p.offset) }

// judgeAddresses looks for other machines that answer for a floating IP.
func (c *chart) judgeAddresses(cfg *config.Config, patients []*patient, probes []probe) {
	owners, runs := map[string]*patient{}, map[*patient]bool{}
	for _, w := range pathsOf(probes) {
		// Behind a firewall it cannot be told, and the firewall is reported.
		runs[w.to] = runs[w.to] || w.drover() || !w.any(func(_ probe, a attempt) bool { return a.Outcome == closed })
		for _, mac := range w.from.exam.Answers[w.to.addr] {
			owners[mac] = w.to
		}
	}
	for _, p := range patients {
		if p.exam != nil {
			for _, mac := range p.exam.MACs {
				owners[mac], runs[p] = p, true // its own agent tells of an address that is not drover's
			}
		}
	}
	for _, a := range cfg.Addresses {
		if a.VRRP != nil || len(a.Acquire) > 0 { // others hold these by right
			continue
		}
		for _, ip := range a.IPs {
			var macs []string
			for _, p := range patients {
				if p.exam != nil {
					macs = append(macs, p.exam.Answers[ip]...)
				}
			}
			for _, mac := range slices.Compact(slices.Sorted(slices.Values(macs))) {
				who := "the machine with the MAC " + mac
				if owner := owners[mac]; runs[owner] {
					continue
				} else if owner != nil {
					who = owner.name + ", where drover is not running,"
				}
				f := c.problem(topicAddresses, "address-in-use", "%s already answers for %s of the address %s", who, ip, a.Name)
				f.Advice = "Take the IP from that machine and out of the DHCP server's range, or choose another. To share it with keepalived, set `vrrp`."
				if len(patients) < cfg.Nodes.Count { // it may be a node that is not known
					f.Severity = notice.SeverityWarning
				}
			}
		}
	}
}

// symptoms are the status's warnings that a finding on each topic accounts for.
var symptoms = map[string][]notice.Code{
	topicPaths: {
		notice.PeerUnreachable, notice.HeartbeatsBlocked, notice.GossipFiltered, notice.OneWayLoss, notice.HolderUnheard, notice.Isolated,
		notice.StoreUnfounded, notice.StoreVoterDown, notice.PortClosed,
	},
	topicNodes:        {notice.PeerUnreachable, notice.WrongSecret, notice.OtherCluster, notice.StoreUnfounded, notice.StoreVoterDown},
	topicNames:        {notice.NodeUnresolved, notice.StoreUnfounded},
	topicPorts:        {notice.ListenFailed, notice.PortOccupied, notice.GossipPort, notice.DiscoveryPort, notice.StorePort, notice.StoreGateway, notice.SelfCheckBlocked, notice.PortCaptured},
	topicAddresses:    {notice.AddressInUse, notice.NoAddress},
	topicCapabilities: {notice.PacketFilter, notice.ListenFailed},
	topicDisk:         {notice.SlowDisk, notice.DataFolder, notice.MembersNotSaved, notice.StoreUnable, notice.StoreSnapshot},
	topicClocks:       {notice.ClockSkew},
	topicStatus:       {notice.NoBackendUp},
}

// judgeStatus adds what a running cluster knows itself, unless its cause has been found.
func (c *chart) judgeStatus(status *api.Status, cfg *config.Config) {
	if status == nil {
		return
	}
	c.checked(topicStatus)
	for _, b := range status.Balancers {
		if len(b.Backends) == 0 || slices.ContainsFunc(b.Backends, func(b api.Backend) bool {
			return b.State != string(health.Unreachable) && b.State != string(health.NotReady)
		}) {
			continue
		}
		var reasons []string
		for _, backend := range b.Backends[:min(len(b.Backends), 3)] {
			reasons = append(reasons, backend.Name+": "+backend.Reason)
		}
		f := c.problem(topicStatus, "backends-down", "every backend of %s is down (%s)", b.Name, strings.Join(reasons, "; "))
		f.Advice = "Start the servers, let the nodes through their firewalls, or correct the balancer's `backends` and `check`."
	}
	causes := slices.Clone(c.Findings)
	for _, w := range status.Warnings {
		if w.Hidden() || slices.ContainsFunc(causes, func(f api.Finding) bool { return slices.Contains(symptoms[f.Topic], w.Code) }) {
			continue
		}
		f := c.add(w.Severity, topicStatus, w.Code.String(), w.Message)
		f.Advice = w.Remedy
		if w.Node != "" {
			f.Nodes = []string{w.Node}
		}
	}
	for _, a := range status.Addresses {
		explained := slices.ContainsFunc(causes, func(f api.Finding) bool { return f.Topic == topicAddresses || f.Topic == topicCapabilities })
		if _, known := cfg.Address(a.Name); known && a.Holder == "" && !explained {
			c.problem(topicStatus, "address-unheld", "no node holds %s: %s", a.Name, a.Reason).Advice = "`drover status` says why each node is unfit."
		}
	}
}
