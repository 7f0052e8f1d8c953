package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/traffic"
)

const (
	patience   = 30 * time.Second
	probeEvery = 5 * time.Millisecond
)

// A rig is three nodes that run one system, and the hosts around them.
type rig struct {
	options
	lab                          *lab.Lab
	nodes                        []*lab.Host
	web, client, other, observer *lab.Host
	fast, kernel                 bool
	front                        netip.Addr
	timeout                      time.Duration // of the clients
	backends                     []*traffic.Backend
	system                       system
	drover                       *drover // the system again, if it is drover
}

// A system keeps port 80 of a floating address answering.
type system interface {
	start(ctx context.Context, r *rig, backends []netip.AddrPort) error
	kill(node int) error     // SIGKILL to what holds the address
	freeze(node int) error   // SIGSTOP to what balances
	handOver(node int) error // the system's planned way to move the address
}

func newRig(dir string, o options) (*rig, error) {
	l, err := lab.New(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"n1", "n2", "n3", "web", "client", "other", "observer"} {
		if _, err := l.AddHost(name); err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	h := l.Hosts()
	return &rig{
		options: o, lab: l, nodes: h[:3], web: h[3], client: h[4], other: h[5], observer: h[6], front: l.LAN.Addr(100),
		timeout: 2 * time.Second, // which allows for one lost SYN
	}, nil
}

func (r *rig) close() error {
	for _, b := range r.backends {
		b.Close()
	}
	return r.lab.Close()
}

// start returns when the system serves and has been left in peace for a moment.
func (r *rig) start(ctx context.Context, name string, backendsOnNodes bool) error {
	hosts := []*lab.Host{r.web}
	if backendsOnNodes {
		hosts = r.nodes
	}
	var addresses []netip.AddrPort
	for _, h := range hosts {
		b, err := traffic.Serve(h, ":8080")
		if err != nil {
			return err
		}
		r.backends, addresses = append(r.backends, b), append(addresses, netip.AddrPortFrom(h.IP(), 8080))
	}
	r.system = &keepalived{}
	if name == droverName {
		r.drover = &drover{}
		r.system = r.drover
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.system.start(ctx, r, addresses); err != nil {
		return err
	}
	if _, err := r.from(r.client).Await(ctx); err != nil {
		return err
	}
	return sleep(ctx, 2*time.Second)
}

func (r *rig) from(host *lab.Host) traffic.Client {
	return traffic.Client{From: host, To: netip.AddrPortFrom(r.front, 80), Timeout: r.timeout}
}

// holder is the index of the one node that answers ARP for the address.
func (r *rig) holder() (int, error) {
	hosts, err := r.observer.Solicit(r.front)
	if err != nil {
		return 0, err
	}
	if len(hosts) != 1 {
		return 0, fmt.Errorf("%v answer for %s; want one node", hosts, r.front)
	}
	return slices.Index(r.nodes, hosts[0]), nil
}

// outcome is what the clients went through.
type outcome struct {
	traffic.Report
	broken int
}

// underLoad runs work while the client holds so many streams, and opens a new
// connection every 5 ms.
func (r *rig) underLoad(streams int, pingEvery time.Duration, work func() error) (outcome, error) {
	held, err := r.from(r.client).Hold(streams, pingEvery)
	if err != nil {
		return outcome{}, err
	}
	probe := r.from(r.client).Probe(probeEvery)
	err = work()
	return outcome{Report: probe.Stop(), broken: len(held.Release())}, err
}

// moves counts how often the answers changed from one balancer to another.
func (o outcome) moves() (n int) {
	for i := 1; i < len(o.Answers); i++ {
		if o.Answers[i].Peer != o.Answers[i-1].Peer {
			n++
		}
	}
	return n
}

// timeUntil polls until ok is true, and gives up after limit, which it then returns.
func timeUntil(ctx context.Context, limit time.Duration, ok func() (bool, error)) (time.Duration, error) {
	for start := time.Now(); time.Since(start) < limit; {
		if done, err := ok(); done || err != nil {
			return time.Since(start), err
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return 0, err
		}
	}
	return limit, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
