package worker

import (
	"context"
	"sync"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/dns"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// newDNS makes the worker's name server.
func (s *server) newDNS(su protocol.Setup) *dns.Server {
	return dns.New(dns.Options{Log: s.log, SelfCheck: su.SelfCheck, Event: func(kind, subject, message string) {
		wakeup.Offer(s.events, api.Event{Kind: kind, Subject: subject, Message: message})
		wakeup.Raise(s.changed)
	}})
}

func dnsNodes(nodes []balancer.Node) (named []dns.Node) {
	for _, n := range nodes {
		named = append(named, dns.Node{Name: n.Name, Addr: n.Addr, Down: n.Down})
	}
	return named
}

// drain stops all listeners at once, and waits for what they have taken.
func (s *server) drain(ctx context.Context, set *balancer.Set) {
	var parts sync.WaitGroup
	parts.Go(func() { s.dns.Drain(ctx) })
	set.Drain(ctx)
	parts.Wait()
}
