package keepalived

import "slices"

// globals is what global_defs sets for a node's other blocks.
type globals struct {
	version          int
	plainChecksum    bool
	strict           *statement // vrrp_strict
	otherGroup       bool       // adverts go to a multicast group that is not VRRP's own
	defaultInterface string
	user             []string // of scripts, with the group if given
	mail             bool     // there is a server to send it to
}

// readGlobals reads global_defs, and finds what other blocks refer to by name.
func (n *node) readGlobals() {
	n.globals = globals{version: 2}
	n.trackers, n.groups = map[trackerName]*statement{}, map[string]*statement{}
	n.defined = map[*statement]tracker{}
	for _, s := range n.statements {
		switch s.keyword() {
		case "global_defs":
			s.converted()
			for _, inner := range s.block {
				n.readGlobal(inner)
			}
		case "virtual_server_group":
			n.groups[s.arg(1)] = s
			s.notNeeded("no virtual_server uses it")
			s.covered()
		default:
			n.addTracker(s)
		}
	}
}

func (n *node) readGlobal(s *statement) {
	switch s.keyword() {
	case "vrrp_version":
		n.version = s.number(s.arg(1), 2, 3, 2)
	case "v3_checksum_as_v2":
		n.plainChecksum = s.on()
		s.converted()
	case "vrrp_strict":
		n.strict = s
		s.notNeeded("no instance is in strict mode")
	case "vrrp_mcast_group4", "vrrp_mcast_group6":
		n.otherGroup = readGroup(s) || n.otherGroup
	case "default_interface":
		n.defaultInterface = s.arg(1)
		s.converted()
	case "script_user":
		n.user = s.words[1:]
		s.converted()
	case "smtp_server":
		n.mail = true
		if n.sendsMail() {
			s.changed("drover sends no mail; have `notify` send it, or alert on drover's metrics")
		} else {
			s.notNeeded("nothing here sends mail")
		}
	case "smtp_alert", "smtp_alert_vrrp", "smtp_alert_checker":
		n.readAlert(s)
	}
}

func (n *node) readAlert(s *statement) {
	if n.mail && s.on() {
		s.changed("drover sends no mail")
	} else {
		s.notNeeded("it sends no mail without smtp_server, or when it is off")
	}
}

// sendsMail knows that a real server's alerts are on by default.
func (n *node) sendsMail() bool {
	var alerts func(s *statement) bool
	alerts = func(s *statement) bool {
		switch s.keyword() {
		case "smtp_alert", "smtp_alert_vrrp", "smtp_alert_checker":
			return s.on()
		case "real_server":
			return true
		}
		return slices.ContainsFunc(s.block, alerts)
	}
	return slices.ContainsFunc(n.statements, alerts)
}

// readGroup reports whether s names a multicast group other than VRRP's own.
func readGroup(s *statement) bool {
	ip, ok := s.ip(s.arg(1))
	if !ok || ip.String() == "224.0.0.18" || ip.String() == "ff02::12" {
		return false
	}
	s.changed("drover speaks VRRP only to the standard group, so `vrrp` is left out and it cannot run beside keepalived: " +
		"stop keepalived on all nodes first")
	return true
}
