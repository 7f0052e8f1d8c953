package doctor

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/notice"
)

// A cause is where a probe was stopped. Its value is the finding's code.
type cause string

const (
	passed      cause = ""
	unreachable cause = "node-unreachable"
	byTarget    cause = "firewall-in"
	bySender    cause = "firewall-out"
	byNetwork   cause = "network-blocks"
	onReturn    cause = "replies-blocked"
	somewhere   cause = "port-blocked"
)

// path is all that one node has sent to another.
type path struct {
	from, to *patient
	probes   []probe
}

func pathsOf(probes []probe) (paths []*path) {
	index := map[[2]*patient]*path{}
	for _, p := range probes {
		for _, to := range p.to {
			pair := [2]*patient{p.from, to}
			if p.from.attempts[p.ID].Outcome == "" || to.exam != nil && to.refusal != nil { // the visit broke off there
				continue
			} else if index[pair] == nil {
				index[pair] = &path{from: p.from, to: to}
				paths = append(paths, index[pair])
			}
			index[pair].probes = append(index[pair].probes, p)
		}
	}
	return paths
}

func (w *path) any(is func(probe, attempt) bool) bool {
	return slices.ContainsFunc(w.probes, func(p probe) bool { return is(p, w.from.attempts[p.ID]) })
}

// drover reports whether something listens on one of drover's own TCP ports there.
func (w *path) drover() bool {
	return w.to.exam != nil && w.to.exam.Running || w.any(func(p probe, a attempt) bool { return !p.clients && a.Outcome == accepted })
}

func (w *path) arrived(a attempt) bool {
	return a.Outcome == accepted || a.Outcome == closed || slices.Contains(w.to.heard.Arrived, a.Mark)
}

// gone says why nothing at all gets through, if it is not for a firewall.
func (w *path) gone() string {
	macs, asked := w.from.exam.Answers[w.to.addr]
	switch {
	case len(macs) > 0 || w.any(func(_ probe, a attempt) bool { return w.arrived(a) || a.Outcome == denied }):
		return ""
	case asked:
		return "it does not even answer ARP or NDP"
	case w.any(func(_ probe, a attempt) bool { return a.Outcome == noRoute }):
		return "there is no route to it"
	case w.to.hears() || !w.any(func(_ probe, a attempt) bool { return a.Outcome == rejected }):
		return "nothing that is sent to it gets an answer"
	}
	return ""
}

func (w *path) judge(p probe) cause {
	a := w.from.attempts[p.ID]
	left := func(_ probe, a attempt) bool { return slices.Contains(w.from.heard.Left, a.Mark) }
	delivered := slices.Contains(w.to.heard.Delivered, a.Mark)
	switch {
	case a.Outcome == accepted, a.Outcome == unsent:
		return passed
	case delivered && (p.Protocol != unix.IPPROTO_TCP || a.Outcome == closed):
		return passed
	case delivered:
		return onReturn
	case w.to.hears() && slices.Contains(w.to.heard.Arrived, a.Mark):
		return byTarget
	case a.Outcome == denied, !left(p, a) && w.any(left):
		return bySender
	case w.to.hears():
		return byNetwork
	case a.Outcome == closed, a.Outcome == silent && p.Protocol == unix.IPPROTO_UDP && !w.silenceTells(p):
		return passed
	}
	return somewhere
}

// silenceTells reports whether a machine with no taps would have answered a datagram
// that reached it. It would not if drover took it, or if a running node's heartbeats
// have used up the ICMP errors that it allows for this sender. Then the datagram is
// taken to share the fate of the connections.
func (w *path) silenceTells(p probe) bool {
	refused := func(p probe, a attempt) bool { return p.Protocol == unix.IPPROTO_TCP && a.Outcome == closed }
	return !w.drover() && (p.Blind || !w.any(refused))
}

// blockage is the same flows, stopped in the same way, between a node and others.
type blockage struct {
	cause  cause
	at     *patient
	detail string
	flows  []flow
	others []*patient
}

func (c *chart) judgePaths(patients []*patient, probes []probe) {
	var blockages []*blockage
	add := func(b blockage, other *patient) {
		i := slices.IndexFunc(blockages, func(o *blockage) bool {
			return o.cause == b.cause && o.at == b.at && o.detail == b.detail && slices.Equal(o.flows, b.flows)
		})
		if i < 0 {
			i, blockages = len(blockages), append(blockages, &b)
		}
		blockages[i].others = append(blockages[i].others, other)
	}
	for _, w := range pathsOf(probes) {
		c.checked(topicPaths)
		if why := w.gone(); why != "" {
			add(blockage{cause: unreachable, at: w.to, detail: why}, w.from)
			continue
		}
		stopped := map[cause][]flow{}
		for _, p := range w.probes {
			if why := w.judge(p); p.Size == 0 && !slices.Contains(stopped[why], p.flow) {
				stopped[why] = append(stopped[why], p.flow)
			}
		}
		for _, why := range []cause{byTarget, byNetwork, onReturn, somewhere} {
			if len(stopped[why]) > 0 {
				add(blockage{cause: why, at: w.to, flows: stopped[why]}, w.from)
			}
		}
		if own := slices.DeleteFunc(stopped[bySender], func(f flow) bool { return f.clients }); len(own) > 0 {
			add(blockage{cause: bySender, at: w.from, flows: own}, w.to)
		}
		if detail := c.judgeMTU(w); detail != "" {
			add(blockage{cause: "mtu", at: w.to, detail: detail}, w.from)
		}
	}
	for _, b := range blockages {
		c.report(b)
	}
	for _, p := range patients {
		c.judgeAdverts(p, blockages)
	}
}

// judgeMTU says which packets are too large for a path that carries small ones.
func (c *chart) judgeMTU(w *path) string {
	if small := w.from.attempts[w.probes[0].ID]; !w.arrived(small) || w.probes[0].Protocol != unix.IPPROTO_UDP || !w.to.hears() && !w.probes[0].Blind {
		return ""
	}
	c.checked(topicMTU)
	fits, tried := 0, 0
	for _, p := range w.probes {
		if a := w.from.attempts[p.ID]; w.arrived(a) {
			fits = max(fits, a.Size)
		} else if a.Outcome == silent {
			tried = max(tried, a.Size)
		}
	}
	if tried <= fits {
		return ""
	} else if fits == 0 {
		return fmt.Sprintf("packets of %d bytes are lost, while small ones arrive", tried)
	}
	return fmt.Sprintf("packets of %d bytes are lost, while those of %d arrive", tried, fits)
}

func (c *chart) report(b *blockage) {
	var names, flows []string
	for _, p := range b.others {
		names = append(names, p.name)
	}
	for _, f := range b.flows {
		flows = append(flows, f.String())
	}
	slices.Sort(names)
	others, what := and(names), and(flows)
	f := c.problem(topicPaths, string(b.cause), "")
	f.Nodes = []string{b.at.name}
	switch b.cause {
	case unreachable:
		f.Message = fmt.Sprintf("cannot be reached at %s from %s: %s", b.at.addr, others, b.detail)
		f.Advice = "See that it has power, a link and that address, and that no VLAN, port isolation or router's filter parts the nodes."
		if b.at.member && b.at.exam == nil {
			f.Advice += " If it is gone for good, run `drover forget` with its name."
		}
	case byTarget:
		f.Message = fmt.Sprintf("its firewall stops %s from %s", what, others)
		f.Advice, f.Commands = "Let them in:", letIn(b.flows, b.others, b.at.exam.Filters)
	case somewhere:
		f.Message = fmt.Sprintf("a firewall, its own or one on the way, stops %s from %s", what, others)
		f.Advice, f.Commands = "If it is its own, let them in:", letIn(b.flows, b.others, nil)
	case bySender:
		f.Message = fmt.Sprintf("its firewall does not let %s out to %s", what, others)
		f.Advice, f.Commands = "Allow them in its output chain, or in the policy of firewalld that filters what the host sends:", letOut(b.flows, b.others, b.at.exam.OutputFilters)
	case byNetwork:
		f.Message = fmt.Sprintf("the network loses %s on the way here from %s: they leave, and never reach its interface", what, others)
		f.Advice = "Look at the switch's or router's filters, or at the hypervisor's or provider's security groups."
		if b.flows[len(b.flows)-1].Protocol == protocolVRRP {
			f.Advice += " Where multicast does not pass, use `peers` under `vrrp`."
		}
	case onReturn:
		f.Message = fmt.Sprintf("%s from %s reach it, but its replies are lost", what, others)
		f.Advice = "Let both firewalls accept established connections, and see that the route back is the same."
	default:
		f.Topic, f.Message = topicMTU, fmt.Sprintf("on the way here from %s, %s", others, b.detail)
		f.Advice = "Give all nodes and the switches between them the same MTU, as with `ip link set INTERFACE mtu BYTES`."
	}
	// Rules for clients may well name the floating address, or leave the nodes out.
	if len(b.flows) > 0 && !slices.ContainsFunc(b.flows, func(f flow) bool { return !f.clients }) {
		f.Severity = notice.SeverityWarning
		f.Advice = "This was tried at the node's own address. Unless a rule admits clients at the floating one: " + f.Advice
	}
}

// judgeAdverts looks at what real VRRP routers sent during the visit.
func (c *chart) judgeAdverts(p *patient, known []*blockage) {
	vrrp := flow{Protocol: protocolVRRP}
	if slices.ContainsFunc(known, func(b *blockage) bool { return b.at == p && b.cause == byTarget && slices.Contains(b.flows, vrrp) }) {
		return
	}
	b := &blockage{cause: byTarget, at: p, flows: []flow{vrrp}}
	for _, m := range p.heard.Arrived {
		if m.Router.IsValid() && slices.Contains(p.exam.Routers, m.ID) && !slices.Contains(p.heard.Delivered, m) {
			b.others = append(b.others, &patient{name: "the router at " + m.Router.String(), addr: m.Router})
		}
	}
	if len(b.others) > 0 {
		c.report(b)
	}
}
