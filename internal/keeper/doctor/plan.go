package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

const (
	// maxTargets is how many of the others each node of a large cluster probes.
	maxTargets = 32
	// maxClientPorts is how many of the balancers' and DNS ports are tried.
	maxClientPorts = 16
	largestMTU     = 9216
	// kubeletPort is where the API servers ask for logs and run commands.
	kubeletPort = 10250
)

// flow is a kind of traffic that a firewall must let in.
type flow struct {
	Protocol uint8  `json:"protocol"`
	Port     uint16 `json:"port,omitempty"`
	purpose  string
	clients  bool // it comes from clients, not from nodes
}

func (f flow) transport() string {
	return map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", protocolVRRP: "vrrp"}[f.Protocol]
}

func (f flow) String() string {
	if f.Protocol == protocolVRRP {
		return "VRRP (IP protocol 112)"
	}
	return fmt.Sprintf("%s (%d/%s)", f.purpose, f.Port, f.transport())
}

// probe is one packet, or connection, for an agent to try.
type probe struct {
	ID int `json:"id"`
	flow
	To netip.Addr `json:"to"`
	// Size is that of the IP packet, at most the route's MTU. 0 is a small one.
	Size int `json:"size,omitempty"`
	// Address names the floating address on whose link a VRRP probe goes.
	Address string `json:"address,omitempty"`
	// Blind makes the sender wait for an ICMP error, as nobody listens for the probe.
	Blind bool `json:"blind,omitempty"`

	from *patient
	to   []*patient // several for a multicast
}

// nodeFlows is what nodes send to each other.
func nodeFlows(cfg *config.Config) []flow {
	flows := []flow{
		{Protocol: unix.IPPROTO_UDP, Port: cfg.Ports.Heartbeat(), purpose: "heartbeats"},
		{Protocol: unix.IPPROTO_UDP, Port: cfg.Ports.Gossip(), purpose: "gossip"},
		{Protocol: unix.IPPROTO_TCP, Port: cfg.Ports.Gossip(), purpose: "gossip"},
		{Protocol: unix.IPPROTO_TCP, Port: cfg.Ports.Peer(), purpose: "commands"},
		{Protocol: unix.IPPROTO_TCP, Port: cfg.Ports.Store(), purpose: "etcd"},
	}
	if len(cfg.Nodes.Seeds) == 0 {
		flows = append(flows, flow{Protocol: unix.IPPROTO_UDP, Port: cfg.Ports.Discovery(), purpose: "discovery"})
	}
	if cfg.UsesKernel() {
		flows = append(flows, flow{Protocol: unix.IPPROTO_TCP, Port: cfg.Ports.Copies(), purpose: "copies of connections"})
	}
	if cluster := cfg.KubeCluster(); cluster != nil && cluster.Kubelet != nil {
		flows = append(flows, flow{Protocol: unix.IPPROTO_TCP, Port: kubeletPort, purpose: "the kubelet"})
	}
	return flows
}

// clientFlows is what clients send to floating addresses. Probes go to the nodes'
// own addresses, so that standbys are tried too and no backend sees them.
func clientFlows(cfg *config.Config) (flows []flow) {
	for _, l := range slices.Concat(cfg.Listens(), cfg.Web.Listens()) {
		f := flow{Protocol: unix.IPPROTO_TCP, Port: l.Addr.Port(), purpose: "clients", clients: true}
		if l.Protocol == config.UDP {
			f.Protocol = unix.IPPROTO_UDP
		}
		if l.Floating != "" && !slices.Contains(flows, f) && len(flows) < maxClientPorts {
			flows = append(flows, f)
		}
	}
	return flows
}

func planProbes(cfg *config.Config, patients []*patient) (probes []probe) {
	add := func(p probe) {
		p.ID = len(probes) + 1
		probes = append(probes, p)
	}
	flows, clients := nodeFlows(cfg), clientFlows(cfg)
	for i, from := range patients {
		if from.exam == nil || !from.exam.Addr.IsValid() {
			continue
		}
		others := slices.Concat(patients[i+1:], patients[:i])
		others = slices.DeleteFunc(others, func(p *patient) bool { return !p.addr.IsValid() })
		if i > 0 { // the leader probes them all
			others = others[:min(len(others), maxTargets)]
		}
		for _, to := range others {
			base := probe{To: to.addr, Blind: !to.hears() && !from.exam.Running, from: from, to: []*patient{to}}
			// A kernel sends few ICMP errors in a second, so a blind pair gets few datagrams.
			sizes := []int{largestMTU}
			if to.hears() {
				sizes = []int{1280, 1400, 1450, 1500, largestMTU}
			}
			for _, base.flow = range slices.Concat(flows, clients) {
				if !base.clients || to.exam == nil && base.Protocol == unix.IPPROTO_TCP || to.exam != nil && len(to.exam.Placed) > 0 && to.hears() {
					add(base)
				}
			}
			for _, base.Size = range sizes {
				base.flow = flows[0]
				add(base)
			}
		}
		for _, a := range cfg.Addresses {
			if a.VRRP != nil && slices.Contains(from.exam.Placed, a.Name) {
				for _, p := range vrrpProbes(a, from, others) {
					add(p)
				}
			}
		}
	}
	return probes
}

// vrrpProbes go the way that the address's adverts do.
func vrrpProbes(a config.Address, from *patient, others []*patient) (probes []probe) {
	base := probe{flow: flow{Protocol: protocolVRRP}, Address: a.Name, To: vrrpGroup(a.IPs[0]), from: from}
	others = slices.DeleteFunc(slices.Clone(others), func(p *patient) bool { return !p.hears() || !slices.Contains(p.exam.Placed, a.Name) })
	base.to = others
	if a.VRRP.Multicast && len(others) > 0 {
		return []probe{base}
	}
	for _, to := range others {
		base.To, base.to = to.addr, []*patient{to}
		probes = append(probes, base)
	}
	return probes
}

func (p *patient) hears() bool { return p.exam != nil && p.exam.Hears && p.refusal == nil }
