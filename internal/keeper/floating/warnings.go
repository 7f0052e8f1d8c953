package floating

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/election"
	"drover/internal/notice"
)

// warnAfter keeps passing states out of the warnings.
const warnAfter = 2 * time.Second

func (l *Loop) peerWarnings(now time.Time) (warnings notice.Warnings) {
	for id, p := range l.link.peers {
		switch name := l.name(id); {
		case !p.alive || now.Sub(p.aliveSince) < warnAfter:
		case now.Sub(p.hearsMe) > warnAfter:
			warnings.Add(notice.OneWayLoss, "hears %s, but %s does not hear it; check the firewall on %s, and the network", name, name, name)
		case now.Sub(p.direct) > warnAfter:
			warnings.Add(notice.HeartbeatsBlocked, "gets the heartbeats of %s only by way of the gossip port; open UDP port %d", name, l.link.number)
		}
	}
	if now.Sub(l.link.twin) < 5*warnAfter {
		warnings.Add(notice.ClonedData, "another running node has this node's ID; stop the clone and move its data folder aside")
	}
	if now.Sub(l.link.alien) < 5*warnAfter {
		warnings.Add(notice.IncompatibleVersion, "hears a node whose version of drover it cannot work with; upgrade one version at a time")
	}
	if err := l.report.RulesError; err != nil {
		warnings.Add(notice.PacketFilter, "shared ports and planned moves need nftables: %v", err)
	}
	slices.SortFunc(warnings, func(a, b notice.Warning) int { return strings.Compare(a.Message, b.Message) })
	return warnings
}

func (l *Loop) addressWarnings(e *entry, v election.View) (warnings notice.Warnings) {
	state := l.report.States[e.Name]
	if state.Stranger != "" && (v.Holder == 0 || v.Holder == l.self) {
		warnings.Add(notice.AddressInUse, "%s (%s) is used by %s, which is not in the cluster", state.StrangerIP, e.Name, state.Stranger)
	}
	if v.Relayed {
		warnings.Add(notice.HolderUnheard, "does not hear %s, which holds %s, though other nodes do; check UDP port %d and the network between them", l.name(v.Holder), e.Name, l.link.number)
	}
	if v.Holder == l.self && v.Hushed && v.Claim.Deaf {
		warnings.Add(notice.Isolated, "hears no other host on %s, so it holds %s without announcing it; check its link and its firewall", state.Interface, e.Name)
	} else if (v.Holder == 0 || v.Muted) && state.Survey.Use == election.ByMember {
		warnings.Add(notice.Isolated, "hears no heartbeat, though a member answers for %s; open UDP port %d", e.Name, l.link.number)
	}
	if state.Misrouted != "" {
		warnings.Add(notice.AddressMisrouted, "%s", state.Misrouted)
	}
	return append(warnings, e.standing.Warnings...)
}

// moveWarnings tell of what no move cures. Addresses on one link may give the same.
func (l *Loop) moveWarnings(e *entry, v election.View) (warnings notice.Warnings) {
	state := l.report.States[e.Name]
	captured := e.misrouted && e.local.Faults&election.CaptureFault != 0
	cause := e.reason
	if captured {
		cause = fmt.Sprintf("a NAT rule takes its clients (see %s)", notice.PortCaptured)
	}
	switch {
	case v.Stuck && captured:
		warnings.Add(notice.MovesStopped, "keeps %s, since its standbys have the same fault: %s", e.Name, cause)
	case v.Stuck:
		warnings.Add(notice.MovesStopped, "keeps %s, since this fault has followed the address here: %s", e.Name, cause)
	case v.Role == election.Holding && e.misrouted && v.Claim.Next[0] == 0:
		warnings.Add(notice.MovesStopped, "keeps %s, since it has no standby: %s", e.Name, cause)
	}
	switch {
	case state.Problem != "":
	case v.Handicap.By != 0:
		warnings.Add(notice.LinkFaulty, "%s", l.describeHandicap(v.Handicap, state))
	case state.Reach.Apart && len(e.Acquire) == 0: // a provider's network need not join the nodes
		warnings.Add(notice.LinkSplit, "hears %s, but not its answers for %s on %s", l.name(v.Holder), e.Name, state.Interface)
	case state.LostGateway.IsValid():
		warnings.Add(notice.GatewayUnreachable, "its gateway %s no longer answers on %s", state.LostGateway, state.Interface)
	}
	if v.Contested {
		warnings.Add(notice.TwoHolders, "hears two nodes that hold %s", e.Name)
	}
	return warnings
}
