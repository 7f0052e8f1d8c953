package keepalived

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// maxListeners is the limit of drover.yaml.
const maxListeners = 1024

// virtualServer is a virtual_server on its way to being a balancer.
type virtualServer struct {
	from    *statement
	listen  []draft.Listen
	udp     bool
	balance string // empty: round-robin
	// weighted says that the scheduler looks at weights.
	weighted bool
	// direct says that packets keep their destination, and so their port.
	direct bool
	keys   *draft.Node
}

func addBalancers(c *draft.Config, nodes []*node) {
	type identity struct {
		host string
		port uint16
		udp  bool
	}
	seen := map[identity]*virtualServer{}
	for _, n := range nodes {
		for _, s := range n.statements {
			if s.keyword() != "virtual_server" {
				continue
			}
			v := n.virtualServer(s)
			if v == nil {
				s.covered()
				continue
			}
			id := identity{v.listen[0].Host, v.listen[0].Port, v.udp}
			switch first := seen[id]; {
			case first == nil && len(seen) == maxListeners:
				s.unsupported("passes drover's limit of %d listeners", maxListeners)
			case first == nil:
				seen[id] = v
				v.add(c)
			case !first.keys.Equal(v.keys) || len(first.listen) != len(v.listen):
				s.unsupported("it differs from %s, which all nodes get", first.from.at)
			}
		}
	}
}

func (v *virtualServer) add(c *draft.Config) {
	name := "lvs"
	if a := c.Floating(netip.MustParseAddr(v.listen[0].Host)); a != nil {
		name = a.Name
	}
	name = fmt.Sprintf("%s-%d", name, v.listen[0].Port)
	if v.from.arg(1) == "group" {
		name = v.from.arg(2)
	}
	if v.udp {
		name += "-udp"
	}
	b := c.AddBalancer(name, v.from.at)
	b.Listen, b.Keys = v.listen, v.keys
}

// virtualServer returns nil if the block cannot become a balancer.
func (n *node) virtualServer(block *statement) *virtualServer {
	v := &virtualServer{from: block, balance: "least-connections", weighted: true, keys: draft.Map()}
	if v.listen = n.listeners(block); v.listen == nil {
		return nil
	}
	defaults, persistent := checkDefaults(), false
	for _, s := range block.block {
		switch s.keyword() {
		case "protocol":
			v.udp = strings.EqualFold(s.arg(1), "UDP")
			s.converted()
			if !v.udp && !strings.EqualFold(s.arg(1), "TCP") {
				block.unsupported("drover balances TCP and UDP, not %s", escape.Quote(s.arg(1)))
				return nil
			}
		case "lb_algo", "lvs_sched":
			v.readScheduler(s)
		case "lb_kind", "lvs_method":
			v.direct = readMethod(s)
		case "persistence_timeout":
			if persistent = s.arg(1) != "0"; persistent {
				s.changed("it becomes `balance: source`, which keeps a client on its backend with no time limit while the pool stays the same")
			} else {
				s.notNeeded("0 is no persistence")
			}
		case "persistence_granularity":
			s.changed("clients are told apart by their whole address")
		case "quorum", "hysteresis":
			if s.arg(1) == "0" || s.keyword() == "quorum" && s.arg(1) == "1" {
				s.notNeeded("it is the default")
			} else {
				s.unsupported("drover uses the backends for as long as one is up")
			}
		case "ops":
			s.changed("the datagrams of one client port stay with one backend")
		case "sh-port", "mh-port", "flag-1", "flag-2", "flag-3":
			s.changed("drover's balancing has no such flag")
		case "smtp_alert":
			n.readAlert(s)
		default:
			defaults.read(s)
		}
	}
	if persistent {
		v.balance = "source"
	}
	if !n.realServers(v, defaults) {
		return nil
	}
	block.changed("drover proxies where LVS forwarded packets: backends see a node's address in place of the client's")
	if v.balance != "" {
		v.keys.Set("balance", draft.Text(v.balance))
	}
	return v
}

func readMethod(s *statement) (direct bool) {
	if direct = s.arg(1) == "DR" || s.arg(1) == "TUN"; direct {
		s.changed("replies return through drover, and each server must listen on its own address, not only on the virtual one")
	}
	s.converted()
	return direct
}

func (v *virtualServer) readScheduler(s *statement) {
	name := s.arg(1)
	s.converted()
	v.balance, v.weighted = "least-connections", name != "rr" && name != "lc"
	switch name {
	case "rr", "wrr":
		v.balance = ""
	case "lc", "wlc":
	case "sh", "mh":
		v.balance = "source"
	case "sed", "nq", "twos", "lblc", "lblcr", "dh":
		s.changed("it becomes least-connections")
	case "fo", "ovf":
		s.unsupported("drover does not fill backends in order; mark the spare ones with `backup: true`")
	default:
		s.verdicts = nil
		s.notNeeded("keepalived knows no such scheduler and uses wlc, as the import does")
	}
}

// listeners returns nil, with the reason as block's verdict, if there are none.
func (n *node) listeners(block *statement) (listens []draft.Listen) {
	entries := []*statement{{at: block.at, words: block.words[min(1, len(block.words)-1):]}}
	if block.arg(1) == "group" {
		group := n.groups[block.arg(2)]
		if group == nil || len(group.block) == 0 {
			block.unsupported("there is no virtual_server_group %s, or it is empty", escape.Quote(block.arg(2)))
			return nil
		}
		if len(group.verdicts) == 1 { // its first use
			group.converted()
			group.covered()
		}
		entries = group.block
	}
	for _, s := range entries {
		ips := ipRange(s.keyword())
		port, err := strconv.ParseUint(s.arg(1), 10, 16)
		switch {
		case s.keyword() == "fwmark":
			block.unsupported("drover's balancers listen on addresses and ports, not on firewall marks")
		case ips == nil || len(listens)+len(ips) > maxListeners:
			block.unsupported("expected an IP or a range of up to %d, not %s", maxListeners, escape.Quote(s.keyword()))
		case err != nil || port == 0:
			block.unsupported("drover's balancers need a port, and cannot take all")
		default:
			for _, ip := range ips {
				listens = append(listens, draft.Listen{Host: ip.String(), Port: uint16(port), From: s.at})
			}
			continue
		}
		return nil
	}
	return listens
}

// ipRange reads IP, IP/LENGTH, FIRST-LAST, or FIRST and the last part of LAST.
func ipRange(text string) (ips []netip.Addr) {
	start, end, isRange := strings.Cut(text, "-")
	first, _ := netip.ParseAddr(start)
	last := first
	within := func(ip netip.Addr) bool { return ip.Compare(last) <= 0 }
	if subnet, err := netip.ParsePrefix(text); err == nil {
		first, within = subnet.Masked().Addr(), subnet.Contains
	} else if isRange {
		if !strings.ContainsAny(end, ".:") {
			end = start[:strings.LastIndexAny(start, ".:")+1] + end
		}
		if last, _ = netip.ParseAddr(end); last.BitLen() != first.BitLen() {
			return nil
		}
	}
	for ip := first.WithZone(""); ip.IsValid() && within(ip); ip = ip.Next() {
		if ips = append(ips, ip); len(ips) > maxListeners {
			return nil
		}
	}
	return ips
}

// realServer is a real_server or a sorry_server.
type realServer struct {
	from          *statement
	addr          netip.AddrPort // where clients are sent
	statedPort    uint16         // which checks go to by default
	weight, limit int
	checkers      []*statement
	settings      checkSettings
}

// realServers writes the backends and their check, and reports whether there are any.
func (n *node) realServers(v *virtualServer, defaults checkSettings) bool {
	var servers []*realServer
	heaviest := 1
	for _, s := range v.from.block {
		if s.keyword() == "real_server" || s.keyword() == "sorry_server" {
			if r := n.realServer(s, v, defaults); r != nil {
				servers, heaviest = append(servers, r), max(heaviest, r.weight)
			} else {
				s.covered()
			}
		}
	}
	if len(servers) == 0 {
		v.from.unsupported("it has no real_server that drover can use")
		return false
	}
	if slices.ContainsFunc(v.listen, func(l draft.Listen) bool { return l.Port != v.listen[0].Port }) &&
		slices.ContainsFunc(servers, func(r *realServer) bool { return v.direct || r.from.arg(2) == "" || r.from.arg(2) == "0" }) {
		v.from.unsupported("its servers take the port that the client asked for, and there are several; write a virtual_server for each")
		return false
	}
	const most = 256
	backends := draft.List()
	for _, r := range servers {
		if heaviest > most && r.weight > 0 {
			r.weight = max(r.weight*most/heaviest, 1)
			v.from.changed("the weights are scaled down, as drover's go up to %d", most)
		}
		backends.Add(r.backend())
	}
	if v.udp {
		v.keys.Set("mode", draft.Text("udp"))
	}
	v.keys.Set("backends", backends).Set("check", n.check(v, servers))
	return true
}

func (n *node) realServer(block *statement, v *virtualServer, defaults checkSettings) *realServer {
	ip, ok := block.ip(block.arg(1))
	if !ok {
		return nil
	}
	r := &realServer{from: block, weight: 1, settings: defaults}
	r.statedPort = cmp.Or(uint16(block.number(cmp.Or(block.arg(2), "0"), 0, 65535, 0)), v.listen[0].Port)
	direct := v.direct
	for _, s := range block.block {
		switch keyword := s.keyword(); {
		case keyword == "weight":
			r.weight = s.number(s.arg(1), 0, 1<<31-1, 1)
			if !v.weighted {
				r.weight = min(r.weight, 1)
			}
		case keyword == "uthreshold":
			r.limit = s.number(s.arg(1), 0, 1<<31-1, 0)
		case keyword == "lthreshold":
			s.changed("a full server takes connections again as soon as it is below uthreshold")
		case keyword == "lb_kind" || keyword == "lvs_method":
			direct = readMethod(s)
		case keyword == "smtp_alert":
			n.readAlert(s)
		case strings.HasSuffix(keyword, "_CHECK") || strings.HasSuffix(keyword, "_GET"):
			r.checkers = append(r.checkers, s)
		default:
			r.settings.read(s)
		}
	}
	r.addr = netip.AddrPortFrom(ip, r.statedPort)
	if direct {
		r.addr = netip.AddrPortFrom(ip, v.listen[0].Port)
	}
	return r
}

func (r *realServer) backend() *draft.Node {
	address := draft.Text(r.addr.String()).From(r.from.at)
	keys := draft.Map().Set("address", address)
	if r.weight != 1 {
		keys.Set("weight", draft.Int(r.weight))
	}
	if r.limit > 0 {
		keys.Set("max_connections", draft.Int(r.limit))
	}
	if r.from.keyword() == "sorry_server" {
		keys.Set("backup", draft.Bool(true))
		r.from.changed("it becomes a backup, which must pass the same check as the other backends")
	}
	if len(keys.Items()) == 1 {
		return address
	}
	return keys.From(r.from.at)
}
