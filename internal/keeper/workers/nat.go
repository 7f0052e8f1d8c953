package workers

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/netfilter"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// The self-check comes from loopback, so NAT treats it otherwise than a client. Masquerading
// hides from the worker who asks, and a rule for the host's own connections sends it astray.
// From those it is exempted, once it has failed on a host with NAT. A rule that may take
// clients is left to take the self-check too. One that takes them all fails it in any case.
const (
	natEvery = 5 * time.Second
	// natShare keeps the reading of very many rules to a hundredth of a core.
	natShare = 100
	// These take their place during SuspectNAT.
	suspectEvery = time.Second
	suspectShare = 4
)

// natWatch is what is known of other programs' NAT.
type natWatch struct {
	captured atomic.Pointer[map[config.Endpoint]netfilter.Capture]
	legacy   atomic.Bool // iptables-legacy has NAT rules
	suspect  atomic.Bool
	hurry    chan struct{} // it has just become so

	mu      sync.Mutex // held across a review
	rules   *netfilter.HostRules
	served  []config.Endpoint
	failed  []config.Endpoint // where the self-check has
	applied []netfilter.Exemption
}

func (n *natWatch) captures() map[config.Endpoint]netfilter.Capture {
	if captured := n.captured.Load(); captured != nil {
		return *captured
	}
	return nil
}

// explain returns what is wrong with the path to an endpoint, given what the self-check found.
func (n *natWatch) explain(e config.Endpoint, found error) error {
	if capture, captured := n.captures()[e]; captured {
		return fmt.Errorf("they are taken by %s", capture)
	}
	if found != nil && n.legacy.Load() {
		return fmt.Errorf("%w; look for a rule that takes them in `iptables-legacy-save -t nat`", found)
	}
	return found
}

func (n *natWatch) warnings() (warnings notice.Warnings) {
	captured := n.captures()
	for _, e := range slices.SortedFunc(maps.Keys(captured), func(a, b config.Endpoint) int { return a.Addr.Compare(b.Addr) }) {
		warnings.Add(notice.PortCaptured, "%s clients of %s are taken by %s", e.Protocol, e.Addr, captured[e])
	}
	return warnings
}

// SuspectNAT says whether any holder's self-check fails on its address. The rules are then
// looked at more often, so that the address goes only to a node that has no such rule.
func (s *Supervisor) SuspectNAT(suspect bool) {
	if was := s.nat.suspect.Swap(suspect); suspect && !was {
		wakeup.Raise(s.nat.hurry)
	}
}

func (s *Supervisor) watchNAT(ctx context.Context) {
	if s.opts.Exemptions == nil {
		return
	}
	for pause := time.Duration(0); wakeup.Wait(ctx, s.nat.hurry, pause); {
		began := time.Now()
		s.reviewNAT()
		closed := s.reviewFirewall()
		took := time.Since(began)
		pause = min(max(natEvery, natShare*took), time.Minute)
		if closed || s.nat.suspect.Load() {
			pause = max(suspectEvery, suspectShare*took)
		}
	}
}

func (s *Supervisor) endExemptions() {
	if s.opts.Exemptions != nil {
		_ = s.opts.Exemptions.Close() // what is left concerns only the self-check, and the next start removes it
	}
}

// adaptToNAT follows a failed self-check, and reports whether the next may fare better.
func (s *Supervisor) adaptToNAT(failed config.Endpoint) bool {
	if s.opts.Exemptions == nil {
		return false
	}
	if failed.Protocol == config.TCP {
		// The next has the same ports, and would get the same NAT though its rule is gone.
		own := netip.AddrPortFrom(loopback(failed.Addr.Addr()), s.selfCheck.Port)
		_ = netfilter.Forget(netfilter.Flow{Client: own, Server: failed.Addr}) // without tracking there is no NAT
	}
	return s.reviewNAT(failed)
}

// reviewNAT brings the captures and the exemptions up to date, and reports whether it
// has changed the latter.
func (s *Supervisor) reviewNAT(failed ...config.Endpoint) bool {
	n := &s.nat
	n.mu.Lock()
	defer n.mu.Unlock()
	stale := n.rules == nil || !n.rules.Current()
	if stale {
		rules, err := netfilter.ReadHostRules()
		if err != nil {
			return false // the address manager reports on nftables
		}
		n.rules = rules
		n.legacy.Store(rules.LegacyNAT)
	}
	var served []config.Endpoint
	if n.rules.HasNAT() {
		served = s.endpoints()
	}
	known := len(n.failed)
	for _, e := range failed {
		if !slices.Contains(n.failed, e) {
			n.failed = append(n.failed, e)
		}
	}
	if !stale && len(n.failed) == known && slices.Equal(served, n.served) {
		return false
	}
	n.served = served
	n.failed = slices.DeleteFunc(n.failed, func(e config.Endpoint) bool { return !slices.Contains(served, e) })
	exemptions := s.weighNAT()
	changed := !slices.Equal(exemptions, n.applied)
	n.applied = exemptions
	s.opts.Exemptions.Distrust()
	err := s.opts.Exemptions.Apply(netfilter.Ruleset{Exemptions: exemptions})
	if err != nil && changed {
		s.opts.Log.Warn("cannot keep NAT from the self-check", "error", err)
	}
	return changed && err == nil
}

// weighNAT looks up each endpoint. The caller holds s.nat.mu.
func (s *Supervisor) weighNAT() (exemptions []netfilter.Exemption) {
	n, captured := &s.nat, map[config.Endpoint]netfilter.Capture{}
	for _, e := range n.served {
		capture, reach := netfilter.Capture{}, netfilter.None
		if !e.Addr.Addr().IsLoopback() {
			capture, reach = n.rules.Lookup(e)
		}
		if reach == netfilter.All {
			captured[e] = capture
		} else if slices.Contains(n.failed, e) {
			exemption := netfilter.Exemption{To: e, Destination: reach == netfilter.None}
			if e.Protocol == config.TCP {
				exemption.Port = s.selfCheck.Port
			}
			exemptions = append(exemptions, exemption)
		}
	}
	s.setCaptures(captured)
	return exemptions
}

// setCaptures also ends the failures that a vanished rule has caused. Until the self-check
// came round to that endpoint, they would pass for a fault that a move may cure.
func (s *Supervisor) setCaptures(captured map[config.Endpoint]netfilter.Capture) {
	s.mu.Lock()
	before := s.nat.captures()
	s.nat.captured.Store(&captured)
	for e := range before {
		if _, still := captured[e]; !still {
			s.verdict.notePath(time.Now(), e, nil)
		}
	}
	s.mu.Unlock()
	if !maps.Equal(before, captured) {
		s.opts.Changed()
	}
}

// endpoints lists the private listener, and the others on each floating IP, held or not.
func (s *Supervisor) endpoints() []config.Endpoint {
	s.mu.Lock()
	sockets, addresses := slices.Clone(s.sockets), s.cfg.Addresses
	s.mu.Unlock()
	endpoints := []config.Endpoint{s.private.Listen.Endpoint}
	for _, a := range addresses {
		endpoints = append(endpoints, endpointsOn(sockets, a.IPs)...)
	}
	return endpoints
}

func endpointsOn(sockets []Socket, ips []netip.Addr) (endpoints []config.Endpoint) {
	for _, socket := range sockets {
		for _, ip := range ips {
			if l := socket.Listen; l.Covers(ip) && !ip.IsLinkLocalUnicast() {
				endpoints = append(endpoints, config.Endpoint{Protocol: l.Protocol, Addr: netip.AddrPortFrom(ip, l.Addr.Port())})
			}
		}
	}
	return endpoints
}
