package keepalived

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"drover/internal/escape"
	"drover/internal/importer/report"
)

// instance is a vrrp_instance.
type instance struct {
	from   *statement
	device string // its interface
	vmac   string // the interface that keepalived makes on that
	ips    []floatingIP
	router
	speaks  bool // drover can be a router of it
	guarded bool // something that drover lacks restricts access to it
	master  bool
	tracking
	hooks []hook

	source netip.Addr // the node's own
	peers  []netip.Addr
	wire   []*statement // those that only the adverts depend on
}

// router is what the routers of an instance tell each other.
type router struct {
	id, version, priority int
	interval              time.Duration
	password              string
	preempt               bool
	plainChecksum         bool
}

type floatingIP struct {
	ip       netip.Addr
	bits     int    // 0 if not given
	device   string // empty: the instance's
	excluded bool   // from the adverts
	from     *statement
}

func (n *node) instance(block *statement) *instance {
	in := &instance{from: block, speaks: true}
	in.router = router{version: n.version, interval: time.Second, preempt: true, plainChecksum: n.plainChecksum}
	block.converted()
	strict, accept, authType := n.strict, false, ""
	for _, s := range block.block {
		switch s.keyword() {
		case "interface":
			in.device = s.arg(1)
			s.converted()
		case "state":
			in.master = strings.EqualFold(s.arg(1), "MASTER")
			s.notNeeded("drover's nodes elect the holder among themselves")
		case "virtual_ipaddress", "virtual_ipaddress_excluded":
			in.readIPs(s)
		case "track_script", "track_process", "track_file", "track_interface":
			n.track(s, &in.tracking)
		case "notify", "notify_master", "notify_backup", "notify_fault", "notify_stop":
			in.hooks = append(in.hooks, n.readHook(s, block)...)
		case "virtual_routes", "virtual_rules":
			in.hooks = append(readRoutes(s), in.hooks...)
		case "authentication":
			authType = in.readAuthentication(s)
		case "smtp_alert":
			n.readAlert(s)
		case "use_vmac", "use_ipvlan":
			in.vmac = s.arg(1)
			s.changed("drover makes no interface for the address: it uses the node's own MAC address and announces each move; " +
				"firewall rules and scripts that name keepalived's interface must change")
		case "dont_track_primary":
			s.changed("a node whose interface has no carrier does not hold the address")
		case "preempt_delay":
			s.changed("drover's nodes take nothing back from each other, and the cluster preempts a weaker keepalived with no delay")
		case "strict_mode":
			strict = nil
			if s.on() {
				strict = s
			}
			s.converted()
		case "accept":
			accept = true
			s.converted()
		case "no_accept":
			in.guarded = true
			s.judge(report.Error, "drover does not drop packets to a floating address; it guards access, so the address is left out")
		default:
			in.readRouter(s)
		}
	}
	if len(in.peers) == 0 && n.otherGroup {
		in.speaks = false
	}
	if authType != "PASS" || strict != nil {
		in.password = ""
	}
	if strict != nil {
		strict.changed("in strict mode keepalived ignores the password, so it is left out")
		if !accept {
			strict.changed("in strict mode keepalived drops packets to the floating address; drover accepts them")
		}
	}
	in.finish(n)
	return in
}

func (in *instance) readRouter(s *statement) {
	switch s.keyword() {
	case "virtual_router_id":
		in.id = s.number(s.arg(1), 1, 255, 0)
	case "version":
		in.version = s.number(s.arg(1), 2, 3, in.version)
	case "priority":
		in.priority = s.number(s.arg(1), 1, 255, 0)
	case "advert_int":
		in.interval = s.seconds(in.interval)
	case "preempt", "nopreempt":
		in.preempt = s.keyword() == "preempt"
		s.converted()
	case "v3_checksum_as_v2":
		in.plainChecksum = s.on()
		s.converted()
	case "mcast_dst_ip":
		in.speaks = !readGroup(s) && in.speaks
	case "unicast_src_ip", "mcast_src_ip":
		in.source, _ = s.ip(s.arg(1))
	case "unicast_peer":
		s.converted()
		for _, peer := range s.block {
			if ip, ok := peer.ip(peer.keyword()); ok {
				in.peers = append(in.peers, ip)
			}
			if len(peer.words) > 1 {
				peer.changed("drover does not look at the TTL of unicast adverts")
			}
		}
	default:
		return
	}
	in.wire = append(in.wire, s)
}

func (in *instance) readAuthentication(block *statement) (kind string) {
	block.converted()
	in.wire = append(in.wire, block)
	for _, s := range block.block {
		switch s.keyword() {
		case "auth_type":
			kind = s.arg(1)
			s.converted()
			if kind == "AH" {
				in.speaks = false
				s.changed("drover has no IPsec AH, so `vrrp` is left out and it cannot run beside keepalived: " +
					"stop keepalived on all nodes first; drover's own heartbeats are signed")
			}
		case "auth_pass":
			const room = 8
			if in.password = s.arg(1); len(in.password) > room && utf8.ValidString(in.password[:room]) {
				in.password = in.password[:room]
			}
			s.converted()
		}
	}
	return kind
}

func (in *instance) readIPs(list *statement) {
	list.converted()
	for _, s := range list.block {
		text, length, _ := strings.Cut(s.keyword(), "/")
		ip, ok := s.ip(text)
		if !ok {
			continue
		}
		f := floatingIP{ip: ip, device: s.after("dev"), excluded: list.keyword() != "virtual_ipaddress", from: s}
		f.bits, _ = strconv.Atoi(length) // keepalived takes a bad one for none
		for i := 1; i < len(s.words); i++ {
			switch option := s.words[i]; option {
			case "dev", "brd", "broadcast":
				i++
			case "label", "scope", "peer", "preferred_lft":
				i++
				if s.arg(i) != "global" {
					s.changed("drover gives an address no %s", option)
				}
			case "use_vmac", "home", "-nodad", "mngtmpaddr", "noprefixroute", "autojoin", "no_track":
				s.changed("drover has nothing like %s", option)
			default:
				s.unsupported("%s is not an option of an address", escape.Quote(option))
			}
		}
		in.ips = append(in.ips, f)
	}
}

// finish fills in what keepalived works out once it has read the block.
func (in *instance) finish(n *node) {
	first := slices.IndexFunc(in.ips, func(f floatingIP) bool { return !f.excluded })
	for i := range in.ips {
		f := &in.ips[i]
		if f.device == "" || f.device == in.vmac {
			f.device = cmp.Or(in.device, n.defaultInterface)
		}
		if !f.excluded && f.ip.Is4() != in.ips[first].ip.Is4() {
			f.excluded = true
			f.from.changed("keepalived refuses an IP of the other version here; drover moves it along with the rest")
		}
	}
	if first < 0 || in.id == 0 {
		in.speaks = false
		if len(in.ips) > 0 {
			in.from.changed("it lacks virtual_router_id or virtual_ipaddress, so `vrrp` is left out")
		}
	} else if in.ips[first].ip.Is6() {
		in.version = 3
	}
	if in.version == 2 {
		in.interval, in.plainChecksum = min(max(in.interval.Round(time.Second), time.Second), 255*time.Second), false
	} else {
		in.interval, in.password = min(in.interval.Round(10*time.Millisecond), 40950*time.Millisecond), ""
	}
	if in.priority == 0 && in.master {
		in.priority = 255
	}
	in.priority = cmp.Or(in.priority, 100)
	in.preempt = in.preempt || in.master // state MASTER cancels nopreempt
}
