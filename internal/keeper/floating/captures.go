package floating

import (
	"context"
	"net/netip"
	"time"

	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/netfilter"
	"drover/internal/wakeup"
)

// lookUpEvery is the shortest pause between two looks at the NAT rules.
const lookUpEvery = time.Second

// captures is the search for a NAT rule that takes an address's clients. Only the holder's
// self-check shows that something does. While it fails, every node looks at its own rules,
// so that the address goes only to a node that has none.
type captures struct {
	stop     context.CancelFunc // nil while there is no search
	known    bool
	endpoint netip.AddrPort
	rule     string // in words; empty if none was found
}

func (c *captures) end() {
	if c.stop != nil {
		c.stop()
	}
	*c = captures{}
}

// searchCaptures starts or ends the search.
func (l *Loop) searchCaptures(e *entry) {
	wanted := e.misrouted || e.view.Claim.Faults&election.PathFault != 0
	if wanted == (e.captures.stop != nil) {
		return
	}
	e.captures.end()
	l.stale = true
	if !wanted {
		return
	}
	var ctx context.Context
	ctx, e.captures.stop = context.WithCancel(l.ctx)
	endpoints := endpointsOn(e.IPs, l.cfg)
	l.background.Go(func() {
		for ctx.Err() == nil {
			began := time.Now()
			endpoint, rule := l.findCapture(endpoints)
			took := time.Since(began) // long, on a host with many rules
			_ = l.do(ctx, func() { e.captures.known, e.captures.endpoint, e.captures.rule = true, endpoint, rule })
			wakeup.Sleep(ctx, max(lookUpEvery, 4*took))
		}
	})
}

func endpointsOn(ips []netip.Addr, cfg *config.Config) (endpoints []config.Endpoint) {
	for _, l := range cfg.Listens() {
		for _, ip := range ips {
			if l.Covers(ip) {
				endpoints = append(endpoints, config.Endpoint{Protocol: l.Protocol, Addr: netip.AddrPortFrom(ip, l.Addr.Port())})
			}
		}
	}
	return endpoints
}

// findCapture reads the host's rules. Those that cannot be read count as none.
func findCapture(endpoints []config.Endpoint) (netip.AddrPort, string) {
	nat, err := netfilter.ReadNAT()
	for i := 0; err == nil && i < len(endpoints); i++ {
		if rule, reach := nat.Lookup(endpoints[i]); reach == netfilter.All {
			return endpoints[i].Addr, rule.String()
		}
	}
	return netip.AddrPort{}, ""
}
