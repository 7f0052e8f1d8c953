package torture

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
)

// noStrayProcess wants a keeper, a worker and a store on each node, and a guard
// for each replica.
func (c *Cluster) noStrayProcess(context.Context) error {
	for _, n := range c.nodes {
		all, err := processes(n)
		if err != nil {
			return err
		}
		var names [processKinds][]string
		for _, p := range all {
			names[p.kind] = append(names[p.kind], p.name)
		}
		if len(names[keeper]) != 1 || len(names[worker]) != 1 || len(names[store]) != 1 || len(names[stranger]) != 0 ||
			!slices.Equal(names[guard], names[replica]) {
			return fmt.Errorf("%w, or missing: %s runs %v", ErrProcessLeak, n.Name, all)
		}
	}
	return nil
}

// noStrayAddress wants every address that is not a node's own to be in the
// config, and on one node.
func (c *Cluster) noStrayAddress(context.Context) error {
	unseen := map[netip.Addr]bool{}
	for _, ips := range c.floating() {
		for _, ip := range ips {
			unseen[ip] = true
		}
	}
	for _, n := range c.nodes {
		ips, err := n.Addresses()
		if err != nil {
			return err
		}
		for _, ip := range ips {
			if !unseen[ip] && !isOwn(n, ip) {
				return fmt.Errorf("%w: %s has %s", ErrAddressLeak, n.Name, ip)
			}
			delete(unseen, ip)
		}
	}
	return nil
}

func isOwn(n *cluster.Node, ip netip.Addr) bool {
	return slices.ContainsFunc(n.Interfaces(), func(i *lab.Interface) bool { return ip == i.IP() || ip == i.IP6() })
}

// A footprint counts what a node keeps open. The arrays go by the kind of process.
type footprint struct {
	rules             int
	files, goroutines [store + 1]int
}

// noGrowth compares each node with the largest footprint before the first fault.
// A role such as the store's leader adds to that, so there is some room.
func (c *Cluster) noGrowth(ctx context.Context) error {
	var leaks []error
	grown := func(now, before int) bool { return now > before+before/4+20 }
	for _, n := range c.nodes {
		now, err := measure(ctx, n)
		if err != nil {
			return err
		}
		if now.rules > c.baseline.rules {
			return fmt.Errorf("%w: %s has %d, and had %d", ErrRuleLeak, n.Name, now.rules, c.baseline.rules)
		}
		for kind := range store + 1 {
			if now, before := now.files[kind], c.baseline.files[kind]; grown(now, before) {
				leaks = append(leaks, fmt.Errorf("%w: the %v of %s has %d, and had %d", ErrFileLeak, kind, n.Name, now, before))
			}
			if now, before := now.goroutines[kind], c.baseline.goroutines[kind]; grown(now, before) {
				leaks = append(leaks, fmt.Errorf("%w: the %v of %s has %d, and had %d", ErrRoutineLeak, kind, n.Name, now, before))
			}
		}
	}
	return errors.Join(leaks...)
}

func (c *Cluster) largestFootprint(ctx context.Context) (most footprint, err error) {
	for _, n := range c.nodes {
		f, err := measure(ctx, n)
		if err != nil {
			return most, err
		}
		most.rules = max(most.rules, f.rules)
		for kind := range store + 1 {
			most.files[kind], most.goroutines[kind] = max(most.files[kind], f.files[kind]), max(most.goroutines[kind], f.goroutines[kind])
		}
	}
	c.logf("at most %+v in keeper, worker and store", most)
	return most, nil
}

func measure(ctx context.Context, n *cluster.Node) (f footprint, err error) {
	all, err := processes(n)
	for _, p := range all {
		if p.kind <= store {
			files, unread := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.pid))
			f.files[p.kind], err = len(files), errors.Join(err, unread)
		}
	}
	if err != nil {
		return f, err
	}
	vitals, err := api.Do(ctx, api.NewClient(n.DataDir()), api.GetVitals, api.None{})
	for kind := range store + 1 {
		if f.goroutines[kind] = vitals.Goroutines[kind.String()]; f.goroutines[kind] == 0 {
			return f, errors.Join(fmt.Errorf("the %v of %s does not count its goroutines", kind, n.Name), err)
		}
	}
	err = n.Do(func() (err error) {
		f.rules, err = countRules()
		return err
	})
	return f, err
}

func countRules() (count int, err error) {
	conn, err := nftables.New()
	if err != nil {
		return 0, err
	}
	chains, err := conn.ListChains()
	for _, chain := range chains {
		rules, unread := conn.GetRules(chain.Table, chain)
		count, err = count+len(rules), errors.Join(err, unread)
	}
	return count, err
}
